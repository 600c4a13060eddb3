"""A few files at a time of a library that is too large for the disk."""

import functools
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ..api import Api
from ..checksums import digest_at, sha256_hex
from ..download.sources import Sources
from ..errors import WarmstartError, log_note, message_of, quoted
from ..folder.links import Folders
from ..folder.staging import remove_staging_behind, staging_behind
from ..folder.survey import check_way_is_clear
from ..globs import as_list
from ..paths import STATE_FOLDER, check_path, flaw_of
from ..plans import Resolver, is_pack
from ..quantities import in_pages, parse_duration, parse_size
from ..wire import PAGE_FILES, Plan
from .files import clone, looks_executable, remove, room_for, stats_at
from .filler import Filler, bytes_lacking, wanted_at
from .holdings import Holdings
from .live import MAX_AGE_S, LiveRelease
from .lock import LockLost, Locks
from .shelf import LOCKS_AT_ONCE, Shelf

_ROOT = f"{STATE_FOLDER}/library"
# While this file is there, files in use are keeping the library over its cap, so whoever is done with one evicts.
_OVERFULL = "overfull"
# A release has a folder here while callers are still reading another's files under the real names.
_ASIDE = f"{_ROOT}/aside"


class _BeingRead(Exception):
    """A file that has to change is inside another caller's `with`."""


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
    """Gives the paths of these files, all of one release, and keeps them unchanged inside the `with`.

    They are at `dir/path`, or `dir/MODEL/path` with `model`, unless another caller is still reading an older file
    there. The live release is asked for at most once in `max_age` (seconds, or "1m"; by default 10 s). In between,
    and while the service is away, held files cost no request. The least recently used are evicted to stay under
    `max_size`, by default 80% of what the disk could hold. Threads and processes may share `dir`.
    """
    names = as_list(paths)
    prefix = "" if model is None else f"{model.strip()}/"
    for name in names:
        check_path(name)
        check_path(prefix + name)
    cap = None if max_size is None else parse_size(max_size)
    age = MAX_AGE_S if max_age is None else parse_duration(max_age)
    if not names:
        yield []
        return
    with Api(url, key) as api:
        library = _Library(os.fspath(dir), prefix, cap, age, Resolver(api, endpoint, model, region), api.key)
        with library.using(list(dict.fromkeys(names))) as place:
            api.pool.close()
            yield [Path(dir, place.prefix + name) for name in names]


def _reading(key: str) -> str:
    """A lease lists a key against eviction, and this once its caller has been given the file."""
    return f"reading {key}"


