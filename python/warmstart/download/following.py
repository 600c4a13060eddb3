"""Reading behind a fill: which spans are read from pieces, which from their file's sources, and which are held back."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import NamedTuple

from ..api import Api
from ..checksums import block_count
from ..errors import Note, WarmstartError
from ..local.process import start_thread
from ..plans import PlanFile
from .asking import FILL_PATIENCE_S, Asker
from .faults import Fault
from .fills import Fill, Fills, split_by_pieces
from .lane import Lane
from .lone import Lone, most_connections
from .range_read import RangeRead
from .sources import AVOID_STORE_S, Renewal, piece_failure
from .spans import HeldSpans, Item, KnownPiece, Span

# A crowded store seems far, which would call for more connections, and the fill's writes would queue behind them.
_PIECE_READS_IN_COMPANY = 4
# A shorter wait needs no explaining.
_EXPLAIN_AFTER_S = 2.0
_EXPLANATION = "This region is still getting these files, so they are read as they arrive there."


class _Followed:
    def __init__(self, fill: Fill) -> None:
        self.fill = fill
        # Its blocks that are in no piece are held back.
        self.is_awaited = False
        # Once the fill is done, until when the plan that has the replica is waited for.
        self.renewing_until: float | None = None


class Parts(NamedTuple):
    """Of the download."""

    sources: Lane
    pieces: Lane
    renewal: Renewal
    guard: AbstractContextManager[object]
    # Spans may have come into the lanes.
    on_ready: Callable[[], None]
    note: Note


class Following:
    """Every method is called under the download's lock. The fills learn of the `later` files too, in that order."""

    def __init__(self, items: Iterable[Item], later: Iterable[PlanFile], api: Api, parts: Parts) -> None:
        self._sources, self._pieces, self._renewal, guard, self._on_ready, self._note = parts
        self._fills = Fills(api.url)
        self._asker = Asker(api, self._fills, guard, self._note_answer)
        self._followed = {item: _Followed(self._fills.want(item.file, item.runs)) for item in items}
        for file in later:
            self._fills.want(file, [range(block_count(file["size"]))])
        self._held = HeldSpans(self._followed)
        self._is_avoiding = self._has_explained = False
        self._busy_at = time.monotonic()
        # The bytes from the files' own sources that the fills have been told of.
        self._home_bytes = 0
        # The bytes from pieces so far, and when the last of them came.
        self._piece_bytes, self._piece_at = 0, -math.inf
        self._sort()

    def start(self, fail: Callable[[BaseException], None]) -> None:
        try:
            start_thread("fills", partial(self._asker.run, fail))
        except RuntimeError:
            # With no thread to ask on, the files' own sources are read.
            self._fills.is_stopped = True

    def stop(self) -> None:
        self._asker.stop()

    @property
    def held(self) -> int:
        """The blocks that wait for a fill."""
        return self._held.blocks

    def is_awaited(self, item: Item) -> bool:
        return item in self._followed and self._followed[item].is_awaited

    def supersedes(self, read: RangeRead) -> bool:
        return not read.target.piece and self._will_bring(read.span.item, read.next)

    def _will_bring(self, item: Item, block: int) -> bool:
        """Whether a fill is to bring this block, so that it need not be read from home."""
        pieces = self._followed[item].fill.pieces[block : block + 1] if self.is_awaited(item) else []
        return any(not (piece and piece.has_failed) for piece in pieces)

    def note_delivered(self, item: Item, block: int) -> None:
        if item in self._followed:
            self._followed[item].fill.note_delivered(block)

    def offer(self, item: Item, blocks: range) -> None:
        if item in self._followed:
            self._fills.hurry(self._followed[item].fill, blocks)
        self.place(Span(item, blocks), is_new=True)

    def place(self, span: Span, is_new: bool = False) -> None:
        """Sends each part of a span where it belongs. One that `is_new` goes behind those that are there."""
        item, followed = span.item, self._followed.get(span.item)
        parts: Iterable[tuple[range, KnownPiece | None]] = [(span.blocks, None)]
        if followed and item.is_filling and not self._is_avoiding:
            parts = split_by_pieces(span.blocks, followed.fill.pieces)
        for blocks, piece in parts:
            part = span.part(blocks)
            part.piece = None if piece and piece.has_failed else piece
            queue = (self._pieces if part.piece else self._sources).queue
            if not piece and self.is_awaited(item):
                self._held.add(part)
            elif is_new and not part.failures:
                queue.add(item, blocks, part.piece)
            else:
                queue.put_back(part)

    def take(self, lane: Lane, now: float) -> Span | None:
        if lane is self._pieces:
            has_room = self._fills.is_alone or lane.busy < _PIECE_READS_IN_COMPANY
            return lane.take(now, self.held) if has_room else None
        fallbacks = sum(read.span.item in self._followed and "fill" in read.span.item.file for read in lane.reads)
        has_room = lane.busy < most_connections(self._fills.lone) and fallbacks < self._fills.most_fallbacks
        return lane.take(now) if has_room else None

    def note_failure(self, span: Span, piece: KnownPiece | None, fault: Fault) -> bool:
        """Learns from a failed read, and sets how long its span waits. False for an ordinary read of a source."""
        if not piece:
            if self._fills.lone.phase == "following" or not span.failures:
                return self._will_bring(span.item, span.blocks.start)
            # A home volume that keeps failing a lone reader must not fail a download that a fill can serve.
            self._fills.lone = Lone("following", 0.0)
            return True
        is_last, wait = piece_failure(span, fault)
        span.not_before = time.monotonic() + wait
        if is_last:
            piece.has_failed = True
        elif fault.kind == "refused":
            self._followed[span.item].fill.forget(piece)
        # Each of its other pieces would take as long again to show that the store is failing.
        if is_last and fault.kind != "wrong":
            self._fills.setbacks.avoided_until = time.monotonic() + AVOID_STORE_S
        return True

    def tick(self, now: float) -> None:
        self._asker.tick(now)
        self._judge()
        self._sort()
        if self.held == 0 or self._sources.reads or self._pieces.reads:
            self._busy_at = now
        if now - self._busy_at > _EXPLAIN_AFTER_S and not self._has_explained:
            self._has_explained = True
            self._note(_EXPLANATION)

    def _note_answer(self) -> None:
        self._judge()
        self._sort()
        self._on_ready()

    def _sort(self) -> None:
        """Places again the spans of the files whose fill has changed."""
        now, was_avoiding = time.monotonic(), self._is_avoiding
        self._is_avoiding = now < self._fills.setbacks.avoided_until
        is_busy = self._is_reading_pieces(now)
        changed: dict[Item, None] = {}
        done = []
        for item, followed in list(self._followed.items()):
            fill = followed.fill
            if item.blocks_left == 0:
                del self._followed[item]
                continue
            fill.file = item.file
            state = self._fills.state_of(fill) if "fill" in fill.file else "stopped"
            if state == "done" and followed.renewing_until is None:
                followed.renewing_until = now + FILL_PATIENCE_S
                done.append((item, followed))
            is_coming = state == "moving" or (state == "done" and now < (followed.renewing_until or 0))
            is_coming |= state == "stopped" and followed.is_awaited and is_busy
            is_awaited = is_coming and not self._is_avoiding and self._fills.lone.phase == "following"
            if fill.has_news or is_awaited != followed.is_awaited or was_avoiding != self._is_avoiding:
                changed[item] = None
            followed.is_awaited, fill.has_news = is_awaited, False
        for spans in [
            each.remove(changed) for each in (self._pieces.queue, self._held, self._sources.queue) if changed
        ]:
            for span in spans:
                self.place(span, is_new=True)
        if done:
            with suppress(RuntimeError):
                start_thread("renew", partial(self._renew, done))

    def _is_reading_pieces(self, now: float) -> bool:
        """A burst can keep the region's store so busy that the fill's writes seem to have stopped.

        A reader that is still getting pieces is not waiting, so it loses little by staying.
        """
        if (received := self._pieces.received) > self._piece_bytes:
            self._piece_bytes, self._piece_at = received, now
        return now - self._piece_at < FILL_PATIENCE_S

    def _renew(self, done: Sequence[tuple[Item, _Followed]]) -> None:
        """Gets the plan that has the replicas, on a thread of its own. Without it, the old sources are read."""
        for item, followed in done:
            # The first may join a renewal that began before the replica was ready.
            for _ in range(2):
                if "fill" in (file := item.file):
                    with suppress(WarmstartError):
                        self._renewal.refresh(item, file["sources"][0])
            followed.renewing_until = -math.inf

    def _judge(self) -> None:
        received = self._sources.received
        self._fills.judge(received - self._home_bytes)
        self._home_bytes = received
