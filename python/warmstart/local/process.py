"""Threads, signals and the end of the process. Locks and leases are freed on the way out, so nobody waits for them."""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_cleanups: dict[object, Callable[[], object]] = {}


def _clean_up() -> None:
    while _cleanups:
        # What is left is taken over in a few seconds, as after kill -9.
        with suppress(OSError, KeyError):
            _cleanups.popitem()[1]()


# For daemon threads, which are not unwound.
atexit.register(_clean_up)
# A child must not free what its parent holds.
os.register_at_fork(after_in_child=_cleanups.clear)


@contextmanager
def at_exit(cleanup: Callable[[], object]) -> Iterator[None]:
    """Runs `cleanup` when the `with` ends, or when the process does, if that comes first."""
    _cleanups[key := object()] = cleanup
    try:
        yield
    finally:
        try:
            cleanup()
        finally:
            _cleanups.pop(key, None)


def end_by_signal(number: int, _: object) -> None:
    """A handler that cleans up, and then lets the signal do what it would have done."""
    _clean_up()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    # A container's first process is not ended by a signal that it does not handle.
    os._exit(128 + number)


def _is_unhandled(number: int) -> bool:
    """Python does not know of a handler that a C library has set, and Linux does."""
    caught = 0
    with suppress(OSError), open("/proc/self/status", "rb") as status:
        caught = next((int(line.split()[1], 16) for line in status if line.startswith(b"SigCgt:")), 0)
    return signal.getsignal(number) == signal.SIG_DFL and not caught >> (number - 1) & 1


@contextmanager
def cleaning_up_on_signals() -> Iterator[None]:
    """Catches only the signals that would end the process on the spot. Python lets only the main thread do that."""
    can_catch = threading.current_thread() is threading.main_thread() and os.getpid() != 1
    numbers = [number for number in (signal.SIGINT, signal.SIGTERM) if can_catch and _is_unhandled(number)]
    for number in numbers:
        signal.signal(number, end_by_signal)
    try:
        yield
    finally:
        for number in numbers:
            if signal.getsignal(number) is end_by_signal:
                signal.signal(number, signal.SIG_DFL)


def start_thread(name: str, run: Callable[[], object]) -> threading.Thread:
    """A daemon thread, so that it never keeps the process alive."""
    thread = threading.Thread(target=run, name=f"warmstart-{name}", daemon=True)
    thread.start()
    return thread


def join_thread(thread: threading.Thread) -> None:
    # At the interpreter's exit other threads no longer run, so the wait would never end.
    if not sys.is_finalizing():
        thread.join()
