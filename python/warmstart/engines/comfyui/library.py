"""The folder that holds the fetched files, and how long each stays safe from eviction."""

import os
import weakref
from contextlib import ExitStack

from ...api import Api
from ...disk_cache.index import CacheIndex
from ...library.fetch import LIBRARY_ROOT, fetch
from ...library.files import LibraryFiles
from ...local.files import writing_to
from ...paths import STATE_FOLDER
from ...plans import PlanService
from .listing import Listing, ReleaseFiles

# Nothing is ever written here. The name explains the error to whoever opens such a path.
_NOT_FETCHED = f"{STATE_FOLDER}/not-fetched-yet"


class _LeasedPath(str):
    """Unlike a plain string, it can have a finalizer."""


class Library:
    def __init__(self, dir: str, max_size: int | None) -> None:
        self._dir = os.path.abspath(dir)
        self._max_size = max_size
        service = PlanService(Api(None, None), None, None, None)
        with writing_to(self._dir):
            index = CacheIndex(f"{self._dir}/{LIBRARY_ROOT}", max_size, discard=lambda _: None)
        self._held = LibraryFiles(index, self._dir, "", service.target)
        self.listing = Listing(index, service)

    def peek(self, path: str, digest: str) -> str:
        """Where the file is, if the disk has it with this digest. Otherwise a place where no file is."""
        is_held = self._held.releases_of(path) and self.digest_at(self._held.location(path)) == digest
        return self._held.location(path if is_held else f"{_NOT_FETCHED}/{path}")

    def digest_at(self, location: str) -> str | None:
        entry = self._held.entry(os.path.relpath(location, self._dir))
        return entry["digest"] if entry else None

    def lease(self, path: str, leases: ExitStack) -> str:
        """Fetches a file, which then stays as it is until `leases` is closed."""
        return str(leases.enter_context(fetch(path, self._dir, max_size=self._max_size))[0])

    def lease_while_referenced(self, path: str) -> str:
        """For a caller that never says when it is done: the file stays for as long as it keeps the returned string."""
        leases = ExitStack()
        location = _LeasedPath(self.lease(path, leases))
        weakref.finalize(location, leases.close)
        return location


class Prompt:
    """One run of a workflow. It notes in `loaded` the path and the digest of each file that a node gets."""

    def __init__(self, library: Library, loaded: set[tuple[str, str | None]]) -> None:
        self.files: ReleaseFiles = library.listing.files()
        self.leases = ExitStack()
        self._library = library
        self._loaded = loaded
        self._locations: dict[str, str] = {}

    def follows_a_change(self) -> bool:
        """Whether a file that an earlier prompt loaded has been replaced or removed since."""
        return any(self.files.digests.get(path) != digest for path, digest in self._loaded)

    def fetch(self, path: str) -> str:
        if path not in self._locations:
            location = self._locations[path] = self._library.lease(path, self.leases)
            self._loaded.add((path, self._library.digest_at(location)))
        return self._locations[path]
