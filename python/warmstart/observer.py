"""How a long call tells of itself."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from .errors import Note, log_note

# Adds bytes to a task's progress. Any thread may call it.
Advance = Callable[[int], None]


class Observer(NamedTuple):
    note: Note = log_note
    # Gets the task's name, its bytes that are done, and its total.
    progress: Callable[[str, int, int], None] = lambda *_: None

    def track(self, task: str, total: int) -> Advance:
        done, guard = 0, threading.Lock()

        def advance(count: int) -> None:
            nonlocal done
            with guard:
                done = min(total, done + count)
                self.progress(task, done, total)

        return advance
