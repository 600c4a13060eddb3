"""Which release is live, as the processes that share a library last heard it."""

import time
from collections.abc import Collection, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import NamedTuple

from ..checksums import sha256_hex
from ..disk_cache.index import CacheIndex
from ..errors import Unreachable, WarmstartError, log_note
from ..local.files import read_json, stats_at
from ..local.process import start_thread
from ..plans import PAGE_FILES, Plan, PlanService

# How long the service's answer is trusted, and so how long a switch can go unnoticed.
MAX_AGE_S = 10.0
# A caller whose files are held waits this long for an answer, and much less once the service is known to be away.
_PATIENCE_S, _PATIENCE_AWAY_S = 1.5, 0.1
# The request outlives the wait, so that a slow service is still heard, by the next call.
_REQUEST_S = 8.0
# Between two requests to a service that is away.
_REST_S = 1.0


class Answer(NamedTuple):
    """`release` is None if the service refused. `asked_at` is from before the request, so no switch is older."""

    release: str | None
    asked_at: float
    seconds: float


class LiveRelease:
    """Kept for each key, so that a revoked key is not served from what another key was told."""

    def __init__(self, index: CacheIndex, service: PlanService, max_age: float) -> None:
        self._index = index
        self._service = service
        self._max_age = max_age
        self._began_at = time.time()
        self._id = sha256_hex(f"{service.target}\n{service.api.key or ''}")
        self._missed_marker = f"releases/{self._id}.missed"

    def last_answer(self) -> Answer | None:
        match read_json(f"{self._index.root}/releases/{self._id}"):
            case [str() | None as release, float(asked_at), float(seconds)]:
                return Answer(release, asked_at, seconds)
        return None

    def recent(self) -> str | None:
        """The live release, if that is known without a request."""
        answer = self.last_answer()
        return answer.release if answer and self._is_within(answer.asked_at, self._max_age) else None

    def resolve(self, **request: object) -> Plan:
        """A plan of the live release. What it shows is noted for other calls."""
        asked_at = time.time()
        try:
            plan = self._service.resolve(**request)  # type: ignore[arg-type]
        except WarmstartError as error:
            # Only to a listing does "not found" mean the model or the endpoint, and never one file.
            is_hidden = error.code == "not_found" and request.get("purpose") == "list"
            if is_hidden or error.code in ("unauthorized", "forbidden"):
                self._note(None, asked_at)
            raise
        self._note(plan["release"], asked_at)
        return plan

    def check(self, paths: Sequence[str], held: Collection[str]) -> Plan | None:
        """Lists these files in the live release, for a caller that has them from the releases `held`.

        None means that those will do: another caller has just confirmed one, or the service is away.
        """
        with self._index.locked(self._id):
            if self.recent() in held:
                return None
            answer = self.last_answer()
            missed_at = self._missed_at(answer)
            # The marker's own time is when a caller last gave up, however short its wait.
            marker = stats_at(f"{self._index.root}/{self._missed_marker}")
            if missed_at and marker and self._is_within(marker.st_mtime, min(_REST_S, self._max_age)):
                return None
            is_away = self._is_within(missed_at, min(MAX_AGE_S, self._max_age))
            patience = (
                _PATIENCE_AWAY_S if is_away else _PATIENCE_S + 2 * min(answer.seconds if answer else 0, _REQUEST_S)
            )
            listing = self._list_in_background(paths)
            if wait([listing], patience).done and not isinstance(listing.exception(), Unreachable):
                return listing.result()
            # A short wait does not prove that the service is away, so the marker keeps the last full wait's time.
            self._index.write(self._missed_marker, missed_at if is_away else time.time())
            if not is_away:
                log_note("The service is unreachable, so these are the files that this disk has last seen.")
            return None

    def _list_in_background(self, paths: Sequence[str]) -> "Future[Plan]":
        """On a thread, since no socket's time-out bounds a name's look-up or a reply that trickles."""
        listing: Future[Plan] = Future()

        def run() -> None:
            try:
                listing.set_result(
                    self.resolve(paths=paths[:PAGE_FILES], purpose="list", within=_REQUEST_S, most_tries=2)
                )
            except Exception as error:
                listing.set_exception(error)

        start_thread("check", run)
        return listing

    def _missed_at(self, answer: Answer | None) -> float:
        """When a caller last waited in full and gave up on the service, unless it has answered since."""
        found = read_json(f"{self._index.root}/{self._missed_marker}")
        answered_at = answer.asked_at + answer.seconds if answer else 0.0
        return found if isinstance(found, float) and found > answered_at else 0.0

    def _note(self, release: str | None, asked_at: float) -> None:
        # A late answer may find the folder gone.
        with suppress(FileNotFoundError):
            self._index.write(f"releases/{self._id}", Answer(release, asked_at, time.time() - asked_at))

    def _is_within(self, moment: float, seconds: float) -> bool:
        """A moment in the future is from a clock that was wrong, and says nothing."""
        return moment > 0 and self._began_at - seconds <= moment <= time.time()
