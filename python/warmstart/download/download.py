import math
import mmap
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from ..checksums import BLOCK_BYTES, as_runs
from ..errors import WarmstartError
from ..local.process import start_thread
from ..net.connections import Pool
from ..plans import PlanFile, PlanService
from ..report import PullReporter
from .faults import Fault
from .lane import Lane
from .pacing import Pacing
from .range_read import RangeRead
from .sources import Renewal, identity_of
from .spans import Item, Span, SpanQueue
from .stopping import is_in_wrong_form, is_worth_keeping, reason_to_stop
from .targets import Targets

if TYPE_CHECKING:
    from .following import Following

_TICK_S = 0.05
# A reader that is still inside a renewal or a name's lookup after this long is left to end by itself.
_JOIN_S = 0.5


class Download:
    """Fetches the blocks that are offered to it, checks each, and hands it to its sink.

    Reader threads take spans from the lanes. The thread in `run` watches them, and cuts the connection of one that
    stalls or lags, which makes it put its span's rest back. So no block ever has two readers.
    Each reader decodes its own blocks, which spreads that work over the cores and needs no queue.
    """

    # Only in a region that lacks some of the files.
    _following: "Following | None" = None

    def __init__(
        self,
        items: Sequence[Item],
        service: PlanService,
        release: str,
        reporter: PullReporter,
        *,
        spread: int,
        later: Sequence[PlanFile] = (),
    ) -> None:
        for item in items:
            item.blocks_left = sum(map(len, item.runs))
        self._items = items
        self._reporter = reporter
        self._renewal = Renewal(items, service, release)
        self._pool = Pool()
        self._targets = Targets(reporter)
        compact_blocks = sum(item.blocks_left for item in items if "compact" in item.file and not item.delta)
        self._sources, self._pieces = (
            Lane(SpanQueue(spread), Pacing(compact_blocks)),
            Lane(SpanQueue(spread), Pacing(0)),
        )
        self._guard = threading.RLock()
        self._has_work = threading.Condition(self._guard)
        self._has_no_reads = threading.Condition(self._guard)
        self._ended = threading.Event()
        self._threads: list[threading.Thread] = []
        # Set once the system has refused a thread.
        self._most_threads = math.inf
        self._blocks_left = sum(item.blocks_left for item in items)
        self._failure: BaseException | None = None
        self._lanes = [self._sources]
        # A piece is checked by CRC32 alone, so it may have been what was forged.
        followed = [item for item in items if item.is_filling and not item.forged and not item.delta]
        later = [file for file in later if "fill" in file]
        if followed or later:
            # Imports are part of a cold start, and one in a warm region has no use for these.
            from .following import Following, Parts

            self._lanes.insert(0, self._pieces)
            parts = Parts(self._sources, self._pieces, self._renewal, self._guard, self._dispatch, reporter.note)
            self._following = Following(followed, later, service.api, parts)

    def offer(self, item: Item, blocks: range) -> None:
        """Lets these blocks be read, after those offered before. Every run of every item must be offered once."""
        with self._guard:
            (self._following.offer if self._following else self._sources.queue.add)(item, blocks)
            self._has_work.notify(len(blocks))

    def stop(self, failure: BaseException | None = None) -> None:
        with self._guard:
            if not self._ended.is_set():
                self._failure = failure
            self._ended.set()
            self._has_work.notify_all()

    def run(self, on_tick: Callable[[], None] = lambda: None) -> None:
        """Ends when all is read, or on `stop`, or when `on_tick` raises. Afterwards no sink is written to."""
        try:
            ticked_at = time.monotonic()
            with self._guard:
                self._dispatch()
                if self._following and self._blocks_left:
                    self._following.start(self.stop)
            while self._blocks_left and not self._ended.wait(_TICK_S):
                now = time.monotonic()
                with self._guard:
                    # Time in which this process was stopped is not the connections' fault.
                    self._tick(min(now - ticked_at, 4 * _TICK_S), now)
                ticked_at = now
                on_tick()
        finally:
            self._shut_down()
        if self._failure:
            raise self._failure

    def _shut_down(self) -> None:
        self.stop()
        with self._guard:
            if self._following:
                self._following.stop()
            while reads := [*self._sources.reads, *self._pieces.reads]:
                for read in reads:
                    read.stop(Fault("superseded", "the download has ended"))
                self._has_no_reads.wait(_TICK_S)
        deadline = time.monotonic() + _JOIN_S
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        self._pool.close()
        for item in self._items:
            item.sink.close()

    def _dispatch(self) -> None:
        """Has a reader ready for every connection that there is room and work for."""
        wanted = sum(min(lane.pacing.connections, lane.busy + lane.queue.blocks) for lane in self._lanes)
        self._has_work.notify(max(0, wanted - self._sources.busy - self._pieces.busy))
        while len(self._threads) < min(wanted, self._most_threads) and not self._ended.is_set():
            try:
                self._threads.append(start_thread("read", self._work))
            except RuntimeError as error:
                failure = f"A reading thread failed: {error}."
                if not self._threads:
                    raise WarmstartError("transfer_failed", failure, "Raise this process's limit on threads.") from None
                self._most_threads = len(self._threads)
                self._reporter.note(f"{failure} The download goes on with {self._most_threads}.")

    def _lane_of(self, read: RangeRead) -> Lane:
        return self._pieces if read.target.piece else self._sources

    def _work(self) -> None:
        # A mapping, which takes no memory if the sink has places of its own.
        scratch = memoryview(mmap.mmap(-1, BLOCK_BYTES, flags=mmap.MAP_PRIVATE))
        try:
            while read := self._take():
                fault = self._run_read(read, scratch)
                rest = self._recover(read, fault) if fault and not self._ended.is_set() else None
                with self._guard:
                    self._lane_of(read).busy -= 1
                    if read.target.delta:
                        read.target.delta.unmatched.update(read.unmatched)
                    unmatched = [Span(read.span.item, run) for run in as_runs(read.unmatched)]
                    for span in [*unmatched, rest] if rest else unmatched:
                        (self._following.place if self._following else self._sources.queue.put_back)(span)
        except BaseException as error:
            self.stop(error)

    def _take(self) -> RangeRead | None:
        with self._guard:
            while not self._ended.is_set():
                now = time.monotonic()
                for lane in self._lanes:
                    take = self._following.take if self._following else Lane.take
                    if lane.has_room(now) and (span := take(lane, now)):
                        read = RangeRead(span, self._targets.choose(span, lane.pacing.form, now))
                        lane.reads.add(read)
                        lane.busy += 1
                        return read
                self._has_work.wait()
        return None

    def _run_read(self, read: RangeRead, scratch: memoryview) -> Fault | None:
        lane = self._lane_of(read)
        pacing = lane.pacing
        try:
            read.run(self._pool, scratch, partial(self._note_answer, pacing), partial(self._count_block, read))
            return None
        except Fault as fault:
            return fault
        finally:
            with self._guard:
                lane.reads.remove(read)
                self._has_no_reads.notify()
                lane.received_by_ended += read.received
                self._reporter.bytes_on_wire += read.received
                pacing.note_read(read)
                may_reuse = is_worth_keeping(read, pacing)
            read.finish(self._pool, may_reuse)

    def _note_answer(self, pacing: Pacing, latency: float) -> None:
        with self._guard:
            before = pacing.connections
            pacing.note_answer(latency)
            if pacing.connections > before:
                self._dispatch()

    def _count_block(self, read: RangeRead, length: int, decoding_seconds: float) -> None:
        item, kind, fetched = read.span.item, read.source["kind"], self._reporter.sources
        with self._guard:
            fetched[kind] = fetched.get(kind, 0) + length
            self._lane_of(read).note_block(length, decoding_seconds)
            item.last_sources["piece" if read.target.piece else read.target.form] = identity_of(read.source)
            if self._following:
                self._following.note_delivered(item, read.next - 1)
            item.blocks_left -= 1
            self._blocks_left -= 1
            is_whole, is_last = item.blocks_left == 0, self._blocks_left == 0
        if is_whole:
            item.sink.close()
        if is_last:
            self.stop()

    def _recover(self, read: RangeRead, fault: Fault) -> Span:
        """The rest of a failed read, from its last good block."""
        span, item, source = read.span, read.span.item, read.source
        if read.next > span.blocks.start:
            span = Span(item, range(read.next, span.blocks.stop))
        if fault.kind in ("slow", "superseded"):
            span.takeovers += fault.kind == "slow"
            return span
        with self._guard:
            self._lane_of(read).pacing.was_throttled |= fault.kind == "throttled"
            if self._following and self._following.note_failure(span, read.target.piece, fault):
                return span
            wait = self._targets.note_failure(span, read.target, fault, time.monotonic())
        # Once all sources have failed, the service may know of others.
        if fault.kind == "refused" or (fault.kind == "wrong" and wait > 0):
            self._renewal.refresh(item, source)
        span.not_before = time.monotonic() + wait
        return span

    def _tick(self, elapsed: float, now: float) -> None:
        following = self._following
        if following:
            following.tick(now)
        for lane in self._lanes:
            queued = lane.queue.blocks
            lane.pacing.tick(lane.reads, lane.received, queued)
            has_idle_reader = queued == 0 and lane.busy < lane.pacing.connections
            for read in lane.reads:
                if is_in_wrong_form(read, lane.pacing):
                    read.stop(Fault("superseded", "a plain read takes over"))
                if following and following.supersedes(read):
                    read.stop(Fault("superseded", "the fill brings it"))
                # Time spent decoding, or waiting for the disk, is not the connection's fault.
                if not read.is_occupied:
                    read.tick(elapsed)
                    if reason := reason_to_stop(read, lane.pacing, self._targets, has_idle_reader, now):
                        read.stop(reason)
        self._renewal.look_for_replicas(now, lambda item: bool(following and following.is_awaited(item)))
        self._dispatch()
