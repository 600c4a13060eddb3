"""Tells the service how a pull went, and never waits for it.

The report is handed to the kernel on a connection that is already open, and no answer is read. With none open it is
dropped, since opening one takes a wait. So while the pull runs, a thread replaces the connection if it is closed.
"""

import sys
import threading
import time
from contextlib import suppress

from .api import Api
from .net import NETWORK_ERRORS
from .settings import first_given

_LOOK_EVERY_S = 0.25
# Between two tries to connect, so that a fleet does not crowd a service that is in trouble.
_REST_S = 5.0


class PullReport:
    """Times a `with`. It is sent at the end if `begin` was called, unless the caller gave up the pull."""

    def __init__(self, api: Api, path: str | None, region: str | None) -> None:
        """`path` is None for a model, whose pulls belong to no endpoint."""
        is_off = (first_given(None, "WARMSTART_REPORT") or "").lower() in ("off", "0", "false", "no")
        self._api = api
        self._path = None if is_off else path
        self._region = region
        self._started_at = time.monotonic()
        self._release: str | None = None
        self._keeper: threading.Thread | None = None
        self._ended = threading.Event()
        self._is_connecting = False
        # Bytes by where they came from, which the pull adds to.
        self.sources = {"disk": 0, "network": 0, "global": 0, "external": 0}

    @property
    def seconds(self) -> float:
        return round(time.monotonic() - self._started_at, 3)

    def begin(self, release: str | None) -> None:
        """Says that there is a pull to report. None takes that back."""
        self._release = release
        if self._path and release and not self._keeper:
            self._keeper = threading.Thread(target=self._keep_connected, name="warmstart-report", daemon=True)
            self._keeper.start()

    def __enter__(self) -> "PullReport":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._ended.set()
        # At the interpreter's exit other threads no longer run. One that is connecting is left to end by itself.
        if self._keeper and not self._is_connecting and not sys.is_finalizing():
            self._keeper.join()
        if self._path and self._release and (kind is None or issubclass(kind, Exception)):
            body = {"release": self._release, "region": self._region, "seconds": self.seconds, "sources": self.sources}
            self._api.tell(self._path, {**body, "failed": kind is not None})

    def _keep_connected(self) -> None:
        pause = _LOOK_EVERY_S
        while not self._ended.wait(pause):
            connection = self._api.connection()
            pause = _LOOK_EVERY_S if connection.sock else _REST_S
            # Set before the second look at `_ended`, so that `__exit__` never waits for a connect.
            self._is_connecting = not connection.sock
            if self._is_connecting and not self._ended.is_set():
                with suppress(*NETWORK_ERRORS):
                    connection.connect()
            self._api.pool.give_back(connection)
            self._is_connecting = False
