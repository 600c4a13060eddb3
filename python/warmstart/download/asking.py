"""The thread that asks the service what a download's fills have ready."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import cast
from urllib.parse import urlsplit

from ..api import Api
from ..net.connections import Connection, Pool
from .fills import Fills, FillsProgress

# The service holds an answer for a second at most, and a worker must be reading from home within three.
FILL_PATIENCE_S = 2.5
# From one request to the next. The service holds its answer while a moving fill has no news.
_ASK_MOVING_S, _ASK_STOPPED_S = 0.05, 0.4


class Asker:
    """`fills` is touched, and `on_news` called, only under `guard`.

    It has connections of its own, since a request that is given up must not close the one that is kept for the report.
    """

    def __init__(
        self, api: Api, fills: Fills, guard: AbstractContextManager[object], on_news: Callable[[], None]
    ) -> None:
        self._api = api
        self._fills = fills
        self._guard = guard
        self._on_news = on_news
        self._pool = Pool()
        self._ended = threading.Event()
        self._connection: Connection | None = None
        self._deadline = math.inf

    def run(self, fail: Callable[[BaseException], None]) -> None:
        try:
            ask_at = 0.0
            while not self._ended.wait(ask_at - time.monotonic()):
                asked_at = time.monotonic()
                self._ask()
                ask_at = asked_at + (_ASK_STOPPED_S if self._fills.is_stopped else _ASK_MOVING_S)
        except BaseException as error:
            fail(error)

    def tick(self, now: float) -> None:
        """No socket's time-out bounds a name's look-up or a reply that trickles."""
        if now > self._deadline:
            self._cut()
            self._fills.note([], None)

    def stop(self) -> None:
        self._ended.set()
        self._pool.close()
        self._cut()

    def _cut(self) -> None:
        self._deadline = math.inf
        if self._connection:
            self._connection.cut()

    def _ask(self) -> None:
        with self._guard:
            if self._ended.is_set() or not (needs := self._fills.needs()):
                return
            request = self._fills.request_for(needs)
            connection = self._connection = self._pool.take(urlsplit(self._api.url), FILL_PATIENCE_S)
            self._deadline = time.monotonic() + FILL_PATIENCE_S
        answer = cast(FillsProgress | None, self._api.ask(connection, "/fills", request))
        with self._guard:
            self._connection, self._deadline = None, math.inf
            self._pool.give_back(connection)
            if not self._ended.is_set():
                self._fills.note(list(needs), answer)
                self._on_news()