class _Library:
    def __init__(
        self, dir: str, prefix: str, cap: int | None, max_age: float, resolver: Resolver, key: str | None
    ) -> None:
        try:
            self._shelf = Shelf(f"{dir}/{_ROOT}", cap, self._discard)
        except OSError as error:
            raise WarmstartError("invalid", f"Cannot write to the folder {dir}: {message_of(error)}") from None
        self._dir = dir
        self._resolver = resolver
        self._live = LiveRelease(self._shelf, resolver, key, max_age)
        self._named = Holdings(self._shelf, dir, prefix, resolver.target)
        self._report = resolver.start_report()
        # Once set it stays, so that all this call's files are of one release. Then the sizes and digests in it.
        self._release = ""
        self._contents: dict[str, tuple[int, str]] = {}
        self._executables: set[str] = set()
        self._has_written = False
        self._relist: Callable[[Collection[str]], None]

    @contextmanager
    def using(self, paths: list[str]) -> Iterator[Holdings]:
        """A reader writes its lease, then waits out the locks. A writer takes the lock, then reads the leases.

        So either the writer sees the reader and leaves the file alone, or the reader sees the change and starts again.
        """
        try:
            with self._shelf.leased([self._named.key(path) for path in paths]) as self._relist:
                with self._report:
                    while True:
                        place, releases = self._provide(paths)
                        keys = [place.key(path) for path in paths]
                        self._relist([*keys, *map(_reading, keys)])
                        for key in filter(self._shelf.is_locked, keys):
                            with self._shelf.locked([key]):
                                pass
                        if releases & place.releases_of_all(paths):
                            break
                        self._relist([self._named.key(path) for path in paths])
                for key in keys:
                    self._shelf.touch(key)
                yield place
        finally:
            if self._has_written or os.path.exists(f"{self._shelf.root}/{_OVERFULL}"):
                self._evict(self._named, dict.fromkeys(paths, 0))

    def _aside(self, release: str) -> Holdings:
        target = self._resolver.target
        folder = sha256_hex(f"{target}\n{release}")[:16]
        return Holdings(self._shelf, self._dir, f"{_ASIDE}/{folder}/{self._named.prefix}", target)

    def _provide(self, paths: list[str]) -> tuple[Holdings, set[str]]:
        """Where the files are, and the releases of which any one may be served."""
        if not self._release and (held := self._held_or_learn_release(paths)):
            return held
        try:
            # Absent files first: their plan tells the release, and no held file is locked while that is awaited.
            self._fill(self._named, [path for path in paths if not self._named.releases_of(path)])
            self._release = self._release or self._live.resolve(paths=[], purpose="list")["release"]
            self._fill(self._named, paths)
        except _BeingRead:
            aside = self._aside(self._release)
            self._relist([aside.key(path) for path in paths])
            self._fill(aside, paths)
            return aside, {self._release}
        for key in map(self._aside(self._release).key, paths):
            if self._shelf.record(key):
                self._shelf.try_to_evict(key)
        return self._named, {self._release}

    def _held_or_learn_release(self, paths: list[str]) -> tuple[Holdings, set[str]] | None:
        """The held files, if they may be served as they are. Otherwise it notes what it has learnt of the release."""
        for path in paths:
            self._named.revalidate(path)
        place, held = self._named, self._named.releases_of_all(paths)
        recent, answer = self._live.recent(), self._live.last_answer()
        if recent and recent in held:
            return place, {recent}
        if answer and not answer.release:
            # The service has refused this key, so only the service can admit it again.
            return None
        if answer and answer.release and answer.release not in held:
            aside = self._aside(answer.release)
            for path in paths:
                aside.revalidate(path)
            if aside.releases_of_all(paths):
                place, held = aside, {answer.release}
        if recent and recent in held:
            self._release = recent
            for path in paths:
                if (holding := place.holding(path)) and (stats := stats_at(place.location(path))):
                    self._contents[path] = (stats.st_size, holding["digest"])
                    if looks_executable(stats):
                        self._executables.add(path)
        elif held:
            if not (listing := self._live.check(paths, held)):
                return place, held
            for path in set(paths[:PAGE_FILES]) - {file["path"] for file in listing["files"]}:
                self._named.withdraw(path)
            self._learn(listing, paths[:PAGE_FILES])
        return None

    def _learn(self, plan: Plan, paths: list[str]) -> None:
        self._release = plan["release"]
        self._contents |= {file["path"]: (file["size"], file["digest"]) for file in plan["files"] if not is_pack(file)}
        self._executables |= {file["path"] for file in plan["files"] if file.get("kind") == "executable"}
        if unknown := [path for path in paths if path not in self._contents]:
            message = f"The release {plan['release']} has no file {quoted(unknown[0])}."
            raise WarmstartError("not_found", message, "A pack, and what is in it, comes only with a pull.")

    def _plan(self, paths: list[str]) -> Plan:
        plan = (
            self._resolver.resolve(paths=paths, release=self._release)
            if self._release
            else self._live.resolve(paths=paths)
        )
        for warning in plan.get("warnings", []):
            log_note(warning)
        self._learn(plan, paths)
        return plan

    def _fill(self, place: Holdings, paths: list[str]) -> None:
        for page in in_pages([path for path in paths if self._release not in place.releases_of(path)], LOCKS_AT_ONCE):
            while True:
                with suppress(LockLost), self._shelf.locked([place.key(path) for path in page]) as locks:
                    self._fill_locked(place, page, locks)
                    break

    def _fill_locked(self, place: Holdings, paths: list[str], locks: Locks) -> None:
        # Whoever had the locks may have fetched these very files.
        if not self._release and (recent := self._live.recent()) and recent in place.releases_of_all(paths):
            self._release = recent
        lacking = [path for path in paths if self._release not in place.releases_of(path)]
        plan = self._plan(lacking) if any(path not in self._contents for path in lacking) else None
        check_way_is_clear(self._dir, [place.prefix + path for path in lacking], set())
        lacking = [path for path in lacking if not self._adopt(place, path)]
        if not lacking:
            return
        if place is self._named:
            leased = self._shelf.leased_keys()
            if any(_reading(place.key(path)) in leased and stats_at(place.location(path)) for path in lacking):
                raise _BeingRead
        self._has_written = True
        self._evict(place, {path: self._contents[path][0] for path in lacking})
        partials = {path: self._partial(place, path) for path in lacking}
        if remote := {path: at for path, at in partials.items() if not self._copy_from_disk(place, path, at)}:
            self._download(place, remote, plan or self._plan(list(remote)), locks)
        locks.confirm()
        for path, partial in partials.items():
            if path in self._executables:
                os.chmod(partial, 0o755)
            place.install(path, *self._contents[path], self._release, partial)
            if partial != self._shelf.partial(place.key(path)):
                remove_staging_behind(os.path.dirname(partial))

    def _disk_of(self, place: Holdings, path: str) -> str:
        """The folder whose disk a file is on."""
        detour = Folders(self._dir).detour_to(place.prefix + path)
        return f"{self._dir}/{detour}" if detour else self._dir

    def _partial(self, place: Holdings, path: str) -> str:
        """Where a file is made whole, which has to be on the disk where it will stay."""
        usual, disk = self._shelf.partial(place.key(path)), self._disk_of(place, path)
        return usual if disk == self._dir else f"{staging_behind(disk, f'{usual}.')}/partial"

    def _adopt(self, place: Holdings, path: str) -> bool:
        is_in_place = place.adopt(path, *self._contents[path], self._release)
        return is_in_place and place.match_mode(path, path in self._executables)

    def _copy_from_disk(self, place: Holdings, path: str, partial: str) -> bool:
        """Makes the partial file with no download, if it is empty or the release's other folder has it."""
        size, digest = self._contents[path]
        if size == 0:
            Path(partial).write_bytes(b"")
            return True
        other = self._aside(self._release) if place is self._named else self._named
        if (held := other.holding(path)) and held["digest"] == digest:
            with suppress(FileNotFoundError), room_for([(self._disk_of(place, path), size)]):
                clone(other.location(path), partial)
                return os.path.getsize(partial) == size and digest_at(partial, size) == digest
        return False

    def _download(self, place: Holdings, partials: dict[str, str], plan: Plan, locks: Locks) -> None:
        self._report.begin(self._release)
        files = {file["path"]: file for file in plan["files"]}
        wanted = [wanted_at(partial, files[path]) for path, partial in partials.items()]
        with room_for((self._disk_of(place, each.file["path"]), bytes_lacking([each])) for each in wanted):
            Filler(Sources(self._resolver, self._release, log_note), self._report.sources).fill(wanted, locks.check)

    def _evict(self, place: Holdings, incoming: dict[str, int]) -> None:
        """Makes room for so many bytes at each path."""
        marker, folders = f"{self._shelf.root}/{_OVERFULL}", Folders(self._dir)
        Path(marker).write_bytes(b"")

        def disk_at(path: str) -> int:
            return os.stat(f"{self._dir}/{folders.detour_to(path)}").st_dev

        def is_on(disk: int, key: str) -> bool:
            record = self._shelf.record(key)
            return disk_at(record["path"] if record else "") == disk

        disks = {disk_at(place.prefix + path): self._disk_of(place, path) for path in incoming}
        size = sum(incoming.values())
        fits = [self._shelf.evict(size, folder, functools.partial(is_on, disk)) for disk, folder in disks.items()]
        if all(fits):
            remove(marker)

    def _discard(self, key: str) -> None:
        record = self._shelf.record(key)
        if not record or record["size"] == 0 or flaw_of(record["path"].removeprefix(f"{_ASIDE}/")):
            return
        if Folders(self._dir).lead_to(record["path"]):
            with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
                os.unlink(f"{self._dir}/{record['path']}")
