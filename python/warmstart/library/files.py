"""The files that a library holds in one folder, and the entries that say which releases they are of."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, cast

from ..checksums import sha256_hex
from ..disk_cache.index import CacheEntry, CacheIndex
from ..local.files import boot_id, flush, has_content, is_plain, looks_executable, stamp_at, stats_at

# Files last used under different releases can be served together, with no service, if they remember one in common.
_RELEASES_REMEMBERED = 32


class Content(NamedTuple):
    """What a release has at a path."""

    size: int
    digest: str
    is_executable: bool


class _RequiredFields(CacheEntry):
    digest: str
    target: str
    release: str
    stamp: str | None
    unflushedIn: str | None


class LibraryEntry(_RequiredFields, total=False):
    """A file that fetch found in place, and did not write, has `size` 0 and is never evicted."""

    earlier: list[str]


class LibraryFiles:
    """The files under `dir/prefix`. Whoever changes a file or its entry holds its lock."""

    def __init__(self, index: CacheIndex, dir: str, prefix: str, target: str) -> None:
        self.prefix = prefix
        self._index = index
        self._dir = dir
        self._target = target

    def key(self, path: str) -> str:
        return sha256_hex(self.prefix + path)

    def location(self, path: str) -> str:
        return f"{self._dir}/{self.prefix}{path}"

    def entry(self, path: str) -> LibraryEntry | None:
        found = self._index.entry(self.key(path))
        return cast(LibraryEntry, found) if found and found.keys() >= LibraryEntry.__required_keys__ else None

    def releases_of(self, path: str) -> list[str]:
        """Those that are known to have the file as it is on the disk, the latest first."""
        entry = self.entry(path)
        return self._releases_in(entry) if entry and self._is_untouched(path, entry) else []

    def releases_of_all(self, paths: Sequence[str]) -> set[str]:
        return set.intersection(*(set(self.releases_of(path)) for path in paths))

    def revalidate(self, paths: Sequence[str]) -> set[str]:
        """`releases_of_all`, once each file that a reboot or a touch has put in doubt has been read."""
        for path in paths:
            if (entry := self.entry(path)) and not self._is_untouched(path, entry):
                with self._index.locked(self.key(path)):
                    self._intact(path)
        return self.releases_of_all(paths)

    def adopt(self, path: str, content: Content, release: str) -> bool:
        """Enters a file for this release, if it is in place with the right content and can be given the right mode."""
        intact, location = self._intact(path), self.location(path)
        if intact and intact["digest"] == content.digest:
            earlier = [each for each in self._releases_in(intact) if each != release][:_RELEASES_REMEMBERED]
            entry: LibraryEntry = {**intact, "target": self._target, "release": release, "earlier": earlier}
        elif not intact and has_content(location, content.size, content.digest):
            entry = {**self._new_entry(path, content, release), "size": 0, "stamp": stamp_at(location)}
        else:
            return False
        self._save(path, entry)
        return self._match_mode(path, entry, content.is_executable)

    def install(self, path: str, content: Content, release: str, download: str) -> None:
        """Gives a whole download its name."""
        location, entry = self.location(path), self._new_entry(path, content, release)
        if content.is_executable:
            os.chmod(download, 0o755)
        # First with no stamp, so that a crash leaves no file that the cap does not count.
        self._save(path, entry)
        os.makedirs(os.path.dirname(location), exist_ok=True)
        os.rename(download, location)
        self._save(path, {**entry, "stamp": stamp_at(location)})

    def withdraw(self, path: str) -> None:
        """Keeps a file that the live release lacks from being served while the service is away."""
        with self._index.locked(self.key(path)):
            if (entry := self.entry(path)) and entry["target"] == self._target:
                self._save(path, {**entry, "target": ""})

    def _releases_in(self, entry: LibraryEntry) -> list[str]:
        return [entry["release"], *entry.get("earlier", [])] if entry["target"] == self._target else []

    def _is_untouched(self, path: str, entry: LibraryEntry) -> bool:
        is_same_boot = entry["unflushedIn"] in (None, boot_id())
        return is_same_boot and entry["stamp"] is not None and entry["stamp"] == stamp_at(self.location(path))

    def _intact(self, path: str) -> LibraryEntry | None:
        """The entry, if the file is as it says."""
        entry, location = self.entry(path), self.location(path)
        if not entry or self._is_untouched(path, entry):
            return entry
        stats = stats_at(location)
        if not stats or not has_content(location, stats.st_size, entry["digest"]):
            return None
        flush(location)
        entry["stamp"], entry["unflushedIn"] = stamp_at(location), None
        self._save(path, entry)
        return entry

    def _match_mode(self, path: str, entry: LibraryEntry, is_executable: bool) -> bool:
        """False if it has to be executable and cannot be made so, as a link that shares another file's mode."""
        stats = stats_at(location := self.location(path))
        if not stats or looks_executable(stats) == is_executable:
            return True
        if stats.st_nlink == 1 and is_plain(stats):
            # A filesystem on which every file looks executable may refuse.
            with suppress(PermissionError):
                os.chmod(location, 0o755 if is_executable else 0o644)
            self._save(path, {**entry, "stamp": stamp_at(location)})
        return looks_executable(stats_at(location)) or not is_executable

    def _new_entry(self, path: str, content: Content, release: str) -> LibraryEntry:
        return LibraryEntry(
            size=content.size,
            path=self.prefix + path,
            digest=content.digest,
            target=self._target,
            release=release,
            stamp=None,
            unflushedIn=boot_id(),
        )

    def _save(self, path: str, entry: LibraryEntry) -> None:
        self._index.write(f"records/{self.key(path)}", entry)
