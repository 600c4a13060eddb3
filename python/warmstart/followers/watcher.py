"""Keeps a request open at the service, which tells it what this worker runs and learns what it should run."""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ..errors import Note, Unreachable, WarmstartError, message_of
from ..folder.offline import PATIENCE_S
from ..local.process import start_thread
from ..plans import PlanService
from ..quantities import backoff

# The service answers within 25 s.
_SILENCE_S = 45.0
# A follower that stops says so, and waits no longer than this for the service to hear it.
_LEAVING_S = 1.0


class Watcher:
    def __init__(self, service: PlanService, note: Note) -> None:
        # None until the service has answered.
        self.wanted: str | None = None
        # Whether the last request met an outage.
        self.is_away = False
        self._service = service
        self._note = note
        self._running: str | None = None
        self._refusal: Exception | None = None
        self._changed = threading.Condition()
        # A thread cannot be stopped while it waits for an answer. It ends when it finds that this has moved on.
        self._turn = 0
        self.report(None)

    def report(self, release: str | None) -> None:
        """Tells the service at once that the worker now runs this release."""
        with self._changed:
            self._running = release
            turn = self._turn = self._turn + 1
        start_thread("watch", lambda: self._watch(turn))

    def until(self, is_met: Callable[[], object], seconds: float) -> bool:
        """Waits for `is_met`, and says whether it is. It raises if the service has refused."""
        with self._changed:
            self._changed.wait_for(lambda: self._refusal or is_met(), seconds)
            if self._refusal:
                raise self._refusal
            return bool(is_met())

    def close(self) -> None:
        self._turn += 1
        # A follower that its program never closed is closed as the interpreter ends, when no request can be made.
        if self._running and not self._refusal and not sys.is_finalizing():
            with suppress(WarmstartError):
                self._service.watch(_LEAVING_S, release=self._running, leaving=True)

    def _watch(self, turn: int) -> None:
        failures = 0
        while turn == self._turn and not self._refusal:
            release, failure = None, None
            try:
                release = self._ask()
            except Exception as error:
                failure = error
            with self._changed:
                if turn != self._turn:
                    return
                if not isinstance(failure, Unreachable):
                    self._refusal = failure
                elif not self.is_away:
                    self._note(f"Waiting for the service. {message_of(failure)}")
                self.wanted, self.is_away = release or self.wanted, failure is not None
                self._changed.notify_all()
            failures = failures + 1 if failure else 0
            # A service that is stopping answers at once, and with no news.
            if not release:
                time.sleep(backoff(max(1, min(failures, 10))))

    def _ask(self) -> str | None:
        """A worker that is starting resolves like any other, which is quicker, and works while the database is away."""
        if self.wanted is None:
            return self._service.resolve(within=PATIENCE_S, most_tries=1, paths=[], purpose="list")["release"]
        return self._service.watch(_SILENCE_S, release=self._running, known=self.wanted)
