"""Tells the service of bad blocks, and how a pull went.

A worker never waits for the pull's report: it is handed to the kernel on a connection that is already open, and is
dropped if there is none. So while the pull runs, a thread replaces the connection whenever it is closed.
"""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from .api import segment
from .errors import Note, WarmstartError, log_note
from .local.process import join_thread, start_thread
from .net.connections import NETWORK_ERRORS
from .plans import PlanService, Source
from .settings import first_given

_LOOK_EVERY_S = 0.25
# Between two tries to connect, so that a fleet does not crowd a service that is in trouble.
_REST_S = 5.0
# If a store has lost everything, each worker reports this many of its files, and the next ones report the rest.
_MOST_BAD_BLOCKS = 200
_BAD_BLOCK_S = 2.0
# A follower gives the service this long to take its report.
_UPDATE_S = 3.0


def _reports_path(service: PlanService) -> str | None:
    is_off = (first_given(None, "WARMSTART_REPORT") or "").lower() in ("off", "0", "false", "no")
    return None if is_off else service.reports_path


def report_update(service: PlanService, release: str, has_failed: bool, pulled: Mapping[str, object]) -> None:
    """Tells the service that a follower has put a release to use, or has failed to. It never fails."""
    figures = {name: pulled[name] for name in ("seconds", "sources", "bytesOnWire") if name in pulled}
    origin = {"release": release, "region": service.region, "worker": service.worker}
    report = {**origin, "seconds": 0, "sources": {}, **figures, "failed": has_failed, "update": True}
    if path := _reports_path(service):
        with suppress(WarmstartError):
            service.api.call("POST", path, report, within=_UPDATE_S, most_tries=1)


class PullReporter:
    """Times a `with`, and reports at its end if `begin` was called, unless the caller has cancelled the pull."""

    def __init__(self, service: PlanService, note: Note = log_note) -> None:
        self.note = note
        # Bytes by where they came from, which the downloads add to.
        self.sources = {"disk": 0, "network": 0, "global": 0, "external": 0}
        # What was read from stores to get them: less in the compact form, and more where a read was repeated.
        self.bytes_on_wire = 0
        self._api = service.api
        self._path = _reports_path(service)
        self._region, self._worker = service.region, service.worker
        self._started_at = time.monotonic()
        self.release: str | None = None
        self._reconnector: threading.Thread | None = None
        self._bad_block_reports: list[threading.Thread] = []
        self._ended = threading.Event()
        self._is_connecting = False

    @property
    def seconds(self) -> float:
        return round(time.monotonic() - self._started_at, 3)

    def begin(self, release: str | None) -> None:
        """Says that there is a pull to report. None takes that back."""
        self.release = release
        if self._path and release and not self._reconnector:
            self._reconnector = start_thread("report", self._keep_connected)

    def report_bad_block(self, source: Source, block: int, note: str) -> None:
        """Tells the user, and the service, which then checks that copy. It never fails."""

        def send() -> None:
            with suppress(WarmstartError):
                path = f"/copies/{segment(source['copy'])}/reports"
                self._api.call("POST", path, {"block": block}, once=True, within=_BAD_BLOCK_S)

        if len(self._bad_block_reports) < _MOST_BAD_BLOCKS:
            self.note(note)
            if "copy" in source:
                self._bad_block_reports.append(start_thread("bad-block", send))

    def __enter__(self) -> "PullReporter":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._ended.set()
        # A thread that is connecting is left to end by itself.
        if self._reconnector and not self._is_connecting:
            join_thread(self._reconnector)
        for thread in self._bad_block_reports:
            join_thread(thread)
        if self._path and self.release and (kind is None or issubclass(kind, Exception)):
            body = {"release": self.release, "region": self._region, "seconds": self.seconds, "sources": self.sources}
            self._api.post_and_forget(
                self._path,
                {**body, "worker": self._worker, "bytesOnWire": self.bytes_on_wire, "failed": kind is not None},
            )

    def _keep_connected(self) -> None:
        pause = _LOOK_EVERY_S
        while not self._ended.wait(pause):
            connection = self._api.pool.take(urlsplit(self._api.url))
            pause = _LOOK_EVERY_S if connection.sock else _REST_S
            # Set before the second look at `_ended`, so that `__exit__` never waits for a connect.
            self._is_connecting = not connection.sock
            if self._is_connecting and not self._ended.is_set():
                with suppress(*NETWORK_ERRORS):
                    connection.connect()
            self._api.pool.give_back(connection)
            self._is_connecting = False
