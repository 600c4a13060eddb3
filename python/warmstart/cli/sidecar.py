"""`pull --follow`: keeps a folder at an endpoint's release, for a program that does not know Warmstart."""

import os
import select
import signal
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import NoReturn

from ..folder.state import Options
from ..followers.follow import Follower
from ..followers.update import Update
from ..local.files import compact_json
from ..local.process import end_by_signal
from ..observer import Observer
from ..plans import PlanService
from .output import say

_LOOK_EVERY_S = 0.2
# A command that is told to stop has this long to do so.
_KILL_AFTER_S = 10.0


def _has_ended(child: "subprocess.Popen[bytes]", within: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        child.wait(within)
    return child.returncode is not None


def _stop(group: int, pipe: int) -> None:
    """The shell ends at once on SIGTERM. What it has started may not, and must not go on beside the next command."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGTERM)
        select.select([pipe], [], [], _KILL_AFTER_S)
        os.killpg(group, signal.SIGKILL)


def _run_for(command: str, is_json: bool, update: Update) -> None:
    """Runs the command in a shell, and raises unless it succeeds."""
    environment = {**os.environ, "WARMSTART_DIR": str(update.path), "WARMSTART_RELEASE": update.release}
    ours, theirs = os.pipe()
    with (
        open(ours, "rb"),
        open(theirs, "wb") as inherited,
        subprocess.Popen(
            command,
            shell=True,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr if is_json else None,
            # In a process group of its own, so that a signal reaches all that the shell has started.
            start_new_session=True,
            # They inherit the pipe, so it closes when the last of them ends.
            pass_fds=[theirs],
        ) as child,
    ):
        inherited.close()
        try:
            while not _has_ended(child, _LOOK_EVERY_S):
                if update.is_abandoned():
                    raise ChildProcessError("The command was stopped, since the endpoint has moved on.")
        except BaseException:
            _stop(child.pid, ours)
            raise
    if status := child.returncode:
        raise ChildProcessError(f"The command ended with {f'signal {-status}' if status < 0 else f'status {status}'}.")


def _interrupt(*_: object) -> None:
    """A second signal ends the process at once."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, end_by_signal)
    raise KeyboardInterrupt


def run_sidecar(
    call: Namespace, service: PlanService, options: Options, observer: Observer, describe: Callable[[Update], str]
) -> NoReturn:
    """Prints a line for each release, until a signal ends it. That is a success."""
    load = partial(_run_for, call.exec, bool(call.json)) if call.exec else None
    with suppress(KeyboardInterrupt):
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, _interrupt)
        with closing(Follower(call.dir, service, options, observer, load, not load).updates()) as updates:
            for update in updates:
                say(
                    sys.stdout,
                    compact_json({**update.result, "path": str(update.path)}) if call.json else describe(update),
                )
    sys.exit(0)
