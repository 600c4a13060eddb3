"""Finds a worker's compile cache, and puts its files into the cache folders."""

import os
import tempfile
import threading
import time
from collections.abc import Mapping

from ...api import Api
from ...download.fetch import Fetcher, PartialFile
from ...errors import WarmstartError
from ...local.process import at_exit, start_thread
from ...plans import PlanFile, PlanService, check_files
from ...report import PullReporter
from ..release import bound_release
from .archive import Staging
from .service import PATIENCE_S, CacheKey, CacheService

# However steadily it comes, a cache that takes longer saves no time.
_LONGEST_S = 120.0


class Restore:
    """A thread does all that could hang, so that the caller can give up on it. Only the caller moves files in."""

    def __init__(self, api: Api, endpoint: str | None, fingerprint: str, folders: Mapping[str, str]) -> None:
        self._api, self._endpoint, self._fingerprint = api, endpoint, fingerprint
        self._staging = Staging(folders)
        self._started_at = self._progress_at = time.monotonic()
        self._fetched = 0
        self._outcome: tuple[str, CacheKey] | Exception | None = None
        self._has_outcome, self._is_over = threading.Event(), threading.Event()

    def run(self) -> tuple[str, CacheKey]:
        """Gives the cache's state at the service, and its key. If that is `saved`, its files are in place."""
        thread = start_thread("compile-cache", self._work)
        try:
            while self._outcome is None:
                left = min(self._progress_at + PATIENCE_S, self._started_at + _LONGEST_S) - time.monotonic()
                if left <= 0:
                    raise WarmstartError("unavailable", "The service or its store is too slow, or out of reach.")
                self._has_outcome.wait(left)
            if isinstance(self._outcome, Exception):
                raise self._outcome
            self._staging.move_in()
            return self._outcome
        finally:
            self._is_over.set()
            if self._outcome is not None:
                thread.join()

    def _work(self) -> None:
        with self._api, at_exit(self._staging.discard):
            try:
                self._outcome = self._stage()
            except Exception as error:
                self._outcome = error
            self._has_outcome.set()
            self._is_over.wait()

    def _stage(self) -> tuple[str, CacheKey]:
        release = bound_release(PlanService(self._api, self._endpoint, None, None))
        service = CacheService(self._api, self._endpoint, CacheKey(release, self._fingerprint))
        found = service.find()
        if "file" in found:
            self._note_progress()
            with tempfile.TemporaryDirectory(prefix="warmstart-") as folder:
                archive = os.path.join(folder, "archive")
                self._download(service, found["file"], archive)
                self._staging.unpack(archive, self._note_progress)
        return found["state"], service.key

    def _download(self, service: CacheService, file: PlanFile, location: str) -> None:
        check_files([file], is_signed=True)
        # It is not a pull, so it is not reported as one. Bad blocks are.
        with PullReporter(service) as reporter:
            fetcher = Fetcher(service, service.key.release, reporter, self._check, on_progress=self._note_fetched)
            fetcher.fetch([PartialFile(location, file)])

    def _note_fetched(self, fetched: int, _total: int) -> None:
        if fetched > self._fetched:
            self._fetched = fetched
            self._note_progress()

    def _note_progress(self) -> None:
        self._check()
        self._progress_at = time.monotonic()

    def _check(self) -> None:
        if self._is_over.is_set():
            raise WarmstartError("unavailable", "The start has gone on without it.")
