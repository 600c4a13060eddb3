from .pacing import Pacing
from .range_read import RangeRead
from .spans import Span, SpanQueue


class Lane:
    """Spans with the reads of them, and their pace.

    A download has one lane for its files' own sources and one for pieces, since what it learns from the store beside it
    does not hold for a far one.
    """

    def __init__(self, queue: SpanQueue, pacing: Pacing) -> None:
        self.queue = queue
        self.pacing = pacing
        self.reads: set[RangeRead] = set()
        # Readers that hold a span, to read it or to find new sources for it.
        self.busy = 0
        # Bytes on the wire.
        self.received_by_ended = 0
        # The files' own bytes.
        self.delivered = 0

    @property
    def received(self) -> int:
        return self.received_by_ended + sum(read.received for read in self.reads)

    def has_room(self, now: float) -> bool:
        return self.busy + self.queue.waiting(now) < self.pacing.connections

    def take(self, now: float, coming: int = 0) -> Span | None:
        """Requests shrink near the end, which is still far while many more blocks are `coming` into the queue."""
        return self.queue.take(self.pacing.blocks_per_request(self.queue.blocks + coming), now)

    def note_block(self, length: int, decoding_seconds: float) -> None:
        self.delivered += length
        self.pacing.note_block(length, decoding_seconds)
