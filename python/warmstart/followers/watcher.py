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
        # Each thread asks through a service of its own, and ends when it finds that this is another.
        self._asking: PlanService | None = None
        self.report(None)

    def report(self, release: str | None) -> None:
        """Tells the service at once that the worker now runs this release."""
        with self._changed:
            self._running = release
            self._ask_through(asking := self._service.apart())
        start_thread("watch", lambda: self._watch(asking))

    def until(self, is_met: Callable[[], object], seconds: float) -> bool:
        """Waits for `is_met`, and says whether it is. It raises if the service has refused."""
        with self._changed:
            self._changed.wait_for(lambda: self._refusal or is_met(), seconds)
            if self._refusal:
                raise self._refusal
            return bool(is_met())

    def close(self) -> None:
        self._ask_through(None)
        # A follower that its program never closed is closed as the interpreter ends, when no request can be made.
        if self._running and not self._refusal and not sys.is_finalizing():
            with suppress(WarmstartError):
                self._service.watch(_LEAVING_S, release=self._running, leaving=True)

    def _ask_through(self, asking: PlanService | None) -> None:
        """Gives up the request that is open, which would otherwise take one of the service's connections."""
        before, self._asking = self._asking, asking
        if before:
            before.api.pool.cut()

    def _watch(self, asking: PlanService) -> None:
        failures = 0
        while asking is self._asking and not self._refusal:
            release, failure = None, None
            try:
                release = self._ask(asking)
            except Exception as error:
                failure = error
            with self._changed:
                if asking is not self._asking:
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

    def _ask(self, asking: PlanService) -> str | None:
        """A worker that is starting resolves like any other, which is quicker, and works while the database is away."""
        if self.wanted is None:
            return asking.resolve(within=PATIENCE_S, most_tries=1, paths=[], purpose="list")["release"]
        return asking.watch(_SILENCE_S, release=self._running, known=self.wanted)
