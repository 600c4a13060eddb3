"""Keeps whole files in the disk cache, whose locks see to it that a host fetches each once."""

import os
import tempfile
import threading
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain

from ..disk_cache.cache import DiskCache, has_blobs
from ..download.fetch import Fetcher, NotOnDisk
from ..local.process import start_thread
from ..plans import Plan, PlanFile
from .choice import is_small
from .spool import Access, ClaimLost, Want


class DiskClaim:
    def __init__(self, access: Access, wants: Sequence[Want]) -> None:
        self.access = access
        self.files = {file["digest"]: file for file, _ in wants}
        self.wanted = set(self.files)


class _Entry:
    """A file that is being fetched or checked for one claim, and then serves all of them."""

    def __init__(self, owner: DiskClaim) -> None:
        self.owner = owner
        self.cache: Future[DiskCache] = Future()
        self.descriptor: int | None = None
        self.opening = threading.Lock()


class DiskSpool:
    def __init__(self, root: str, cap: int | None) -> None:
        self._root = root
        self._cap = cap
        self._claims: list[DiskClaim] = []
        self._entries: dict[str, _Entry] = {}
        self._changed = threading.Condition()

    def claim(self, access: Access, wants: Sequence[Want], window: int, *, is_guess: bool = False) -> DiskClaim:
        claim = DiskClaim(access, wants)
        with self._changed:
            self._claims.append(claim)
            self._start(claim)
        return claim

    def release(self, claim: DiskClaim, digests: Collection[str] | None = None) -> None:
        with self._changed:
            claim.wanted.difference_update(claim.files if digests is None else digests)
            if digests is None and claim in self._claims:
                self._claims.remove(claim)
            self._changed.notify_all()

    @contextmanager
    def reading(self, claim: DiskClaim, digest: str, start: int, end: int) -> Iterator[tuple[int, int]]:
        while True:
            with self._changed:
                if digest not in claim.wanted:
                    raise ClaimLost
                self._start(claim)
                entry = self._entries[digest]
            # After another claim's failure this one tries with its own key and release.
            if not (failure := entry.cache.exception()) or (
                entry.owner is claim and not isinstance(failure, ClaimLost)
            ):
                break
        with entry.opening:
            if entry.descriptor is None:
                entry.descriptor = _open(entry.cache.result(), claim.files[digest])
            descriptor = os.dup(entry.descriptor)
        try:
            yield descriptor, start
        finally:
            os.close(descriptor)

    def _start(self, claim: DiskClaim) -> None:
        def is_lacking(digest: str) -> bool:
            entry = self._entries.get(digest)
            failure = entry.cache.exception() if entry and entry.cache.done() else None
            return not entry or isinstance(failure, ClaimLost) or bool(failure and entry.owner is not claim)

        entries = {digest: _Entry(claim) for digest in claim.files if digest in claim.wanted and is_lacking(digest)}
        if entries:
            start_thread("spool", partial(self._hold, claim, entries))
            self._entries.update(entries)

    def _is_wanted(self, digests: Collection[str]) -> bool:
        with self._changed:
            return any(not claim.wanted.isdisjoint(digests) for claim in self._claims)

    def _hold(self, claim: DiskClaim, entries: dict[str, _Entry]) -> None:
        """Fills the cache, and keeps the files from being evicted for as long as anyone wants them."""
        files = [claim.files[digest] for digest in entries]
        plan = Plan(release=claim.access.release, models=[], files=files)
        with suppress(OSError), ExitStack() as lease:
            try:
                # Waiting for another's download is how calls share one, and nothing to speak of.
                cache = DiskCache(self._root, self._cap, lambda _: None)
                lease.enter_context(cache.using(plan, is_linked=False))
                # One file of weights at a time, so that a loader can begin with the first.
                groups = [list(filter(is_small, files)), *([file] for file in files if not is_small(file))]
                signed: dict[str, PlanFile] = {}
                for at, group in enumerate(groups, 1):
                    try:
                        self._fill(cache, claim.access, group, list(chain(*groups[at:])), signed)
                    except ClaimLost as lost:
                        for file in group:
                            entries[file["digest"]].cache.set_exception(lost)
                    else:
                        for file in group:
                            entries[file["digest"]].cache.set_result(cache)
            except BaseException as error:
                for entry in entries.values():
                    if not entry.cache.done():
                        entry.cache.set_exception(error)
            self._forget_when_unwanted(entries)

    def _forget_when_unwanted(self, entries: dict[str, _Entry]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._is_wanted(entries))
            for digest, entry in entries.items():
                if self._entries.get(digest) is entry:
                    del self._entries[digest]
        for entry in entries.values():
            with entry.opening:
                descriptor, entry.descriptor = entry.descriptor, None
            if descriptor is not None:
                os.close(descriptor)

    def _fill(
        self,
        cache: DiskCache,
        access: Access,
        files: list[PlanFile],
        later: list[PlanFile],
        signed: dict[str, PlanFile],
    ) -> None:
        """The `later` files are signed with the first, into `signed`, so that a cold region starts on them all."""

        def is_cached(file: PlanFile) -> bool:
            return os.path.exists(cache.blob(file["digest"]))

        def check() -> None:
            if not self._is_wanted([file["digest"] for file in files]):
                raise ClaimLost

        check()
        fetcher = Fetcher(access.service, access.release, access.reporter, check)
        # With no request, so that it works while the service is away.
        if all(map(is_cached, files)):
            with suppress(NotOnDisk):
                return cache.fill([{**file, "sources": []} for file in files], fetcher)
        later = [file for file in later if self._is_wanted([file["digest"]]) and not is_cached(file)]
        for file in files:
            # Its replica may be ready by now.
            if file["digest"] in signed and signed[file["digest"]].get("filling"):
                del signed[file["digest"]]
        unsigned = [file for file in (*files, *later) if file["digest"] not in signed]
        fresh = access.sign(unsigned, chunks=True, has_bases=has_blobs(cache.root))
        signed.update((file["digest"], file) for file in fresh)
        fetcher = fetcher._replace(later=[signed[file["digest"]] for file in later])
        cache.fill([signed.pop(file["digest"]) for file in files], fetcher)


def _open(cache: DiskCache, file: PlanFile) -> int:
    with tempfile.TemporaryDirectory(prefix="warmstart-") as folder:
        cache.take(file, f"{folder}/blob", is_linked=True)
        return os.open(f"{folder}/blob", os.O_RDONLY)
