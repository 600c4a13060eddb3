"""The call `tensors`."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Literal, TypedDict, cast, overload

from ..api import Api, given
from ..download.download import Download
from ..errors import WarmstartError, log_note, quoted
from ..globs import as_list
from ..local.process import join_thread, start_thread
from ..plans import Plan, PlanFile, PlanService, bad_plan
from ..prefetching.join import pass_over_rest, prefetched, reporting_with_prefetch
from ..prefetching.reader import Reader
from ..quantities import parse_size
from ..report import PullReporter
from .buffers import Buffers, Slot
from .device import Uploader
from .frameworks import wrapper_for
from .reading import ranges_of, read_tensor

if TYPE_CHECKING:
    import numpy
    import torch  # type: ignore[import-not-found, unused-ignore]
    from numpy.typing import NDArray
    from typing_extensions import Unpack


# Ranks that load together call within this time. An older agreement is from a load that this rank had no part in.
_AGREEMENT_S = 300


class _Choice(TypedDict, total=False):
    rank: int
    world_size: int
    split: Literal["tensors", "slices"]
    pattern: str | Sequence[str] | None
    names: Sequence[str] | None
    layers: range | tuple[int, int] | None
    variant: str | None
    subfolder: str | None
    release: str | None
    endpoint: str | None
    model: str | None
    region: str | None
    include: str | Sequence[str] | None
    exclude: str | Sequence[str] | None
    max_memory: int | str
    device: str | int | torch.device | None
    url: str | None
    key: str | None


@overload
def tensors(
    framework: Literal["numpy"] = "numpy", **choice: Unpack[_Choice]
) -> Generator[tuple[str, NDArray[numpy.generic]], None, None]: ...
@overload
def tensors(
    framework: Literal["torch"], **choice: Unpack[_Choice]
) -> Generator[tuple[str, torch.Tensor], None, None]: ...
def tensors(
    framework: str = "numpy",
    *,
    rank: int = 0,
    world_size: int = 1,
    split: Literal["tensors", "slices"] = "tensors",
    pattern: str | Sequence[str] | None = None,
    names: Sequence[str] | None = None,
    layers: range | tuple[int, int] | None = None,
    variant: str | None = None,
    subfolder: str | None = None,
    release: str | None = None,
    endpoint: str | None = None,
    model: str | None = None,
    region: str | None = None,
    include: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    max_memory: int | str = "2GiB",
    device: str | int | torch.device | None = None,
    url: str | None = None,
    key: str | None = None,
) -> Generator[tuple[str, object], None, None]:
    """Yields `(name, tensor)` from a release's safetensors files as each arrives, checked, with no file in between.

    It reads the files that transformers would; `variant`, `subfolder`, `include` and `exclude` choose others. A name
    that is still in two files is refused. `pattern` (globs), `names` and `layers` (from, and up to but without)
    choose tensors. A rank gets its share of them: whole tensors, or with `split="slices"` a slice of each along
    dimension 0. The ranks of a `torch.distributed` job read one release; give any others one `release`.
    At most `max_memory`, or one larger tensor, is allocated and not yet yielded. In NumPy, BF16 is
    `ml_dtypes.bfloat16` if that is installed, and is otherwise widened exactly to float32,
    as F4 always is. In PyTorch, F4 is `float4_e2m1fn_x2`, whose last dimension is half as long.
    With `device`, PyTorch's tensors are copied there while the next ones download.
    """
    check_framework(framework, device)
    choice = tensor_request(rank, world_size, split, pattern, names, layers, variant, subfolder)
    budget = parse_size(max_memory)
    with Api(url, key) as api:
        service = PlanService(api, endpoint, model, region)
        with PullReporter(service) as reporter, reporting_with_prefetch(reporter):
            resolve = partial(
                service.resolve, include=as_list(include) or None, exclude=as_list(exclude) or None, tensors=choice
            )
            plan = resolve(release=release)
            live = plan["release"]
            with nullcontext(live) if release else _agreed_release(service.target, rank, world_size, live) as agreed:
                if agreed != live:
                    plan = resolve(release=agreed)
                for warning in plan.get("warnings", []):
                    log_note(warning)
                reporter.begin(plan["release"])
                yield from _stream(plan, service, reporter, framework, budget, device)


def check_framework(framework: str, device: object) -> None:
    if framework not in ("numpy", "torch"):
        raise WarmstartError("invalid", f"There is no framework {quoted(framework)}.", "Use numpy or torch.")
    if device is not None and framework != "torch":
        raise WarmstartError("invalid", "Only PyTorch's tensors can go to a device.", 'Pass framework="torch".')


def tensor_request(
    rank: int,
    world_size: int,
    split: str,
    pattern: str | Sequence[str] | None,
    names: Sequence[str] | None,
    layers: range | tuple[int, int] | None,
    variant: str | None,
    subfolder: str | None,
) -> dict[str, object]:
    """A choice of tensors, checked, as a resolve takes it."""
    if not 0 <= rank < world_size:
        raise WarmstartError("invalid", f"There is no rank {rank} in a world of {world_size}.", "Ranks count from 0.")
    if isinstance(layers, range):
        if layers.step != 1:
            raise WarmstartError("invalid", "The layers must follow one another.", "Write it like range(0, 16).")
        layers = (layers.start, layers.stop)
    return given(
        variant=variant,
        subfolder=subfolder,
        patterns=as_list(pattern) or None,
        names=None if names is None else as_list(names),
        layers=layers,
        rank=rank,
        worldSize=world_size,
        split=split,
    )


def _check_tensors(file: PlanFile) -> None:
    if "tensors" not in file:
        raise bad_plan(f"{quoted(file['path'])} lists no tensors")
    end = 0
    for tensor in filter(lambda each: each["length"], file["tensors"]):
        if not end <= tensor["offset"] < tensor["offset"] + tensor["length"] <= file["size"]:
            raise bad_plan(f"the tensor {quoted(tensor['name'])} overlaps another, or is outside its file")
        end = tensor["offset"] + tensor["length"]


def _stream(
    plan: Plan,
    service: PlanService,
    reporter: PullReporter,
    framework: str,
    budget: int,
    device: str | int | torch.device | None,
) -> Iterator[tuple[str, object]]:
    for file in plan["files"]:
        _check_tensors(file)
    digests = prefetched()
    joined = [file for file in plan["files"] if file["digest"] in digests]
    arrivals: SimpleQueue[Slot | BaseException] = SimpleQueue()
    buffers = Buffers([file for file in plan["files"] if file["digest"] not in digests], budget, arrivals.put)
    download = Download(buffers.items, service, plan["release"], reporter, spread=1)

    def run() -> None:
        try:
            download.run()
        except BaseException as error:
            arrivals.put(error)

    buffers.admit(download.offer)
    thread = start_thread("tensors", run)
    try:
        # Only now, so that bytes arrive during the seconds that importing a framework may take.
        dtypes = {tensor["dtype"] for file in plan["files"] for tensor in file["tensors"]}
        wrappers = {dtype: wrapper_for(framework, dtype) for dtype in dtypes}
        uploader = None if device is None else Uploader(device)
        if joined:
            with Reader(service.origin(plan["release"]), ranges_of(joined), budget) as reader:
                for file in joined:
                    for tensor in file["tensors"]:
                        yield tensor["name"], read_tensor(reader, file, tensor, framework, uploader)
        for _ in range(buffers.count):
            slot = arrivals.get()
            if isinstance(slot, BaseException):
                raise slot
            tensor = slot.tensor
            value = wrappers[tensor["dtype"]](buffers.hand_over(slot), tensor["shape"])
            value = uploader.move(cast("torch.Tensor", value)) if uploader else value
            yield tensor["name"], value
            del value
            buffers.admit(download.offer)
        if digests:
            pass_over_rest(plan["release"], plan["files"])
    finally:
        download.stop()
        join_thread(thread)


@contextmanager
def _agreed_release(target: str, rank: int, world_size: int, live: str) -> Iterator[str]:
    """Has the ranks of a `torch.distributed` job read the release that the first was given, even across a switch.

    The ranks meet in their process group's store. That is no collective, so none waits for another. Calls are paired by
    their count, so one that fails is not counted: its retry must meet the same calls of the other ranks.
    """
    distributed = sys.modules.get("torch.distributed")
    is_in_job = distributed and distributed.is_available() and distributed.is_initialized() and world_size > 1
    # A subgroup's members are unknown here. Paired with another group that loads more often, it would get old releases.
    if not (distributed and is_in_job and (distributed.get_rank(), distributed.get_world_size()) == (rank, world_size)):
        yield live
        return
    store = distributed.group.WORLD.get_group_store()
    calls = f"warmstart/{target}/calls/{rank}"
    key = f"warmstart/{target}/releases/{store.add(calls, 1)}"

    def change_readers(change: Callable[[set[str]], set[str]]) -> str:
        """The key holds a release, its time and its readers. With none left, a broken release binds no retry."""
        seen = ""
        while True:
            release, since, *readers = (seen or f"{live} 0").split(" ")
            if not readers or time.time() - float(since) > _AGREEMENT_S:
                release, since, readers = live, str(time.time()), []
            wanted = " ".join([release, since, *sorted(change(set(readers)))])
            if (seen := store.compare_set(key, seen, wanted).decode()) == wanted:
                return release

    agreed = change_readers(lambda readers: readers | {str(rank)})
    try:
        yield agreed
    except Exception:
        change_readers(lambda readers: readers - {str(rank)})
        store.add(calls, -1)
        raise
