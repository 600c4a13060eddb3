"""A spool and the claims on it, the releases that they are of, and the one report of a cold start."""

import json
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache, partial
from itertools import count
from posixpath import dirname
from typing import Protocol, TypedDict, cast

from ..compact.planes import load_numpy
from ..errors import Note
from ..globs import as_list, is_selected
from ..local.process import start_thread
from ..memory.system import free_memory
from ..plans import Origin, Plan, PlanFile
from ..quantities import parse_size
from ..report import PullReporter
from ..settings import first_given
from .choice import Folders, is_small, is_weights
from .disk_spool import DiskSpool
from .listings import Listings
from .memory_spool import MemorySpool
from .spool import Access, ClaimLost, Want, whole

# The rest of the free memory is left to the imports, and to the model if that stays on the host.
_MEMORY_SHARE = 0.5
# What nobody has come for in this time is given back. The slowest engines take a few minutes to start.
_IDLE_S = 600.0
# What a load has skipped waits this long after the last reader, for another rank or a call that takes the other half.
_SKIPPED_S = 5.0
# A prefetch that has not learnt its files by then is not waited for.
_CHOOSING_S = 5.0


class Choice(TypedDict):
    include: str | list[str] | None
    exclude: str | list[str] | None
    variant: str | None
    subfolder: str | None


class _Spool(Protocol):
    """A claim is opaque here. Each spool takes back only its own."""

    def claim(self, access: Access, wants: Sequence[Want], window: int, *, is_guess: bool = False) -> object: ...
    def release(self, claim: object, digests: Sequence[str] | None = None) -> None: ...
    def reading(self, claim: object, digest: str, start: int, end: int) -> AbstractContextManager[tuple[int, int]]: ...


