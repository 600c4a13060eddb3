"""The files of an endpoint's live release, kept fresh for callers that ask often and cannot wait long."""

import math
import threading
import time

from ...checksums import sha256_hex
from ...disk_cache.index import CacheIndex
from ...errors import Unreachable, WarmstartError, log_note, message_of
from ...folder.state import kind_of
from ...library.live import MAX_AGE_S, LiveRelease
from ...local.files import read_json
from ...local.process import start_thread
from ...paths import folders_of
from ...plans import Plan, PlanService

# ComfyUI lists folders hundreds of times for one page, and those calls share a request.
_MAX_AGE_S = 1.0
# ComfyUI's server stands still while it waits for the service.
_PATIENCE_S = 1.5
# The wait where the list at hand is known to be of no use, and the bound on a request.
_LONGEST_WAIT_S = 10.0


class ReleaseFiles:
    def __init__(self, release: str, digests: dict[str, str]) -> None:
        self.release = release
        self.digests = digests
        self._names: dict[str, list[str]] = {}
        for path in digests:
            for folder in folders_of(path):
                self._names.setdefault(folder, []).append(path[len(folder) + 1 :])

    def names_in(self, folder: str) -> list[str]:
        """At any depth, relative to the folder."""
        return self._names.get(folder, [])


class Listing:
    """The last list is kept on the disk, so that held files can be picked while the service is away."""

    def __init__(self, index: CacheIndex, service: PlanService) -> None:
        self._index = index
        self._service = service
        # It passes each answer on to `fetch`, which then serves no older release than the listed one.
        self._live = LiveRelease(index, service, MAX_AGE_S)
        self._saved_as = "releases/" + sha256_hex(f"{service.target}\n{service.api.key or ''}") + ".files"
        match read_json(f"{index.root}/{self._saved_as}"):
            case [str(release), dict(digests)]:
                self._files = ReleaseFiles(release, digests)
            case _:
                self._files = ReleaseFiles("", {})
        self._is_outdated = not self._files.release
        self._failure, self._failed_at = "", -math.inf
        self._guard = threading.Lock()
        self._ask()

    def files(self) -> ReleaseFiles:
        """It never raises, and does not wait for a service that has just failed."""
        with self._guard:
            if not self._request.is_alive() and time.monotonic() - self._asked_at > _MAX_AGE_S:
                self._ask()
            request, asked_at = self._request, self._asked_at
        if time.monotonic() - self._failed_at > MAX_AGE_S:
            request.join(asked_at + _PATIENCE_S - time.monotonic())
            if self._is_outdated:
                request.join(asked_at + _LONGEST_WAIT_S - time.monotonic())
        return self._files

    def _ask(self) -> None:
        self._asked_at = time.monotonic()
        self._request: threading.Thread = start_thread("listing", self._refresh)

    def _refresh(self) -> None:
        try:
            self._update()
            self._failure, self._failed_at = "", -math.inf
        except (WarmstartError, OSError) as error:
            if message_of(error) != self._failure:
                log_note(f"Warmstart cannot list the endpoint's files. {error}")
            self._failure, self._failed_at = message_of(error), time.monotonic()
        finally:
            self._is_outdated = False
            self._service.api.pool.close()

    def _update(self) -> None:
        try:
            if self._resolve(paths=[])["release"] == self._files.release:
                return
            self._is_outdated = True
            plan = self._resolve()
        except WarmstartError as error:
            # A key that the service has refused gets no files from `fetch` either.
            if not isinstance(error, Unreachable):
                self._keep("", {})
            raise
        files = [file for file in plan["files"] if kind_of(file) in ("file", "executable")]
        self._keep(plan["release"], {file["path"]: file["digest"] for file in files})

    def _resolve(self, **request: object) -> Plan:
        return self._live.resolve(**request, purpose="list", within=_LONGEST_WAIT_S, most_tries=2)

    def _keep(self, release: str, digests: dict[str, str]) -> None:
        self._files = ReleaseFiles(release, digests)
        self._index.write(self._saved_as, [release, digests])
