import math
import mmap
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

from ..checksums import BLOCK_BYTES
from ..errors import WarmstartError
from ..local.process import start_thread
from ..net.connections import Pool
from ..plans import PlanService
from ..report import PullReporter
from .faults import Fault
from .pacing import Pacing
from .range_read import RangeRead
from .sources import Renewal, identity_of
from .spans import Item, Span, SpanQueue
from .targets import Targets
from .tuning import is_worth_taking_over

_TICK_S = 0.05
# A read that is silent for this long has failed. Most are taken over well before.
_STALL_S = 10.0
# If fresh connections get no further with a span, it is not the connection that is slow.
_MAX_TAKEOVERS = 2
# A connection this many times slower than the usual is not used again.
_LAGGARD = 3
# A reader that is still inside a renewal or a name's lookup after this long is left to end by itself.
_JOIN_S = 0.5


class Download:
    """Fetches the blocks that are offered to it, checks each, and hands it to its sink.

    Reader threads take spans from one queue. The thread in `run` watches them, and cuts the connection of one that
    stalls or lags, which makes it put its span's rest back. So no block ever has two readers.
    Each reader decodes its own blocks, which spreads that work over the cores and needs no queue.
    """

    def __init__(
        self, items: Sequence[Item], service: PlanService, release: str, reporter: PullReporter, *, spread: int
    ) -> None:
        for item in items:
            item.blocks_left = sum(map(len, item.runs))
        self._items = items
        self._reporter = reporter
        self._renewal = Renewal(items, service, release)
        self._pool = Pool()
        self._targets = Targets(reporter)
        self._pacing = Pacing(sum(item.blocks_left for item in items if "compact" in item.file))
        self._queue = SpanQueue(spread)
        self._guard = threading.RLock()
        self._has_work = threading.Condition(self._guard)
        self._has_no_reads = threading.Condition(self._guard)
        self._ended = threading.Event()
        self._threads: list[threading.Thread] = []
        # Set once the system has refused a thread.
        self._most_threads = math.inf
        self._reads: set[RangeRead] = set()
        # Readers that hold a span, to read it or to find new sources for it.
        self._busy = 0
        self._blocks_left = sum(item.blocks_left for item in items)
        self._received_by_ended_reads = 0
        self._failure: BaseException | None = None

    def offer(self, item: Item, blocks: range) -> None:
        """Lets these blocks be read, after those offered before. Every run of every item must be offered once."""
        with self._guard:
            self._queue.add(item, blocks)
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
            while self._reads:
                for read in self._reads:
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
        wanted = min(self._pacing.connections, self._busy + self._queue.blocks)
        self._has_work.notify(max(0, wanted - self._busy))
        while len(self._threads) < min(wanted, self._most_threads) and not self._ended.is_set():
            try:
                self._threads.append(start_thread("read", self._work))
            except RuntimeError as error:
                failure = f"A reading thread failed: {error}."
                if not self._threads:
                    raise WarmstartError("transfer_failed", failure, "Raise this process's limit on threads.") from None
                self._most_threads = len(self._threads)
                self._reporter.note(f"{failure} The download goes on with {self._most_threads}.")

    def _work(self) -> None:
        # A mapping, which takes no memory if the sink has places of its own.
        scratch = memoryview(mmap.mmap(-1, BLOCK_BYTES, flags=mmap.MAP_PRIVATE))
        try:
            while read := self._take():
                fault = self._run_read(read, scratch)
                rest = self._recover(read, fault) if fault and not self._ended.is_set() else None
                with self._guard:
                    self._busy -= 1
                    if rest:
                        self._queue.put_back(rest)
        except BaseException as error:
            self.stop(error)

    def _take(self) -> RangeRead | None:
        with self._guard:
            while not self._ended.is_set():
                now, connections = time.monotonic(), self._pacing.connections
                if self._busy + self._queue.waiting(now) < connections:
                    most = self._pacing.blocks_per_request(self._queue.blocks)
                    if span := self._queue.take(most, now):
                        read = RangeRead(span, self._targets.choose(span, self._pacing.form, now))
                        self._reads.add(read)
                        self._busy += 1
                        return read
                self._has_work.wait()
        return None

    def _run_read(self, read: RangeRead, scratch: memoryview) -> Fault | None:
        try:
            read.run(self._pool, scratch, self._note_answer, partial(self._count_block, read))
            return None
        except Fault as fault:
            return fault
        finally:
            with self._guard:
                self._reads.remove(read)
                self._has_no_reads.notify()
                self._received_by_ended_reads += read.received
                self._reporter.bytes_on_wire += read.received
                self._pacing.note_read(read)
                is_laggard = read.received >= BLOCK_BYTES and read.mean_rate * _LAGGARD < self._pacing.usual.rate
            read.finish(self._pool, may_reuse=not (is_laggard and self._pacing.is_far))

    def _note_answer(self, latency: float) -> None:
        with self._guard:
            before = self._pacing.connections
            self._pacing.note_answer(latency)
            if self._pacing.connections > before:
                self._dispatch()

    def _count_block(self, read: RangeRead, length: int, decoding_seconds: float) -> None:
        item, kind, fetched = read.span.item, read.source["kind"], self._reporter.sources
        with self._guard:
            fetched[kind] = fetched.get(kind, 0) + length
            self._pacing.note_block(length, decoding_seconds)
            item.last_sources[read.target.form] = identity_of(read.source)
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
            self._pacing.was_throttled |= fault.kind == "throttled"
            wait = self._targets.note_failure(span, read.target, fault, time.monotonic())
        # Once all sources have failed, the service may know of others.
        if fault.kind == "refused" or (fault.kind == "wrong" and wait > 0):
            self._renewal.refresh(item, source)
        span.not_before = time.monotonic() + wait
        return span

    def _tick(self, elapsed: float, now: float) -> None:
        received = self._received_by_ended_reads + sum(read.received for read in self._reads)
        self._pacing.tick(self._reads, received, self._queue.blocks)
        has_idle_reader = self._queue.blocks == 0 and self._busy < self._pacing.connections
        for read in self._reads:
            if self._is_in_wrong_form(read):
                read.stop(Fault("superseded", "a plain read takes over"))
            # Time spent decoding, or waiting for the disk, is not the connection's fault.
            if not read.is_occupied:
                read.tick(elapsed)
                if reason := self._reason_to_stop(read, has_idle_reader, now):
                    read.stop(reason)
        self._renewal.look_for_replicas(now)
        self._dispatch()

    def _is_in_wrong_form(self, read: RangeRead) -> bool:
        """A far store's connections are dear to open, so its reads end in the form in which they began."""
        is_outrun = self._pacing.form == "plain" and not self._pacing.is_far
        return read.target.form == "compact" and (is_outrun or identity_of(read.source) in read.span.item.distrusted)

    def _reason_to_stop(self, read: RangeRead, has_idle_reader: bool, now: float) -> Fault | None:
        span, usual = read.span, self._pacing.usual
        if read.silence > _STALL_S:
            return Fault("stalled", f"it sent next to nothing for {_STALL_S:g} s")
        is_replica_ready = read.began_while_filling and not span.item.file.get("filling")
        if is_replica_ready and not self._targets.is_best(span, read.source, now):
            return Fault("superseded", "the replica is ready")
        # Far away, a slow path stays slow, so its own reader does better with a new connection.
        is_lagging = self._pacing.is_far and read.received > 0 and read.mean_rate * _LAGGARD < usual.rate
        may_move = (has_idle_reader or is_lagging) and span.takeovers < _MAX_TAKEOVERS
        if may_move and is_worth_taking_over(read.progress, usual):
            return Fault("slow", "it is slow")
        return None
