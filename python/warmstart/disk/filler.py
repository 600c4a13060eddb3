from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from ..checksums import block_count, bytes_in, digest_at
from ..download.engine import Download
from ..download.failover import identity_of
from ..download.sources import Sources
from ..download.spans import Item
from ..errors import WarmstartError, quoted
from ..wire import PlanFile, Source
from .blocks import FileSink, borrow_blocks, index_donors, missing_runs
from .files import remove

# Writes to one file wait for each other in the kernel, so the connections are spread over a few.
_FILES_AT_ONCE = 4

# Told the bytes downloaded, and those to download in all.
OnProgress = Callable[[int, int], None]


class Wanted(NamedTuple):
    file: PlanFile
    location: str
    runs: list[range]


def wanted_at(location: str, file: PlanFile) -> Wanted:
    return Wanted(file, location, missing_runs(location, file))


def bytes_lacking(wanted: Iterable[Wanted]) -> int:
    return sum(bytes_in(file["size"], run) for file, _, runs in wanted for run in runs)


class Filler:
    """Makes files whole: from the chunks that the disk has, and then from the stores."""

    def __init__(
        self,
        sources: Sources,
        fetched: dict[str, int],
        *,
        checks_digests: bool = False,
        donors: Sequence[tuple[str, str]] = (),
        check: Callable[[], None] = lambda: None,
        on_progress: OnProgress | None = None,
    ) -> None:
        """`fetched` counts bytes by the kind of their source. `check` is called often, and raises to stop."""
        self.checks_digests = checks_digests
        self._sources = sources
        self._fetched = fetched
        self._donors = donors
        self._check = check
        self._on_progress = on_progress
        self._last_source: dict[str, str] = {}

    def fill(
        self,
        wanted: Sequence[Wanted],
        check: Callable[[], None] = lambda: None,
        donors: Iterable[tuple[str, str]] = (),
        needs_proof: bool = False,
    ) -> None:
        if any("chunks" in each.file for each in wanted):
            index = index_donors(chain(self._donors, donors))
            wanted = [Wanted(file, at, borrow_blocks(at, file, runs, index, needs_proof)) for file, at, runs in wanted]
        while wanted:
            self._download(wanted, check)
            if not self.checks_digests:
                return
            wrong = [each for each in wanted if digest_at(each.location, each.file["size"]) != each.file["digest"]]
            wanted = [self._start_again(each) for each in wrong]

    def _start_again(self, wanted: Wanted) -> Wanted:
        remove(wanted.location)
        # If some of it came from the disk, the source may be blameless.
        if bytes_lacking([wanted]) == wanted.file["size"]:
            self._sources.forged.add(self._last_source[wanted.file["digest"]])
        file = self._sources.without_forged(wanted.file)
        if not file["sources"]:
            raise WarmstartError("transfer_failed", f"{quoted(file['path'])} failed its SHA-256 from every source.")
        return Wanted(file, wanted.location, [range(block_count(file["size"]))])

    def _download(self, wanted: Sequence[Wanted], check: Callable[[], None]) -> None:
        items = [Item(file, runs, FileSink(location)) for file, location, runs in wanted if runs]
        if lacking := next((item.file for item in items if not item.file["sources"]), None):
            raise NotOnDisk("not_found", f"This disk does not have {quoted(lacking['path'])}.")
        total, before = bytes_lacking(wanted), sum(self._fetched.values())

        def on_block(length: int, source: Source, item: Item) -> None:
            self._fetched[source["kind"]] = self._fetched.get(source["kind"], 0) + length
            self._last_source[item.file["digest"]] = identity_of(source)

        def on_tick() -> None:
            self._check()
            check()
            if self._on_progress:
                self._on_progress(sum(self._fetched.values()) - before, total)

        # Small files first: each costs a round trip, which is better spent while the large ones keep the link full.
        items.sort(key=lambda item: item.blocks_left)
        download = Download(items, self._sources, spread=_FILES_AT_ONCE, on_block=on_block)
        for item in items:
            for run in item.runs:
                download.offer(item, run)
        download.run(on_tick)


class NotOnDisk(WarmstartError):
    """A plan that was saved has no sources, so what the disk lacks of it cannot be had."""
