"""The call `fetch`: serves the files that a library holds, and downloads the others."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from ..api import Api
from ..checksums import sha256_hex
from ..disk_cache.index import CacheIndex
from ..download.deltas import bases_of
from ..download.fetch import Fetcher, PartialFile
from ..errors import WarmstartError, log_note, quoted
from ..folder.folders import Folders, check_no_obstacles
from ..folder.staging import remove_staging_behind, staging_behind
from ..folder.state import kind_of, located_files, read_state
from ..globs import as_list
from ..local.files import clone, has_content, looks_executable, remove, room_for, stats_at, writing_to
from ..local.lock import Locks
from ..paths import STATE_FOLDER, check_path, flaw_of
from ..plans import PAGE_FILES, Plan, PlanService
from ..quantities import parse_duration, parse_size
from ..report import PullReporter
from .files import Content, LibraryFiles
from .live import MAX_AGE_S, LiveRelease

LIBRARY_ROOT = f"{STATE_FOLDER}/library"
# While this file is there, files in use are keeping the library over its cap, so whoever is done with one evicts.
_OVERFULL = "overfull"
# A release has a folder here while callers are still reading another's files under the real names.
_ASIDE = f"{LIBRARY_ROOT}/aside"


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
        library = _Library(os.fspath(dir), prefix, cap, age, PlanService(api, endpoint, model, region))
        with library.using(list(dict.fromkeys(names))) as place:
            api.pool.close()
            yield [Path(dir, place.prefix + name) for name in names]


def _reading(key: str) -> str:
    """In a lease, a key keeps a file from being evicted. This keeps it from being replaced while it is read."""
    return f"reading {key}"


class _Library:
    def __init__(self, dir: str, prefix: str, cap: int | None, max_age: float, service: PlanService) -> None:
        with writing_to(dir):
            self._index = CacheIndex(f"{dir}/{LIBRARY_ROOT}", cap, self._discard)
        self._dir = dir
        self._service = service
        self._live = LiveRelease(self._index, service, max_age)
        self._named = LibraryFiles(self._index, dir, prefix, service.target)
        self._reporter = PullReporter(service)
        # Once set it stays, so that all this call's files are of one release.
        self._release = ""
        self._contents: dict[str, Content] = {}
        self._has_written = False
        self._set_lease: Callable[[Collection[str]], None]

    @contextmanager
    def using(self, paths: list[str]) -> Iterator[LibraryFiles]:
        """A reader writes its lease, then waits out the locks. A writer takes the lock, then reads the leases.

        So either the writer sees the reader and leaves the file alone, or the reader sees the change and starts again.
        """
        try:
            with self._index.leased([self._named.key(path) for path in paths]) as self._set_lease:
                with self._reporter:
                    while True:
                        place, releases = self._provide(paths)
                        keys = [place.key(path) for path in paths]
                        self._set_lease([*keys, *map(_reading, keys)])
                        for key in keys:
                            self._index.wait_out_lock(key)
                        if releases & place.releases_of_all(paths):
                            break
                        self._set_lease([self._named.key(path) for path in paths])
                for key in keys:
                    self._index.touch(key)
                yield place
        finally:
            if self._has_written or os.path.exists(f"{self._index.root}/{_OVERFULL}"):
                self._evict(self._named, dict.fromkeys(paths, 0))

    def _aside(self, release: str) -> LibraryFiles:
        target = self._service.target
        folder = sha256_hex(f"{target}\n{release}")[:16]
        return LibraryFiles(self._index, self._dir, f"{_ASIDE}/{folder}/{self._named.prefix}", target)

    def _provide(self, paths: list[str]) -> tuple[LibraryFiles, set[str]]:
        """Where the files are, and the releases of which any one may be served."""
        if not self._release and (held := self._serve_without_download(paths)):
            return held
        try:
            # Absent files first: their plan tells the release, and no held file is locked while that is awaited.
            self._fill(self._named, [path for path in paths if not self._named.releases_of(path)])
            self._release = self._release or self._live.resolve(paths=[], purpose="list")["release"]
            self._fill(self._named, paths)
        except _BeingRead:
            aside = self._aside(self._release)
            self._set_lease([aside.key(path) for path in paths])
            self._fill(aside, paths)
            return aside, {self._release}
        for key in map(self._aside(self._release).key, paths):
            if self._index.entry(key):
                self._index.try_to_evict(key)
        return self._named, {self._release}

    def _serve_without_download(self, paths: list[str]) -> tuple[LibraryFiles, set[str]] | None:
        """The held files, if they may be served as they are. Otherwise it notes what it has learnt of the release."""
        place, held = self._named, self._named.revalidate(paths)
        recent, answer = self._live.recent(), self._live.last_answer()
        if recent and recent in held:
            return place, {recent}
        if answer and not answer.release:
            # The service has refused this key, so only the service can admit it again.
            return None
        if answer and answer.release and answer.release not in held and self._aside(answer.release).revalidate(paths):
            place, held = self._aside(answer.release), {answer.release}
        if recent and recent in held:
            # They are in the release's own folder, from where they can be copied to their names with no request.
            self._release = recent
            for path in paths:
                if (entry := place.entry(path)) and (stats := stats_at(place.location(path))):
                    self._contents[path] = Content(stats.st_size, entry["digest"], looks_executable(stats))
        elif held:
            if not (listing := self._live.check(paths, held)):
                return place, held
            for path in set(paths[:PAGE_FILES]) - {file["path"] for file in listing["files"]}:
                self._named.withdraw(path)
            self._note_contents(listing, paths[:PAGE_FILES])
        return None

    def _note_contents(self, plan: Plan, paths: list[str]) -> None:
        self._release = plan["release"]
        for file in plan["files"]:
            if kind_of(file) != "pack":
                self._contents[file["path"]] = Content(file["size"], file["digest"], kind_of(file) == "executable")
        if unknown := [path for path in paths if path not in self._contents]:
            message = f"The release {plan['release']} has no file {quoted(unknown[0])}."
            raise WarmstartError("not_found", message, "A pack, and what is in it, comes only with a pull.")

    def _plan(self, paths: list[str]) -> Plan:
        has_bases = bool(self._index.listed() or read_state(self._dir))
        resolve = (self._service if self._release else self._live).resolve
        plan = resolve(paths=paths, release=self._release or None, has_bases=has_bases)
        for warning in plan.get("warnings", []):
            log_note(warning)
        self._note_contents(plan, paths)
        return plan

    def _fill(self, place: LibraryFiles, paths: list[str]) -> None:
        lacking = [path for path in paths if self._release not in place.releases_of(path)]
        self._index.in_locked_pages(lacking, place.key, partial(self._fill_locked, place))

    def _fill_locked(self, place: LibraryFiles, paths: list[str], locks: Locks) -> None:
        # Whoever had the locks may have fetched these very files.
        if not self._release and (recent := self._live.recent()) and recent in place.releases_of_all(paths):
            self._release = recent
        lacking = [path for path in paths if self._release not in place.releases_of(path)]
        plan = self._plan(lacking) if any(path not in self._contents for path in lacking) else None
        check_no_obstacles(self._dir, [place.prefix + path for path in lacking], set())
        lacking = [path for path in lacking if not place.adopt(path, self._contents[path], self._release)]
        if not lacking:
            return
        if place is self._named:
            leased = self._index.leased_keys()
            if any(_reading(place.key(path)) in leased and stats_at(place.location(path)) for path in lacking):
                raise _BeingRead
        self._has_written = True
        self._evict(place, {path: self._contents[path].size for path in lacking})
        partials = {path: self._partial(place, path) for path in lacking}
        if remote := {path: at for path, at in partials.items() if not self._copy_from_disk(place, path, at)}:
            self._download(place, remote, plan or self._plan(list(remote)), locks)
        locks.confirm()
        for path, location in partials.items():
            place.install(path, self._contents[path], self._release, location)
            if location != self._index.partial(place.key(path)):
                remove_staging_behind(os.path.dirname(location))

    def _disk_of(self, place: LibraryFiles, path: str) -> str:
        """The folder whose disk a file is on."""
        junction = Folders(self._dir).junction_of(place.prefix + path)
        return f"{self._dir}/{junction}" if junction else self._dir

    def _partial(self, place: LibraryFiles, path: str) -> str:
        """Where a file is made whole, which has to be on the disk where it will stay."""
        usual, disk = self._index.partial(place.key(path)), self._disk_of(place, path)
        return usual if disk == self._dir else f"{staging_behind(disk, f'{usual}.')}/partial"

    def _copy_from_disk(self, place: LibraryFiles, path: str, location: str) -> bool:
        """Makes the partial file with no download, if it is empty or the release's other folder has it."""
        size, digest, _ = self._contents[path]
        if size == 0:
            Path(location).write_bytes(b"")
            return True
        other = self._aside(self._release) if place is self._named else self._named
        if (entry := other.entry(path)) and entry["digest"] == digest:
            with suppress(FileNotFoundError), room_for([(self._disk_of(place, path), size)]):
                clone(other.location(path), location)
                return has_content(location, size, digest)
        return False

    def _download(self, place: LibraryFiles, partials: dict[str, str], plan: Plan, locks: Locks) -> None:
        self._reporter.begin(self._release)
        files = {file["path"]: file for file in plan["files"]}
        wanted = [PartialFile(location, files[path]) for path, location in partials.items()]
        bases = self._locate(bases_of(each.file for each in wanted))
        room = room_for((self._disk_of(place, each.file["path"]), each.bytes_lacking) for each in wanted)
        keys = [sha256_hex(location.removeprefix(f"{self._dir}/")) for location in bases.values()]
        with room, self._index.leased(keys) if keys else nullcontext():
            Fetcher(self._service, self._release, self._reporter, locks.check, bases=bases).fetch(wanted)
        # What a prefetch has fetched is part of the cold start, which is reported when the model is loaded.
        if not self._reporter.bytes_on_wire:
            self._reporter.begin(None)

    def _locate(self, digests: Collection[str]) -> dict[str, str]:
        """Where a pull or a fetch has put each of these contents, under any name."""
        if not digests:
            return {}
        found = [(pulled["digest"], location) for location, pulled in located_files(self._dir, read_state(self._dir))]
        for entry in filter(None, map(self._index.entry, self._index.listed())):
            found.append((str(entry.get("digest")), f"{self._dir}/{entry['path']}"))
        return {digest: location for digest, location in found if digest in digests and os.path.isfile(location)}

    def _evict(self, place: LibraryFiles, incoming: dict[str, int]) -> None:
        """Makes room for so many bytes at each path."""
        marker, folders = f"{self._index.root}/{_OVERFULL}", Folders(self._dir)
        Path(marker).write_bytes(b"")

        def disk_at(path: str) -> int:
            return os.stat(f"{self._dir}/{folders.junction_of(path)}").st_dev

        def is_on(disk: int, key: str) -> bool:
            entry = self._index.entry(key)
            return disk_at(entry["path"] if entry else "") == disk

        disks = {disk_at(place.prefix + path): self._disk_of(place, path) for path in incoming}
        size = sum(incoming.values())
        fits = [self._index.trim(size, folder, partial(is_on, disk)) for disk, folder in disks.items()]
        if all(fits):
            remove(marker)

    def _discard(self, key: str) -> None:
        entry = self._index.entry(key)
        if not entry or entry["size"] == 0 or flaw_of(entry["path"].removeprefix(f"{_ASIDE}/")):
            return
        if Folders(self._dir).can_enter(entry["path"]):
            with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
                os.unlink(f"{self._dir}/{entry['path']}")
