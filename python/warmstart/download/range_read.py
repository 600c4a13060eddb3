import time
from collections.abc import Callable
from http.client import HTTPResponse
from urllib.parse import urljoin, urlsplit

from ..checksums import BLOCK_BYTES, block_length, bytes_in, crc32
from ..errors import message_of
from ..net.connections import NETWORK_ERRORS, Connection, Pool, target_of
from ..plans import Source
from .faults import Fault, check_reply
from .spans import Span
from .tuning import ReadProgress

_MAX_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
# A read's rate is that of about this much of its recent past.
_RATE_MEMORY_S = 0.3
# Less than this is a trickle, and counts as silence.
_SIGN_OF_LIFE_BYTES = 16 * 1024


class RangeRead:
    """One request for a span. One thread runs it, while another watches its clocks and may stop it."""

    def __init__(self, span: Span, source: Source) -> None:
        self.span = span
        self.source = source
        # The first block that has not been kept.
        self.next = span.blocks.start
        self.length = bytes_in(span.item.file["size"], span.blocks)
        self.received = 0
        # It began while the region's replica was still being made.
        self.began_while_filling = span.item.file.get("filling", False)
        self.is_in_sink = False
        self.age = self.silence = self.rate = 0.0
        self._started_at = self._answered_at = time.monotonic()
        self._received_at_tick = self._received_when_heard = 0
        self._connection: Connection | None = None
        self._response: HTTPResponse | None = None
        self._stopped_for: Fault | None = None

    @property
    def mean_rate(self) -> float:
        return self.received / max(0.001, time.monotonic() - self._answered_at)

    @property
    def progress(self) -> ReadProgress:
        return ReadProgress(self.age, self.rate, self.length - self.received, self.received % BLOCK_BYTES)

    def run(
        self, pool: Pool, scratch: memoryview, on_answer: Callable[[float], None], on_block: Callable[[int], None]
    ) -> None:
        """Raises a `Fault` for what the source or the network did. Any other error is the sink's."""
        item = self.span.item
        response = self._ask(pool)
        self._answered_at = time.monotonic()
        on_answer(self._answered_at - self._started_at)
        for block in self.span.blocks:
            view = scratch[: block_length(item.file["size"], block)]
            crc = 0
            for place in item.sink.places(block, view):
                self._fill(response, place)
                crc = crc32(place, crc)
            if crc != item.block_sums[block]:
                raise Fault("wrong", f"the block at byte {block * BLOCK_BYTES} failed its checksum")
            self.is_in_sink = True
            item.sink.keep(block, view)
            self.is_in_sink = False
            self.next = block + 1
            on_block(len(view))

    def finish(self, pool: Pool, may_reuse: bool) -> None:
        connection, response, self._connection = self._connection, self._response, None
        if response:
            response.close()
        if connection and response and may_reuse and self.received == response.length:
            pool.give_back(connection)
        elif connection:
            connection.close()

    def stop(self, reason: Fault) -> None:
        self._stopped_for = self._stopped_for or reason
        if connection := self._connection:
            connection.cut()

    def tick(self, elapsed: float) -> None:
        """Brings the clocks up to date."""
        seconds, received = min(elapsed, time.monotonic() - self._started_at), self.received
        self.age += seconds
        self.silence += seconds
        if received - self._received_when_heard >= _SIGN_OF_LIFE_BYTES:
            self.silence, self._received_when_heard = 0.0, received
        if seconds > 0:
            weight = min(1.0, seconds / min(self.age, _RATE_MEMORY_S))
            self.rate += ((received - self._received_at_tick) / seconds - self.rate) * weight
        self._received_at_tick = received

    def _ask(self, pool: Pool) -> HTTPResponse:
        first = self.span.blocks.start * BLOCK_BYTES
        last = first + self.length - 1
        headers = {**self.source.get("headers", {}), "range": f"bytes={first}-{last}"}
        url = urlsplit(self.source["url"])
        try:
            for _ in range(_MAX_REDIRECTS + 1):
                connection = self._connection = pool.take(url)
                if self._stopped_for:
                    raise self._stopped_for
                connection.request("GET", target_of(url), headers=headers)
                response = self._response = connection.getresponse()
                location = response.getheader("location")
                # A user's bucket does not get to send workers elsewhere.
                if response.status not in _REDIRECTS or not location or self.source["kind"] == "external":
                    check_reply(response, self.source, first, last, self.span.item.file["size"])
                    return response
                self.finish(pool, may_reuse=False)
                scheme, url = url.scheme, urlsplit(urljoin(url.geturl(), location))
                if url.scheme not in (scheme, "https"):
                    break
        except (*NETWORK_ERRORS, ValueError) as error:
            raise self._stopped_for or Fault("unlucky", message_of(error)) from None
        except Fault as fault:
            # A head that was cut short says nothing about the source.
            raise self._stopped_for or fault from None
        raise Fault("wrong", "it redirects in a loop, or away from TLS")

    def _fill(self, response: HTTPResponse, place: memoryview) -> None:
        filled, length = 0, len(place)
        try:
            while filled < length:
                if response.chunked:
                    count = response.readinto(place[filled : filled + _SIGN_OF_LIFE_BYTES])
                else:
                    # From the socket's file, since the response's `readinto` shows no progress until it is done.
                    count = response.fp.readinto1(place[filled:])
                if not count:
                    raise self._stopped_for or Fault("unlucky", "the reply ended early")
                filled += count
                self.received += count
        except NETWORK_ERRORS as error:
            raise self._stopped_for or Fault("unlucky", message_of(error)) from None
