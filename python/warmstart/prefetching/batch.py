"""One download into the memory spool."""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence

from ..checksums import as_runs
from ..download.download import Download
from ..download.spans import Item
from ..plans import PlanFile
from .spool import Access

# A file's digest, and a block's number in it.
Block = tuple[str, int]
Keep = Callable[[Block, memoryview], None]


class _Sink:
    def __init__(self, digest: str, keep: Keep) -> None:
        self._digest = digest
        self._keep = keep

    def places(self, block: int, scratch: memoryview) -> Sequence[memoryview]:
        return (scratch,)

    def keep(self, block: int, scratch: memoryview) -> None:
        self._keep((self._digest, block), scratch)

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
        self._offered: dict[Block, None] = {}
        self._items: dict[str, Item] = {}
        self._download: Download | None = None
        self._is_stopped = False
        self._guard = threading.Lock()

    def offer(self, block: Block) -> None:
        with self._guard:
            if block not in self._offered:
                self._offered[block] = None
                self._pass_on(block)

    def stop(self) -> None:
        with self._guard:
            self._is_stopped = True
            if self._download:
                self._download.stop()

    def run(self, access: Access, files: Mapping[str, PlanFile], keep: Keep) -> None:
        for file in access.sign([files[digest] for digest in self._numbers]):
            digest = file["digest"]
            self._items[digest] = Item(file, as_runs(sorted(self._numbers[digest])), _Sink(digest, keep))
        download = Download(list(self._items.values()), access.service, access.release, access.reporter, spread=1)
        with self._guard:
            if self._is_stopped:
                return
            self._download = download
            for block in self._offered:
                self._pass_on(block)
        download.run()

    def _pass_on(self, block: Block) -> None:
        if self._download:
            digest, number = block
            self._download.offer(self._items[digest], range(number, number + 1))
