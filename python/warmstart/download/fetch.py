"""Makes files whole: resumes, reuses what the disk and a prefetch have, downloads the rest, and verifies."""

from collections.abc import Callable, Iterable, Sequence
from types import MappingProxyType
from typing import NamedTuple

from ..errors import WarmstartError, quoted
from ..local.files import has_content, remove
from ..plans import PlanFile, PlanService
from ..prefetching.join import take_prefetched
from ..report import PullReporter
from .deltas import Bases
from .download import Download
from .reuse import ChunkSource, index_chunks, reuse_chunks, take_by_delta
from .sinks import FileSink, missing_runs
from .sources import without_sources
from .spans import Item

# Writes to one file wait for each other in the kernel, so the connections are spread over a few.
_FILES_AT_ONCE = 4

# Told the bytes downloaded, and those to download in all.
OnProgress = Callable[[int, int], None]


class NotOnDisk(WarmstartError):
    """A plan that was saved has no sources, so what the disk lacks of it cannot be had."""


class PartialFile(Item):
    """A download into `location`, which goes on from what is there."""

    def __init__(self, location: str, file: PlanFile) -> None:
        super().__init__(file, missing_runs(location, file), FileSink(location))
        self.location = location

    @property
    def is_partly_from_disk(self) -> bool:
        return self.bytes_lacking < self.file["size"]

    def start_again(self) -> None:
        """After it has failed its digest."""
        # If some of it came from the disk, the source may be blameless.
        if not self.is_partly_from_disk:
            # A plain copy is blamed last, since it may be the only source.
            self.forged.add(next(filter(None, map(self.last_sources.get, ("piece", "compact", "plain")))))
        self.last_sources.clear()
        remove(self.location)
        self.file, self.runs = without_sources(self.file, self.forged), missing_runs(self.location, self.file)
        if not self.file["sources"]:
            message = f"{quoted(self.file['path'])} failed its SHA-256 from every source."
            raise WarmstartError("transfer_failed", message)


class Fetcher(NamedTuple):
    service: PlanService
    release: str
    reporter: PullReporter
    # Called often, and raises to stop.
    check: Callable[[], None]
    checks_digests: bool = False
    chunk_sources: Iterable[ChunkSource] = ()
    on_progress: OnProgress | None = None
    # The disk cache that the files are for, if they are.
    cache: str | None = None
    # Files that the caller will fetch afterwards, so that their fills learn of them now.
    later: Sequence[PlanFile] = ()
    bases: Bases = MappingProxyType({})

    def fetch(self, files: Sequence[PartialFile], needs_proof: bool = False) -> None:
        """With `needs_proof` another user may have written what the disk has, and made it fit the CRC32s."""
        if any("chunks" in each.file for each in files):
            index = index_chunks(self.chunk_sources)
            for each in files:
                reuse_chunks(each, index, needs_proof)
        take_prefetched(files, self.service, self.release, self.cache, self.check)
        by_delta = [item for each in files if (item := take_by_delta(each, each.location, self.bases, self.check))]
        while files:
            self._download([each for each in (*by_delta, *files) if each.runs])
            by_delta = []
            checked = [each for each in files if self.checks_digests or (needs_proof and each.is_partly_from_disk)]
            files = [each for each in checked if not has_content(each.location, each.file["size"], each.file["digest"])]
            for each in files:
                each.start_again()

    def _download(self, files: list[Item]) -> None:
        if lacking := next((each.file for each in files if not each.file["sources"]), None):
            raise NotOnDisk("not_found", f"This disk does not have {quoted(lacking['path'])}.")
        total, before = sum(each.bytes_lacking for each in files), sum(self.reporter.sources.values())

        def on_tick() -> None:
            self.check()
            if self.on_progress:
                self.on_progress(sum(self.reporter.sources.values()) - before, total)

        # Small files first: each costs a round trip, which is better spent while the large ones keep the link full.
        files.sort(key=lambda each: sum(map(len, each.runs)))
        download = Download(files, self.service, self.release, self.reporter, spread=_FILES_AT_ONCE, later=self.later)
        for each in files:
            for run in each.runs:
                download.offer(each, run)
        download.run(on_tick)
