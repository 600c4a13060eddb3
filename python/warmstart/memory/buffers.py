"""Where a plan's blocks land: in the tensors' own memory, which is allocated in order and within a budget."""

import mmap
import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from ..checksums import BLOCK_BYTES, as_runs, block_count
from ..download.spans import Item
from ..plans import PlanFile, PlanTensor

# A mapping costs nothing until a reader fills it, and may get huge pages, which take one fault in place of 512.
_MAPPED_BYTES = 2**17


def allocate(length: int) -> memoryview:
    if length < _MAPPED_BYTES:
        return memoryview(bytearray(length))
    memory = mmap.mmap(-1, length, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)


class Slot:
    """One tensor on its way."""

    def __init__(self, tensor: PlanTensor) -> None:
        self.tensor = tensor
        self.start, self.end = tensor["offset"], tensor["offset"] + tensor["length"]
        self.blocks = range(self.start // BLOCK_BYTES, block_count(self.end)) if tensor["length"] else range(0)
        self.blocks_left = len(self.blocks)
        self.memory: memoryview | None = None
        # Its bytes that came in the last block of the tensor before, while the budget had no room for it.
        self.early: tuple[int, bytes] | None = None


class TensorSink:
    def __init__(self, slots: Sequence[Slot], guard: threading.Lock, on_whole: Callable[[Slot], None]) -> None:
        self._slots = [slot for slot in slots if slot.blocks]
        self._ends = [slot.end for slot in self._slots]
        self._guard = guard
        self._on_whole = on_whole
        # By block in progress, the slots that had no memory when it began.
        self._unplaced: dict[int, list[Slot]] = {}

    def _pieces(self, block: int) -> Iterator[tuple[Slot, int, int]]:
        """The tensors in a block, each with where its bytes begin and end in the file."""
        first, last = block * BLOCK_BYTES, (block + 1) * BLOCK_BYTES
        for index in range(bisect_right(self._ends, first), len(self._slots)):
            slot = self._slots[index]
            if slot.start >= last:
                return
            yield slot, max(first, slot.start), min(last, slot.end)

    def places(self, block: int, scratch: memoryview) -> Sequence[memoryview]:
        first = at = block * BLOCK_BYTES
        places: list[memoryview] = []
        unplaced = self._unplaced[block] = []
        for slot, start, end in self._pieces(block):
            memory = slot.memory
            if memory is None:
                unplaced.append(slot)
                continue
            places += [scratch[at - first : start - first], memory[start - slot.start : end - slot.start]]
            at = end
        return [place for place in (*places, scratch[at - first :]) if place]

    def keep(self, block: int, scratch: memoryview) -> None:
        first, unplaced = block * BLOCK_BYTES, set(self._unplaced.pop(block))
        with self._guard:
            for slot, start, end in self._pieces(block):
                if slot in unplaced:
                    piece = scratch[start - first : end - first]
                    if slot.memory is None:
                        slot.early = (start - slot.start, bytes(piece))
                    else:
                        slot.memory[start - slot.start : end - slot.start] = piece
                slot.blocks_left -= 1
                if slot.blocks_left == 0 and slot.memory is not None:
                    self._on_whole(slot)

    def close(self) -> None:
        pass


class Buffers:
    """Gives tensors their memory in the plan's order, and lets a block be read once a tensor in it has some."""

    def __init__(self, files: Sequence[PlanFile], budget: int, on_whole: Callable[[Slot], None]) -> None:
        self.items: list[Item] = []
        self._waiting: deque[tuple[Slot, Item]] = deque()
        self._offered_to: dict[Item, int] = {}
        self._guard = threading.Lock()
        self._on_whole = on_whole
        self._budget = budget
        self.allocated = 0
        for file in files:
            slots = [Slot(tensor) for tensor in file.get("tensors", [])]
            runs = as_runs(sorted({block for slot in slots for block in slot.blocks}))
            self.items.append(Item(file, runs, TensorSink(slots, self._guard, on_whole)))
            self._waiting.extend((slot, self.items[-1]) for slot in slots)
        self.count = len(self._waiting)

    def admit(self, offer: Callable[[Item, range], None]) -> None:
        """Allocates as far as the budget goes. A tensor that is larger than all of it goes alone."""
        while self._waiting:
            slot, item = self._waiting[0]
            length = slot.tensor["length"]
            if self.allocated and self.allocated + length > self._budget:
                return
            self._waiting.popleft()
            self.allocated += length
            memory = allocate(length)
            with self._guard:
                if slot.early:
                    (at, piece), slot.early = slot.early, None
                    memory[at : at + len(piece)] = piece
                slot.memory = memory
                if slot.blocks_left == 0:
                    self._on_whole(slot)
            if fresh := range(max(slot.blocks.start, self._offered_to.get(item, 0)), slot.blocks.stop):
                self._offered_to[item] = fresh.stop
                offer(item, fresh)

    def hand_over(self, slot: Slot) -> memoryview:
        """From now on a whole tensor's memory is the caller's, and is freed with the caller's last reference."""
        memory, slot.memory = slot.memory, None
        assert memory is not None
        self.allocated -= len(memory)
        return memory
