import math
import time
from collections import deque
from collections.abc import Collection

from ..checksums import BLOCK_BYTES, cores
from ..settings import Form, fixed_form
from .range_read import RangeRead
from .tuning import (
    FAR_CONNECTIONS,
    FAR_S,
    LEAST_BLOCKS,
    Concurrency,
    Decoders,
    FormChoice,
    FormWindow,
    Pace,
    Window,
    adapt,
    blocks_per_request,
    choose_form,
    first_form,
    form_now,
    median,
    usual_rate,
)

_SAMPLES = 32
# Assumed until there is something to measure: 1 MB/s, and a far store.
_FIRST_PACE = Pace(1e6, 0.5)
# A window is long enough for new connections to have shown what they add.
_WINDOW_S, _WINDOW_LATENCIES = 0.15, 6
# Past this share of all cores' time, the processor is the limit and not the link.
_BUSY_SHARE = 0.4
# To a store this near, a few connections fill the link.
_NEAR_S = 0.006
# With less than this left to do, new connections would not repay their start.
_ENDGAME_S = 2.0
# With fewer blocks left than this, the plain form would not repay the change.
_LEAST_BLOCKS_FOR_PLAIN = 64
# A reader decodes its own blocks. Decoding is behind once it takes these shares of the time of all readers, and of
# those that can run at once. The second alone is misled by a far store, whose blocks end together and crowd the cores.
_BEHIND_ALL_READERS, _BEHIND_RUNNING_READERS = 0.25, 0.6


class Pacing:
    """Measures a download as it runs: the usual pace of one connection, how many to have, and which form to read."""

    def __init__(self, compact_blocks: int) -> None:
        self.usual = _FIRST_PACE
        self.was_throttled = False
        self._concurrency = Concurrency()
        self._fixed_form = fixed_form()
        self._choice = first_form(0 if self._fixed_form else compact_blocks)
        self._rates: deque[float] = deque(maxlen=_SAMPLES)
        self._latencies: deque[float] = deque(maxlen=_SAMPLES)
        self._running_rates: list[float] = []
        self._least_latency = math.inf
        self._open_window(0)

    @property
    def connections(self) -> int:
        return self._concurrency.connections

    @property
    def form(self) -> Form:
        return self._fixed_form or form_now(self._choice, self.is_far)

    @property
    def is_far(self) -> bool:
        return FAR_S <= self._least_latency < math.inf

    def blocks_per_request(self, queued: int) -> int:
        """The requests that open a download are short, since the first answer may show them to be in the wrong form."""
        is_blind = self._choice.is_opening and not self._latencies
        return LEAST_BLOCKS if is_blind else blocks_per_request(queued, self.connections, self.usual)

    def note_answer(self, latency: float) -> None:
        is_first = not self._latencies
        self._latencies.append(latency)
        self._least_latency = min(self._least_latency, latency)
        if is_first:
            self.usual = Pace(self.usual.rate, latency)
            if self.is_far and not self.was_throttled:
                self._concurrency = Concurrency(FAR_CONNECTIONS, None, 1)

    def note_block(self, length: int, decoding_seconds: float) -> None:
        self._delivered += length
        self._decoding_seconds += decoding_seconds

    def note_read(self, read: RangeRead) -> None:
        if read.received >= BLOCK_BYTES // 2:
            self._rates.append(read.mean_rate)
            self.usual = Pace(usual_rate(self._rates, self._running_rates, 0), self.usual.latency)

    def tick(self, reads: Collection[RangeRead], received: int, queued: int) -> None:
        """`received` counts all bytes so far, and `queued` the blocks that nobody is reading yet."""
        self._running_rates = [read.mean_rate for read in reads if read.received]
        usual = usual_rate(self._rates, self._running_rates, _FIRST_PACE.rate)
        self.usual = Pace(usual, median(self._latencies, _FIRST_PACE.latency))
        # Neither the wait for the first byte nor that for a fill is the link's rate.
        if received == 0 or not (reads or queued):
            return self._open_window(received)
        seconds = time.monotonic() - self._opened_at
        if seconds < max(_WINDOW_S, _WINDOW_LATENCIES * self.usual.latency):
            # Beside the store the whole download is short, so the compact form is judged without waiting.
            if self._choice == FormChoice() and not self.is_far:
                self._judge_form(seconds, queued, was_busy=True)
            return
        rate = (received - self._received_before) / seconds
        cores_used = (time.process_time() - self._cpu_before) / seconds
        is_crowded = not self.is_far and cores_used > _BUSY_SHARE * max(2, cores())
        is_ending = queued * BLOCK_BYTES <= rate * _ENDGAME_S and (queued == 0 or not self._concurrency.before)
        is_near = self._least_latency < _NEAR_S
        window = Window(rate, self.was_throttled, is_crowded or is_ending, is_crowded and is_near)
        self._judge_form(seconds, queued, is_crowded if self._choice.is_opening else window.was_busy)
        self._concurrency = adapt(self._concurrency, window, cores())
        self.was_throttled = False
        self._open_window(received)

    def _judge_form(self, seconds: float, queued: int, was_busy: bool) -> None:
        if queued >= _LEAST_BLOCKS_FOR_PLAIN or self._choice.is_opening:
            window = FormWindow(self._delivered / seconds, self._decoders(seconds), was_busy, self.is_far)
            self._choice = choose_form(self._choice, window)

    def _decoders(self, seconds: float) -> Decoders:
        readers, running = self.connections, min(cores(), self.connections)
        if self._decoding_seconds / seconds > max(_BEHIND_ALL_READERS * readers, _BEHIND_RUNNING_READERS * running):
            return "behind"
        return "keeping up" if self._decoding_seconds else "idle"

    def _open_window(self, received: int) -> None:
        self._delivered = 0
        self._decoding_seconds = 0.0
        self._opened_at = time.monotonic()
        self._cpu_before = time.process_time()
        self._received_before = received
