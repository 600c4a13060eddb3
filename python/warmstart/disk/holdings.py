"""The files that a library holds in one folder, and the records that say which releases they are of."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import cast

from ..checksums import digest_at, sha256_hex
from .files import boot_id, flush, is_plain, looks_executable, stamp_at, stats_at
from .shelf import Record, Shelf

# Files last used under different releases can be served together, with no service, if they remember one in common.
_RELEASES_REMEMBERED = 32


class _HoldingBase(Record):
    digest: str
    target: str
    release: str
    stamp: str | None
    unflushedIn: str | None


class Holding(_HoldingBase, total=False):
    """A file that fetch found in place, and did not write, has `size` 0 and is never evicted."""

    earlier: list[str]


class Holdings:
    """The files under `dir/prefix`. Whoever changes a file or its record holds its lock."""

    def __init__(self, shelf: Shelf, dir: str, prefix: str, target: str) -> None:
        self.prefix = prefix
        self._shelf = shelf
        self._dir = dir
        self._target = target

    def key(self, path: str) -> str:
        return sha256_hex(self.prefix + path)

    def location(self, path: str) -> str:
        return f"{self._dir}/{self.prefix}{path}"

    def holding(self, path: str) -> Holding | None:
        record = self._shelf.record(self.key(path))
        return cast(Holding, record) if record and record.keys() >= Holding.__required_keys__ else None

    def releases_of(self, path: str) -> list[str]:
        """Those that are known to have the file as it is on the disk, the latest first."""
        held = self.holding(path)
        return self._releases_in(held) if held and self._is_untouched(path, held) else []

    def releases_of_all(self, paths: Sequence[str]) -> set[str]:
        return set.intersection(*(set(self.releases_of(path)) for path in paths))

    def revalidate(self, path: str) -> None:
        """After a reboot or a touch, a file is read once to see whether it is as its record says."""
        if (held := self.holding(path)) and not self._is_untouched(path, held):
            with self._shelf.locked([self.key(path)]):
                self._intact(path)

    def adopt(self, path: str, size: int, digest: str, release: str) -> bool:
        """Records a file that is in place with the right content."""
        intact, location = self._intact(path), self.location(path)
        if intact and intact["digest"] == digest:
            earlier = [each for each in self._releases_in(intact) if each != release][:_RELEASES_REMEMBERED]
            self._save(path, {**intact, "target": self._target, "release": release, "earlier": earlier})
        elif not intact and is_plain(stats_at(location), size) and digest_at(location, size) == digest:
            self._record(path, 0, digest, release, stamp_at(location))
        else:
            return False
        return True

    def match_mode(self, path: str, is_executable: bool) -> bool:
        """Gives an adopted file its release's mode. False if it is a link that shares its mode with another file."""
        location, held = self.location(path), self.holding(path)
        stats = stats_at(location)
        if not held or not stats or looks_executable(stats) == is_executable:
            return True
        if stats.st_nlink > 1 or not is_plain(stats, stats.st_size):
            return not is_executable
        # A filesystem on which every file looks executable may refuse.
        with suppress(PermissionError):
            os.chmod(location, 0o755 if is_executable else 0o644)
        self._save(path, {**held, "stamp": stamp_at(location)})
        return looks_executable(stats_at(location)) or not is_executable

    def install(self, path: str, size: int, digest: str, release: str, partial: str) -> None:
        """Gives a whole download its name."""
        location = self.location(path)
        # First with no stamp, so that a crash leaves no file that the cap does not count.
        self._record(path, size, digest, release, None)
        os.makedirs(os.path.dirname(location), exist_ok=True)
        os.rename(partial, location)
        self._record(path, size, digest, release, stamp_at(location))

    def withdraw(self, path: str) -> None:
        """Keeps a file that the live release lacks from being served while the service is away."""
        with self._shelf.locked([self.key(path)]):
            if (held := self.holding(path)) and held["target"] == self._target:
                self._save(path, {**held, "target": ""})

    def _releases_in(self, held: Holding) -> list[str]:
        return [held["release"], *held.get("earlier", [])] if held["target"] == self._target else []

    def _is_untouched(self, path: str, held: Holding) -> bool:
        is_same_boot = held["unflushedIn"] in (None, boot_id())
        return is_same_boot and held["stamp"] is not None and held["stamp"] == stamp_at(self.location(path))

    def _intact(self, path: str) -> Holding | None:
        """The record, if the file is as it says."""
        held, location = self.holding(path), self.location(path)
        if not held or self._is_untouched(path, held):
            return held
        stats = stats_at(location)
        if not stats or not is_plain(stats, stats.st_size) or digest_at(location, stats.st_size) != held["digest"]:
            return None
        flush(location)
        held["stamp"], held["unflushedIn"] = stamp_at(location), None
        self._save(path, held)
        return held

    def _record(self, path: str, size: int, digest: str, release: str, stamp: str | None) -> None:
        held = Holding(
            size=size,
            path=self.prefix + path,
            digest=digest,
            target=self._target,
            release=release,
            stamp=stamp,
            unflushedIn=boot_id(),
        )
        self._save(path, held)

    def _save(self, path: str, held: Holding) -> None:
        self._shelf.write(f"records/{self.key(path)}", held)
