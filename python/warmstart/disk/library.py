"""A few files at a time of a library that is too large for the disk."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import cast

from ..api import Api
from ..checksums import digest_at, sha256_hex
from ..download.sources import Sources
from ..errors import Unreachable, WarmstartError, log_note, message_of, quoted
from ..folder.survey import check_way_is_clear
from ..globs import as_list
from ..paths import STATE_FOLDER, check_path, flaw_of
from ..plans import Resolver, is_pack
from ..quantities import in_pages, parse_duration, parse_size
from ..wire import Plan, PlanFile
from .files import boot_id, flush, is_plain, read_json, remove, room_for, stamp_at, stats_at
from .filler import Filler, bytes_lacking, wanted_at
from .lock import LockLost, Locks
from .shelf import LOCKS_AT_ONCE, Record, Shelf

# While this file is there, files in use are keeping the library over its cap, so whoever is done with one evicts.
_OVERFULL = "overfull"


class _Holding(Record):
    """A file that fetch found in place, and did not write, has `size` 0 and is never evicted."""

    digest: str
    target: str
    release: str
    checkedAt: float
    stamp: str | None
    unflushedIn: str | None


@contextmanager
def fetch(
    paths: str | Sequence[str],
    dir: str | os.PathLike[str],
    *,
    max_size: int | str | None = None,
    model: str | None = None,
    max_age: float | str | None = None,
    endpoint: str | None = None,
    region: str | None = None,
    url: str | None = None,
    key: str | None = None,
) -> Iterator[list[Path]]:
    """Has these files at `dir/path`, or `dir/MODEL/path` with `model`, and keeps them there inside the `with`.

    A file that is held costs no request, unless it was last confirmed more than `max_age` ago (seconds, or "10m") or
    a later miss has shown another release. The least recently used are evicted to stay under `max_size`, by default
    80% of what the disk could hold. Threads and processes may share `dir`.
    """
    names = as_list(paths)
    prefix = "" if model is None else f"{model.strip()}/"
    for name in names:
        check_path(name)
        check_path(prefix + name)
    cap = None if max_size is None else parse_size(max_size)
    age = math.inf if max_age is None else parse_duration(max_age)
    with Api(url, key) as api:
        library = _Library(os.fspath(dir), prefix, cap, age, Resolver(api, endpoint, model, region))
        with library.using(list(dict.fromkeys(names))):
            api.pool.close()
            yield [Path(dir, prefix + name) for name in names]


class _Library:
    def __init__(self, dir: str, prefix: str, cap: int | None, max_age: float, resolver: Resolver) -> None:
        self._dir = dir
        self._prefix = prefix
        self._max_age = max_age
        self._resolver = resolver
        self._began_at = time.time()
        self._report = resolver.start_report()
        # Set by this call's first plan, so that all its files are of one release.
        self._release: str | None = None
        try:
            self._shelf = Shelf(f"{dir}/{STATE_FOLDER}/library", cap, self._discard)
        except OSError as error:
            raise WarmstartError("invalid", f"Cannot write to the folder {dir}: {message_of(error)}") from None

    @contextmanager
    def using(self, paths: list[str]) -> Iterator[None]:
        try:
            with self._shelf.leased([self._key(path) for path in paths]):
                with self._report:
                    # With the lease written and the lock free, no evictor can be about to remove the file.
                    self._provide([p for p in paths if self._shelf.is_locked(self._key(p)) or not self._is_ready(p)])
                    if self._release:
                        self._provide([path for path in paths if not self._is_ready(path)])
                for path in paths:
                    self._shelf.touch(self._key(path))
                yield
        finally:
            if self._release or os.path.exists(f"{self._shelf.root}/{_OVERFULL}"):
                self._evict(0)

    def _key(self, path: str) -> str:
        return sha256_hex(self._prefix + path)

    def _location(self, path: str) -> str:
        return f"{self._dir}/{self._prefix}{path}"

    def _holding(self, path: str) -> _Holding | None:
        record = self._shelf.record(self._key(path))
        return cast(_Holding, record) if record and record.keys() >= _Holding.__required_keys__ else None

    def _save(self, path: str, held: _Holding) -> None:
        self._shelf.write(f"records/{self._key(path)}", held)

    def _is_untouched(self, path: str, held: _Holding) -> bool:
        is_same_boot = held["unflushedIn"] in (None, boot_id())
        return is_same_boot and held["stamp"] is not None and held["stamp"] == stamp_at(self._location(path))

    def _is_ready(self, path: str) -> bool:
        held = self._holding(path)
        if not held or held["target"] != self._resolver.target or not self._is_untouched(path, held):
            return False
        latest = self._release or read_json(f"{self._shelf.root}/releases/{held['target']}")
        return held["release"] == latest and self._began_at - held["checkedAt"] <= self._max_age

    def _intact(self, path: str) -> _Holding | None:
        """The record, if the file is as it says. After a reboot or a touch, that takes reading the file once."""
        held, location = self._holding(path), self._location(path)
        if not held or self._is_untouched(path, held):
            return held
        stats = stats_at(location)
        if not stats or not is_plain(stats, stats.st_size) or digest_at(location, stats.st_size) != held["digest"]:
            return None
        flush(location)
        held["stamp"], held["unflushedIn"] = stamp_at(location), None
        self._save(path, held)
        return held

    def _provide(self, paths: list[str]) -> None:
        for page in in_pages(paths, LOCKS_AT_ONCE):
            while True:
                with suppress(LockLost), self._shelf.locked([self._key(path) for path in page]) as locks:
                    self._provide_locked(page, locks)
                    break

    def _provide_locked(self, paths: list[str], locks: Locks) -> None:
        intact = {path: self._intact(path) for path in paths}
        lacking = [path for path in paths if not self._is_ready(path)]
        if not lacking:
            return
        try:
            plan = self._resolver.resolve(paths=lacking, release=self._release)
        except Unreachable:
            if not all((held := intact[path]) and held["target"] == self._resolver.target for path in lacking):
                raise
            return log_note("The service is unreachable, so these are the files that this disk has last seen.")
        for warning in plan.get("warnings", []):
            log_note(warning)
        files = {file["path"]: file for file in plan["files"] if not is_pack(file)}
        if unknown := next((path for path in lacking if path not in files), None):
            message = f"The release {plan['release']} has no file {quoted(unknown)}."
            raise WarmstartError("not_found", message, "A pack, and what is in it, comes only with a pull.")
        if not self._release:
            self._release = plan["release"]
            self._shelf.write(f"releases/{self._resolver.target}", self._release)
        check_way_is_clear(self._dir, [self._prefix + path for path in lacking], set())
        self._download([files[path] for path in lacking if not self._adopt(files[path], intact[path])], plan, locks)

    def _adopt(self, file: PlanFile, intact: _Holding | None) -> bool:
        """Records a file that is in place with the right content."""
        location = self._location(file["path"])
        if intact:
            is_right = intact["digest"] == file["digest"]
        else:
            is_right = (
                is_plain(stats_at(location), file["size"]) and digest_at(location, file["size"]) == file["digest"]
            )
        if is_right:
            self._record(file, intact["size"] if intact else 0, stamp_at(location))
        return is_right

    def _download(self, files: list[PlanFile], plan: Plan, locks: Locks) -> None:
        if not files:
            return
        self._report.begin(plan["release"])
        wanted = [wanted_at(self._shelf.partial(self._key(file["path"])), file) for file in files]
        self._evict(sum(file["size"] for file in files))
        with room_for(bytes_lacking(wanted), self._dir):
            filler = Filler(Sources(self._resolver, plan["release"], log_note), self._report.sources)
            filler.fill([each for each in wanted if each.file["size"] > 0], locks.check)
        locks.confirm()
        for file, partial, _ in wanted:
            location = self._location(file["path"])
            if file["size"] == 0:
                Path(partial).write_bytes(b"")
            # First with no stamp, so that a crash leaves no file that the cap does not count.
            self._record(file, file["size"], None)
            os.makedirs(os.path.dirname(location), exist_ok=True)
            os.rename(partial, location)
            self._record(file, file["size"], stamp_at(location))

    def _record(self, file: PlanFile, size: int, stamp: str | None) -> None:
        held = _Holding(
            size=size,
            path=self._prefix + file["path"],
            digest=file["digest"],
            target=self._resolver.target,
            release=self._release or "",
            checkedAt=time.time(),
            stamp=stamp,
            unflushedIn=boot_id(),
        )
        self._save(file["path"], held)

    def _evict(self, incoming: int) -> None:
        marker = f"{self._shelf.root}/{_OVERFULL}"
        Path(marker).write_bytes(b"")
        if self._shelf.evict(incoming):
            remove(marker)

    def _discard(self, key: str) -> None:
        record = self._shelf.record(key)
        if record and record["size"] > 0 and not flaw_of(record["path"]):
            with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
                os.unlink(f"{self._dir}/{record['path']}")
