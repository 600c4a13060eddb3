"""Keeps checked blocks in shared memory, from their download until every reader that has claimed them has read them.

A reader copies what it reads, and a freed block reads as zeros. So it maps nothing, and a read pins its blocks.
"""

import threading
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from ..checksums import BLOCK_BYTES, block_count, block_length
from ..local.process import start_thread
from ..memory.system import MemoryFile
from .batch import Batch, Block, Landing
from .choice import is_small
from .spool import Access, ClaimLost, Want

# How long a reader waits for another that is a whole window behind, before that one is left to download for itself.
_PATIENCE_S = 30.0


def _pieces(digest: str, start: int, end: int) -> Iterator[tuple[Block, int]]:
    """The blocks of a range, each with how many of its bytes are in the range."""
    for number in range(start // BLOCK_BYTES, block_count(end)):
        yield (digest, number), min(end, (number + 1) * BLOCK_BYTES) - max(start, number * BLOCK_BYTES)


class Claim:
    """What one reader has yet to read. At most `window` bytes of it are downloaded before they are asked for."""

    def __init__(self, access: Access, wants: Sequence[Want], window: int, is_guess: bool) -> None:
        self.access = access
        self.window = self.room = window
        # A prefetch's own claim stands for whoever reads first.
        self.is_guess = is_guess
        self.files = {file["digest"]: file for file, _ in wants}
        self.unread: Counter[Block] = Counter()
        for file, ranges in wants:
            for start, end in ranges:
                self.unread.update(dict(_pieces(file["digest"], start, end)))
        # First blocks go first, since a loader reads every shard's header before any tensor.
        self.waiting = deque(sorted(self.unread, key=lambda block: block[1] > 0 and not is_small(self.files[block[0]])))
        self.admitted: dict[Block, int] = {}
        self.failure: BaseException | None = None

    def admit(self) -> Iterator[Block]:
        while self.waiting and self.room > 0:
            if (block := self.waiting.popleft()) in self.unread:
                self.admitted[block] = block_length(self.files[block[0]]["size"], block[1])
                self.room -= self.admitted[block]
                yield block

    def count_off(self, block: Block, length: int) -> None:
        self.unread[block] -= length
        if self.unread[block] <= 0:
            self.forget(block)

    def forget(self, block: Block) -> None:
        del self.unread[block]
        self.room += self.admitted.pop(block, 0)


class MemorySpool:
    def __init__(self) -> None:
        self._memory = MemoryFile()
        # By digest, where a file's bytes begin in the memory.
        self._starts: dict[str, int] = {}
        self._size = 0
        self._claims: list[Claim] = []
        self._arrived: set[Block] = set()
        self._batch_of: dict[Block, Batch] = {}
        self._pins: Counter[Block] = Counter()
        # Blocks that one reader has read, and another has yet to.
        self._lagging: set[Block] = set()
        self._changed = threading.Condition()

    def claim(self, access: Access, wants: Sequence[Want], window: int, *, is_guess: bool = False) -> Claim:
        """With no window, it only keeps what others download."""
        claim = Claim(access, wants, window, is_guess)
        with self._changed:
            for digest, file in claim.files.items():
                if self._starts.setdefault(digest, self._size) == self._size:
                    self._size += block_count(file["size"]) * BLOCK_BYTES
            self._memory.resize(self._size)
            self._claims.append(claim)
            self._schedule(claim)
        return claim

    def release(self, claim: Claim, digests: Collection[str] | None = None) -> None:
        """Gives up these files of a claim, or all of it."""
        with self._changed:
            if digests is None and claim in self._claims:
                self._claims.remove(claim)
                claim.failure = ClaimLost()
            for block in [block for block in claim.unread if digests is None or block[0] in digests]:
                claim.forget(block)
                self._free_if_unwanted(block)
                # What others want of it goes into a new one.
                if block in self._batch_of and not self._is_wanted(block):
                    self._batch_of[block].stop()
            self._admit(claim)
            self._changed.notify_all()

    @contextmanager
    def reading(self, claim: Claim, digest: str, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Waits for a range, and gives a descriptor and the offset at which it is there."""
        pieces = dict(_pieces(digest, start, end))
        with self._changed:
            self._wait_for_others(claim, pieces)
            self._pins.update(pieces.keys())
        try:
            with self._changed:
                self._wait_for(claim, pieces)
            yield self._memory.descriptor, self._starts[digest] + start
        finally:
            with self._changed:
                self._pins -= Counter(pieces.keys())
                self._count_off(claim, pieces)

    def _wait_for(self, claim: Claim, pieces: dict[Block, int]) -> None:
        while missing := [block for block in pieces if block not in self._arrived]:
            if claim.failure:
                raise claim.failure
            # It may be read for the second time.
            claim.unread.update({block: pieces[block] for block in missing if block not in claim.unread})
            if any(block not in self._batch_of for block in missing):
                self._start_batch(claim)
            for block in missing:
                self._batch_of[block].offer(block)
            self._changed.wait()

    def _wait_for_others(self, claim: Claim, pieces: dict[Block, int]) -> None:
        """Keeps the fastest of the ranks from filling the memory with what the slowest has yet to read."""

        def may_go_on() -> bool:
            is_behind = not self._lagging.isdisjoint(pieces)
            return is_behind or bool(claim.failure) or len(self._lagging) * BLOCK_BYTES <= claim.window

        if not self._changed.wait_for(may_go_on, _PATIENCE_S):
            for other in [each for each in self._claims if each is not claim and not each.is_guess]:
                if not self._lagging.isdisjoint(other.unread):
                    self.release(other)

    def _count_off(self, claim: Claim, pieces: dict[Block, int]) -> None:
        # Small files stay, since the tokenizer, the model and each rank all come for them.
        is_kept = is_small(claim.files[next(iter(pieces))[0]])
        guesses = [each for each in self._claims if each.is_guess and not is_kept]
        for block, length in pieces.items():
            if block in self._arrived:
                for each in (claim, *guesses):
                    each.count_off(block, length)
                if block not in claim.unread:
                    self._lagging.add(block)
            self._free_if_unwanted(block)
        for each in (claim, *guesses):
            self._admit(each)
        self._changed.notify_all()

    def _is_wanted(self, block: Block) -> bool:
        return any(block in claim.unread for claim in self._claims)

    def _free_if_unwanted(self, block: Block) -> None:
        if not any(block in claim.unread for claim in self._claims if not claim.is_guess):
            self._lagging.discard(block)
        if block in self._arrived and block not in self._pins and not self._is_wanted(block):
            self._arrived.remove(block)
            self._memory.free(self._offset_of(block), BLOCK_BYTES)

    def _offset_of(self, block: Block) -> int:
        return self._starts[block[0]] + block[1] * BLOCK_BYTES

    def _admit(self, claim: Claim) -> None:
        for block in claim.admit():
            if batch := self._batch_of.get(block):
                batch.offer(block)

    def _schedule(self, claim: Claim) -> None:
        if claim.window and not claim.failure:
            self._start_batch(claim)
            self._admit(claim)

    def _start_batch(self, claim: Claim) -> None:
        if blocks := [block for block in claim.unread if block not in self._arrived and block not in self._batch_of]:
            batch = Batch(blocks)
            start_thread("spool", partial(self._run, batch, claim))
            self._batch_of.update(dict.fromkeys(blocks, batch))
        for block in claim.admitted:
            if block in self._batch_of:
                self._batch_of[block].offer(block)

    def _run(self, batch: Batch, claim: Claim) -> None:
        try:
            batch.run(claim.access, claim.files, Landing(self._place, self._keep))
        except BaseException as error:
            claim.failure = error
        with self._changed:
            for block in batch.blocks:
                del self._batch_of[block]
                # A part of it may have been written.
                if block in batch.offered:
                    self._memory.free(self._offset_of(block), BLOCK_BYTES)
            # Others that counted on it try with their own key and release, and so get their own error.
            for each in self._claims if batch.blocks else ():
                self._schedule(each)
            self._changed.notify_all()

    def _place(self, block: Block, length: int) -> memoryview:
        return self._memory.map(self._offset_of(block), length)

    def _keep(self, block: Block) -> None:
        with self._changed:
            self._batch_of.pop(block).blocks.remove(block)
            self._arrived.add(block)
            self._free_if_unwanted(block)
            self._changed.notify_all()
