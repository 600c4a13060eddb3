"""One download into the memory spool."""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from ..checksums import as_runs
from ..download.download import Download
from ..download.spans import Item
from ..memory.system import trim_heap
from ..plans import PlanFile
from .spool import Access

# A file's digest, and a block's number in it.
Block = tuple[str, int]


class Landing(NamedTuple):
    """Where a block of some length is read to, and who is told when it has passed its check."""

    place: Callable[[Block, int], memoryview]
    keep: Callable[[Block], None]


class _Sink:
    def __init__(self, digest: str, landing: Landing) -> None:
        self._digest = digest
        self._landing = landing

    def places(self, block: int, scratch: memoryview) -> Sequence[memoryview]:
        return (self._landing.place((self._digest, block), len(scratch)),)

    def keep(self, block: int, scratch: memoryview) -> None:
        self._landing.keep((self._digest, block))

    def close(self) -> None:
        pass


class Batch:
    """Reads each of its blocks once that is offered. It takes offers, and a stop, while it still waits for its URLs."""

    def __init__(self, blocks: Collection[Block]) -> None:
        # Those that have not arrived. The spool counts them off.
        self.blocks = set(blocks)
        self._numbers: dict[str, list[int]] = {}
        for digest, number in blocks:
            self._numbers.setdefault(digest, []).append(number)
        self.offered: dict[Block, None] = {}
        self._items: dict[str, Item] = {}
        self._download: Download | None = None
        self._is_stopped = False
        self._guard = threading.Lock()

    def offer(self, block: Block) -> None:
        with self._guard:
            if block not in self.offered:
                self.offered[block] = None
                self._pass_on(block)

    def stop(self) -> None:
        with self._guard:
            self._is_stopped = True
            if self._download:
                self._download.stop()

    def run(self, access: Access, files: Mapping[str, PlanFile], landing: Landing) -> None:
        for file in access.sign([files[digest] for digest in self._numbers]):
            digest = file["digest"]
            self._items[digest] = Item(file, as_runs(sorted(self._numbers[digest])), _Sink(digest, landing))
        download = Download(list(self._items.values()), access.service, access.release, access.reporter, spread=1)
        with self._guard:
            if self._is_stopped:
                return
            self._download = download
            for block in self.offered:
                self._pass_on(block)
        download.run()
        trim_heap()

    def _pass_on(self, block: Block) -> None:
        if self._download:
            digest, number = block
            self._download.offer(self._items[digest], range(number, number + 1))
