"""The call `compile_cache`."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from ...api import Api
from ...errors import log_note, message_of
from ...plans import PlanService
from .fingerprint import fingerprint
from .folders import cache_folders, list_files
from .restore import Restore

# The endpoints that have been found to keep none.
_turned_off: set[str] = set()


@contextmanager
def compile_cache(
    endpoint: str | None = None, *, name: str = "", url: str | None = None, key: str | None = None
) -> Iterator[bool]:
    """Restores what an earlier worker of this kind compiled in the `with`, or else saves what this one does.

    It gives whether it restored. Compile and warm up inside it, since `torch.compile` works at the first call. Give
    each `with` of a program its own `name`. A failure is only logged, and saving goes on beside the program.
    """
    state, job = "failed", {}
    try:
        api, folders = Api(url, key), cache_folders()
        target = PlanService(api, endpoint, None, None).target
        if target not in _turned_off:
            state, cache = Restore(api, endpoint, fingerprint(name), folders).run()
            job = {"url": api.url, "key": api.key, "endpoint": endpoint, "cache": cache}
        if state == "off":
            _turned_off.add(target)
            log_note(
                "This endpoint keeps no compile caches. To turn them on: warmstart deploy ENDPOINT --compile-cache"
            )
    except Exception as error:
        log_note(f"No compile cache was restored: {message_of(error)}")
    yield state == "saved"
    # The worker that is saving one may yet fail.
    if state in ("missing", "saving"):
        try:
            _start_saving(job, folders)
        except Exception as error:
            _note_unsaved(message_of(error))


def _note_unsaved(reason: str) -> None:
    log_note(f"The compile cache was not saved: {reason}")


def _start_saving(job: Mapping[str, object], folders: Mapping[str, str]) -> None:
    # Listed now, when nothing is half compiled. Requests may soon compile more.
    files = list(list_files(folders))
    if not files:
        return _note_unsaved("Nothing was compiled. Call the compiled model inside the `with`.")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    # Not on the thread: if the program forked next, its child could inherit the saver's ends of the pipes.
    saver = subprocess.Popen(
        [sys.executable, "-m", f"{__package__}.save"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=environment,
    )
    # Not a daemon, so that a normal exit waits for it.
    threading.Thread(
        target=_follow_saver, args=(saver, {**job, "files": files}), name="warmstart-compile-cache", daemon=False
    ).start()


def _follow_saver(saver: subprocess.Popen[bytes], job: Mapping[str, object]) -> None:
    try:
        _, errors = saver.communicate(f"{json.dumps(job)}\n".encode())
    except Exception as error:
        return _note_unsaved(message_of(error))
    if saver.returncode == -signal.SIGALRM:
        _note_unsaved("It took too long.")
    elif saver.returncode != 0:
        last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
        _note_unsaved(last_line or f"Its process ended with {saver.returncode}.")
