import time
from collections.abc import Callable, Sequence
from http.client import HTTPResponse
from urllib.parse import urljoin, urlsplit

from ..checksums import BLOCK_BYTES, block_length, bytes_in, crc32
from ..compact.block_index import STORED, BadCoding, needs_reference
from ..compact.decode import decode_block
from ..errors import message_of
from ..net.connections import NETWORK_ERRORS, Connection, Pool, target_of
from .faults import Fault, check_reply
from .spans import Span
from .targets import Target
from .tuning import ReadProgress

_MAX_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
# A read's rate is that of about this much of its recent past.
_RATE_MEMORY_S = 0.3
# Less than this is a trickle, and counts as silence.
_SIGN_OF_LIFE_BYTES = 16 * 1024

# Told a kept block's plain length, and the seconds that decoding it took.
OnBlock = Callable[[int, float], None]


class RangeRead:
    """One request for a span. One thread runs it, while another watches its clocks and may stop it."""

    def __init__(self, span: Span, target: Target) -> None:
        self.span = span
        self.target = target
        self.source, self._index, self._piece, self._delta = target
        # The first block that has not been kept.
        self.next = span.blocks.start
        # The blocks before it that were passed over, since a delta's bases are not as they were.
        self.unmatched: list[int] = []
        # These count bytes on the wire.
        self.length = len(self._range_of(span.blocks))
        self.received = self._received_when_kept = 0
        # It began elsewhere, while the region's replica was still being made.
        self.began_while_filling = span.item.file.get("filling", False) and not self._piece
        # It is decoding or writing a block, and not waiting for the network.
        self.is_occupied = False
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
        return ReadProgress(self.age, self.rate, self.length - self.received, self.received - self._received_when_kept)

    @property
    def has_unread_bytes(self) -> bool:
        connection = self._connection
        return connection is not None and connection.has_unread_bytes

    def run(self, pool: Pool, scratch: memoryview, on_answer: Callable[[float], None], on_block: OnBlock) -> None:
        """Raises a `Fault` for what the source or the network did. Any other error is the sink's."""
        item = self.span.item
        response = self._ask(pool)
        self._answered_at = time.monotonic()
        on_answer(self._answered_at - self._started_at)
        coded = memoryview(bytearray(min(self.length, BLOCK_BYTES) if self._index else 0))
        for block in self.span.blocks:
            view = scratch[: block_length(item.file["size"], block)]
            places = item.sink.places(block, view)
            method = self._index.method_of(block) if self._index else STORED
            landing = places if method == STORED else [coded[: len(self._range_of(range(block, block + 1)))]]
            for place in landing:
                self._fill(response, place)
            self.is_occupied = True
            # Only files are read by delta, and a file's block has one place.
            has_reference = not self._delta or self._delta.read_reference(block, places[0])
            decoding_seconds = _decode(method, landing[0], places, view) if has_reference and method != STORED else 0.0
            crc = 0
            for place in places:
                crc = crc32(place, crc)
            if is_right := has_reference and crc == item.block_sums[block]:
                item.sink.keep(block, view)
            elif needs_reference(method):
                self.unmatched.append(block)
            else:
                raise Fault("wrong", f"the block at byte {block * BLOCK_BYTES} failed its checksum")
            self.is_occupied = False
            self.next, self._received_when_kept = block + 1, self.received
            if is_right:
                on_block(len(view), decoding_seconds)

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

    def _range_of(self, blocks: range) -> range:
        """Where these blocks lie in the source's object."""
        if self._index:
            return self._index.range_of(blocks)
        start = (blocks.start - (self._piece.blocks.start if self._piece else 0)) * BLOCK_BYTES
        return range(start, start + bytes_in(self.span.item.file["size"], blocks))

    @property
    def _object_size(self) -> int:
        if self._piece:
            return len(self._range_of(self._piece.blocks))
        return self._index.object_size if self._index else self.span.item.file["size"]

    def _ask(self, pool: Pool) -> HTTPResponse:
        first = self._range_of(self.span.blocks).start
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
                    check_reply(response, self.source, first, last, self._object_size)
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


def _decode(method: int, coded: memoryview, places: Sequence[memoryview], scratch: memoryview) -> float:
    """Puts a coded block in its places, and gives the seconds that it took."""
    started_at = time.perf_counter()
    try:
        decode_block(method, coded, scratch if len(places) > 1 else places[0])
    except BadCoding as error:
        raise Fault("wrong", str(error)) from None
    if len(places) > 1:
        for place in places:
            place[:], scratch = scratch[: len(place)], scratch[len(place) :]
    return time.perf_counter() - started_at
