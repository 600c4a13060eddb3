"""Uses the Python client as a worker does. Runs the scenario that is named, and prints its result as JSON."""

import json
import multiprocessing
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

import warmstart


def write_model(folder):
    import numpy as np
    from safetensors.numpy import save_file

    chance = np.random.default_rng(0)
    for shard in range(2):
        layers = {
            f"model.layers.{layer}.{name}": chance.standard_normal(shape).astype(dtype)
            for layer in range(4 * shard, 4 * shard + 4)
            for name, shape, dtype in [("weight", (1001, 601), "float32"), ("bias", (1001,), "float16")]
        }
        odd = {"step": np.array(7), "none": np.zeros((0, 3), "float32"), "mask": np.array([True, False, True])}
        save_file({**layers, **(odd if shard else {})}, f"{folder}/part-{shard}.safetensors")


def compare_tensors(folder, choices):
    """The names that each choice yields, and those that differ from the library's once all are put together."""
    import numpy as np
    from safetensors.numpy import load_file

    expected = {name: value for path in Path(folder).iterdir() for name, value in load_file(path).items()}
    shares = [list(warmstart.tensors(**choice)) for choice in choices]
    pieces = {}
    for share in shares:
        for name, tensor in share:
            pieces.setdefault(name, []).append(tensor)

    def is_right(name):
        whole = pieces[name][0] if len(pieces[name]) == 1 else np.concatenate(pieces[name])
        return whole.dtype == expected[name].dtype and whole.flags.writeable and np.array_equal(whole, expected[name])

    return {
        "names": [sorted(name for name, _ in share) for share in shares],
        "wrong": [name for name in pieces if not is_right(name)],
        "missing": len(expected) - len(pieces),
    }


def values(choice):
    return {name: tensor.astype("float32").tolist() for name, tensor in warmstart.tensors(**choice)}


def leave_early(choice):
    """Gives the threads that are left."""
    for _ in warmstart.tensors(**choice):
        time.sleep(0.5)
        break
    return [thread.name for thread in threading.enumerate()]


def fetch(paths, options):
    with warmstart.fetch(paths, **options) as found:
        return [sha256(path.read_bytes()).hexdigest() for path in found]


def fetch_on_threads(paths, options):
    with ThreadPoolExecutor(4) as threads:
        return list(threads.map(lambda turn: fetch(paths[turn:] + paths[:turn], options), range(4)))


def fetch_in_a_crowd(paths, options):
    with multiprocessing.Pool(3) as processes:
        return processes.starmap(fetch_on_threads, [(paths, options)] * 3)


def fetch_while_holding(held, others, options):
    with warmstart.fetch([held], **options) as (path,):
        for other in others:
            fetch([other], options)
        return path.exists()


def events_and_webhooks(receiver, after):
    added = warmstart.add_webhook(receiver, events="copy.lost")
    return {
        "events": list(warmstart.events(events="release.*", after=after)),
        "first": next(warmstart.events(follow=True)),
        "failures": warmstart.webhook_failures(),
        "retry": warmstart.retry_webhook(added["id"]),
        "isDeleted": warmstart.delete_webhook(added["id"]) == {"id": added["id"]},
        "webhooks": len(warmstart.list_webhooks()),
    }


def call(name, args, options):
    return getattr(warmstart, name)(*args, **options)


if __name__ == "__main__":
    try:
        result = globals()[sys.argv[1]](*json.loads(sys.argv[2]))
    except warmstart.WarmstartError as error:
        result = {"code": error.code, "message": error.message}
    print(json.dumps(result, default=str))
