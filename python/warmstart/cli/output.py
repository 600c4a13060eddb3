"""How the commands print."""

import re
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TextIO

from ..names import SHORT_VERSION
from ..plans import MountedVersion
from ..quantities import format_size, percent

# A task that is not over within this time gets a line this often.
_LINE_EVERY_S = 2.0


def say(stream: TextIO, line: str) -> None:
    """Users' text stays text on a terminal too: control characters are shown, not obeyed."""
    shown = re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", line)
    # A reader such as `head` may leave early.
    with suppress(BrokenPipeError):
        stream.buffer.write(f"{shown}\n".encode(errors="backslashreplace"))
        stream.buffer.flush()


def progress_lines() -> Callable[[str, int, int], None]:
    # When each task's last line was printed, or it began, and how far it was.
    printed: dict[str, tuple[float, int]] = {}

    def show(task: str, done: int, total: int) -> None:
        now = time.monotonic()
        at, was = printed.setdefault(task, (now, done))
        if now - at > _LINE_EVERY_S and done != was:
            printed[task] = (now, done)
            say(sys.stderr, f"{task}: {percent(done, total)} ({format_size(done)} of {format_size(total)})")
        # A follower's next pull begins afresh.
        if done >= total:
            printed.pop(task, None)

    return show


def format_models(models: Sequence[MountedVersion]) -> str:
    return ", ".join(
        f"{each['model']}@{each['version'][:SHORT_VERSION]}{each['subdir'] and '=' + each['subdir']}" for each in models
    )