class Prefetcher:
    """Its public methods take and give what JSON can carry, since callers in other processes use them too."""

    def __init__(self, note: Note) -> None:
        root, cap = first_given(None, "WARMSTART_CACHE"), first_given(None, "WARMSTART_CACHE_SIZE")
        self._cache = root and os.path.abspath(root)
        spool = DiskSpool(self._cache, parse_size(cap) if cap else None) if self._cache else MemorySpool()
        self._spool = cast(_Spool, spool)
        self._note = cache(note)
        self._listings = Listings(self._cache, self._note)
        self._warnings: set[str] = set()
        self._numbers = count()
        self._claims: dict[int, object] = {}
        # The prefetch's own claims, and by digest their files, each with its release.
        self._guesses: list[object] = []
        self._guessed: dict[str, tuple[str, PlanFile]] = {}
        self._skipped: set[str] = set()
        self._choosing: list[tuple[threading.Thread, float]] = []
        # By what they want, the claims that keep it for the ranks which have not come yet.
        self._places: dict[str, list[object]] = {}
        # By release: its report, and until that is sent, the sizes of the files that have been claimed.
        self._reporters: dict[str, PullReporter] = {}
        self._unreported: dict[str, dict[str, int]] = {}
        self._used_at = time.monotonic()
        self._guard = threading.RLock()

    def begin(self, origin: Origin, choice: Choice, max_memory: int | str | None) -> None:
        """Starts a prefetch. Its errors are dropped, since the call that needs the files will meet them itself."""

        def run() -> None:
            with suppress(Exception):
                self._prefetch(origin, choice, max_memory)

        self._choosing.append((start_thread("choose", run), time.monotonic() + _CHOOSING_S))

    def listing(self, origin: Origin, bindings: dict[str, str]) -> tuple[Plan, dict[str, str]]:
        """Also gives the bindings, to which it may have added."""
        self._listings.bindings.update(bindings)
        return self._listings.get(origin), dict(self._listings.bindings)

    def prefetched(self, cache: str | None) -> list[str]:
        """The digests that a caller should read from here. One that fills the same cache meets them there."""
        for thread, deadline in self._choosing:
            thread.join(max(0, deadline - time.monotonic()))
        is_same = cache and self._cache and os.path.realpath(cache) == os.path.realpath(self._cache)
        return [] if is_same else list(self._guessed)

    def drop(self, digests: Sequence[str]) -> None:
        """Ends the prefetch of files that have been loaded, or passed over."""
        self.prefetched(None)
        with self._guard:
            for digest in digests:
                self._guessed.pop(digest, None)
                self._skipped.discard(digest)
            for guess in self._guesses:
                self._spool.release(guess, digests)

    def pass_over(self, release: str, loaded: dict[str, str]) -> None:
        """Takes the paths, by digest, of a load that has ended. The weights left in their folders will soon be dropped.

        An adapter is not, since it is loaded after its model. Nor is what goes to a cache, which takes no memory.
        """
        with self._guard:
            guessed = {} if self._cache else self._guessed
            places = {digest: (of, dirname(file["path"])) for digest, (of, file) in guessed.items()}
            folders = {places.get(digest, (release, dirname(path))) for digest, path in loaded.items()}
            for digest, (_, file) in guessed.items():
                if places[digest] in folders and is_weights(file) and "adapter_model" not in file["path"]:
                    self._skipped.add(digest)
            self._used_at = time.monotonic()

    @contextmanager
    def claiming(self, origin: Origin, wants: Sequence[Want], window: int, readers: int) -> Iterator[int]:
        """Downloads up to `window` bytes ahead of a reader. `readers` is how many make this same claim."""
        access, window = self._access(origin, wants), max(1, min(window, int(_MEMORY_SHARE * free_memory())))
        with self._guard:
            claim = self._claims[number := next(self._numbers)] = self._spool.claim(access, wants, window)
            if readers > 1:
                name = json.dumps([(file["digest"], ranges) for file, ranges in wants])
                if self._places.get(name):
                    self._spool.release(self._places[name].pop())
                else:
                    self._places[name] = [self._spool.claim(access, wants, 0) for _ in range(readers - 1)]
        try:
            yield number
        finally:
            del self._claims[number]
            self._spool.release(claim)

    def reading(self, claim: int, digest: str, start: int, end: int) -> AbstractContextManager[tuple[int, int]]:
        """Waits for a checked range of a claimed file. It is at the descriptor and offset given, inside the `with`."""
        self._used_at = time.monotonic()
        if claim not in self._claims:
            raise ClaimLost
        return self._spool.reading(self._claims[claim], digest, start, end)

    def note_loaded(self, origin: Origin, has_loaded_weights: bool) -> None:
        """Keeps the release for an offline start, and passes on what the service has warned of."""
        for warning in sorted(self._warnings):
            self._note(warning)
        self._listings.save(origin, has_loaded_weights)

    def report(self, release: str, sources: dict[str, int], bytes_on_wire: int, has_failed: bool) -> bool:
        """Reports a cold start once, with what the caller has fetched itself. False leaves that to the caller."""
        with self._guard:
            reporter, sizes = self._reporters.get(release), self._unreported.pop(release, None)
        if not reporter or sizes is None:
            return bool(reporter) and not bytes_on_wire
        if self._cache:
            reporter.sources["disk"] = max(0, sum(sizes.values()) - sum(reporter.sources.values()))
        for kind in sources.keys() - {"disk"}:
            reporter.sources[kind] = reporter.sources.get(kind, 0) + sources[kind]
        reporter.bytes_on_wire += bytes_on_wire
        reporter.begin(release)
        reporter.__exit__(Exception if has_failed else None)
        return True

    def expire(self) -> None:
        if self._skipped and not self._claims and time.monotonic() - self._used_at > _SKIPPED_S:
            self.drop(list(self._skipped))
        with self._guard:
            if not self._claims and time.monotonic() - self._used_at > _IDLE_S:
                for claim in [*self._guesses, *(place for places in self._places.values() for place in places)]:
                    self._spool.release(claim)
                for release in self._unreported:
                    self._reporters.pop(release).__exit__(KeyboardInterrupt)
                self._guesses, self._guessed, self._places, self._unreported = [], {}, {}, {}

    def _access(self, origin: Origin, wants: Sequence[Want]) -> Access:
        service, release = self._listings.service_of(origin), origin["release"] or ""
        with self._guard:
            self._used_at = time.monotonic()
            if release not in self._reporters:
                self._reporters[release], self._unreported[release] = PullReporter(service, self._note), {}
            if release in self._unreported:
                self._unreported[release].update((file["digest"], file["size"]) for file, _ in wants)
                # That keeps a connection open, which a process that loads only a tokenizer has no use for.
                if not all(is_small(file) for file, _ in wants):
                    self._reporters[release].begin(release)
            return Access(service, release, self._reporters[release], self._warnings)

    def _prefetch(self, origin: Origin, choice: Choice, max_memory: int | str | None) -> None:
        plan = self._listings.get(origin)
        origin = {**origin, "release": plan["release"]}
        include, exclude = as_list(choice["include"]), as_list(choice["exclude"])
        if include or exclude:
            files = [file for file in plan["files"] if is_selected(file["path"], include, exclude)]
        else:
            files = Folders(plan, partial(self._read_json, origin)).likely_files(choice["subfolder"], choice["variant"])
        most = parse_size(max_memory) if max_memory else int(_MEMORY_SHARE * free_memory())
        self._guess(origin, sorted(files, key=lambda file: not is_small(file)), most)
        # While the first blocks are on their way. It decodes them with less time and memory.
        load_numpy()

    def _guess(self, origin: Origin, files: Sequence[PlanFile], most: int) -> None:
        with self._guard:
            wants = whole(
                list({file["digest"]: file for file in files if file["digest"] not in self._guessed}.values())
            )
            # All prefetches share the bound.
            window = max(0, most - sum(file["size"] for _, file in self._guessed.values()))
            self._guesses.append(self._spool.claim(self._access(origin, wants), wants, window, is_guess=True))
            self._guessed.update((file["digest"], (origin["release"] or "", file)) for file, _ in wants)

    def _read_json(self, origin: Origin, file: PlanFile) -> object:
        if not file["size"] or not is_small(file):
            return None
        self._guess(origin, [file], 0)
        with (
            self.claiming(origin, whole([file]), file["size"], 1) as claim,
            self.reading(claim, file["digest"], 0, file["size"]) as (descriptor, offset),
            suppress(ValueError),
        ):
            return json.loads(os.pread(descriptor, file["size"], offset))
        return None
