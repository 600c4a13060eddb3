"""Sends the parts of files straight to a store."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypedDict
from urllib.parse import urlsplit

from ..errors import RESUMES, WarmstartError, message_of
from ..net.connections import NETWORK_ERRORS, Pool, retry_after
from ..observer import Advance
from ..quantities import backoff, in_pages
from .scan import LocalFile, changed, check_unchanged

_PARTS_AT_ONCE = 16
# The service's limit on the blobs in one request.
BATCH_BLOBS = 100
_SILENCE_S = 15.0
# Small enough that a slow uplink still shows a sign of life in that time.
_PIECE_BYTES = 256 * 1024
# Rounds in a row in which no part gets through, and the time that they may take.
_PATIENCE_ROUNDS, _PATIENCE_S = 10, 60.0
# A store that acknowledges a part this often and still lacks it will not keep it the next time.
_MAX_SENDS_OF_A_PART = 4


class Part(TypedDict):
    offset: int
    length: int
    url: str


# Asks the service which parts these files lack. One that needs nothing more is left out.
AskForParts = Callable[[list[LocalFile]], list[tuple[LocalFile, list[Part]]]]
# Tries a part, by its offset and length, as a patch. Gives whether it needs no PUT any more, and the bytes sent.
SendPatch = Callable[[LocalFile, int, int], tuple[bool, int]]


class _Failure(NamedTuple):
    file: LocalFile
    reason: str
    wait: float = 0.0
    # The URLs have expired or the upload has ended, so the round's other parts need not be tried.
    is_refusal: bool = False

    def as_error(self) -> WarmstartError:
        return WarmstartError("transfer_failed", f"Cannot upload {self.file.location} to {self.reason}.", RESUMES)


def send_files(
    pool: Pool,
    files: Sequence[LocalFile],
    ask: AskForParts,
    on_sent: Advance = lambda _: None,
    patch: SendPatch = lambda *_: (False, 0),
) -> int:
    """Sends files straight to the store, and gives the bytes sent. Asking what is lacking is also how it resumes."""
    try:
        return sum(_send_batch(pool, batch, ask, on_sent, patch) for batch in in_pages(files, BATCH_BLOBS))
    finally:
        check_unchanged(files)


def _send_batch(pool: Pool, files: list[LocalFile], ask: AskForParts, on_sent: Advance, patch: SendPatch) -> int:
    sends: Counter[tuple[str, int]] = Counter()
    total, failed_rounds, failing_since = 0, 0, time.monotonic()
    while uploads := ask(files):
        files = [file for file, _ in uploads]
        tasks, done_before = [(file, part) for file, parts in uploads for part in parts], sends.total()
        sent, failure = _round(pool, tasks, sends, on_sent, patch)
        total += sent
        if sends.total() > done_before:
            failed_rounds, failing_since = 0, time.monotonic()
        if failure:
            failed_rounds += 1
            if failed_rounds >= _PATIENCE_ROUNDS or time.monotonic() - failing_since > _PATIENCE_S:
                raise failure.as_error()
            time.sleep(max(failure.wait, backoff(failed_rounds)))
    return total


def _round(
    pool: Pool, parts: list[tuple[LocalFile, Part]], sends: Counter[tuple[str, int]], on_sent: Advance, patch: SendPatch
) -> tuple[int, _Failure | None]:
    failures: list[_Failure] = []

    def send(task: tuple[LocalFile, Part]) -> int:
        file, part = task
        if len(failures) >= _PARTS_AT_ONCE or any(each.is_refusal for each in failures):
            return 0
        if sends[file.path, part["offset"]] == _MAX_SENDS_OF_A_PART:
            host = urlsplit(part["url"]).netloc
            raise _Failure(file, f"{host}: it accepts a part and then does not have it").as_error()
        is_done, patched = patch(file, part["offset"], part["length"])
        if not is_done and (failure := _put(pool, file, part)):
            failures.append(failure)
            return patched
        sends[file.path, part["offset"]] += 1
        on_sent(part["length"])
        return patched + (0 if is_done else part["length"])

    with ThreadPoolExecutor(_PARTS_AT_ONCE, "warmstart-upload") as senders:
        sent = sum(senders.map(send, parts))
    return sent, failures[-1] if failures else None


def _put(pool: Pool, file: LocalFile, part: Part) -> _Failure | None:
    url, headers = urlsplit(part["url"]), {"content-length": str(part["length"])}
    try:
        response, _ = pool.exchange("PUT", url, _pieces(file, part), headers, _SILENCE_S)
    except NETWORK_ERRORS as error:
        return _Failure(file, f"{url.netloc}: {message_of(error)}")
    if (status := response.status) < 300:
        return None
    return _Failure(file, f"{url.netloc}: it answered {status}", retry_after(response), status in (400, 401, 403, 404))


def _pieces(file: LocalFile, part: Part) -> Iterator[memoryview]:
    buffer = memoryview(bytearray(min(_PIECE_BYTES, part["length"])))
    try:
        with open(file.location, "rb") as reader:
            reader.seek(part["offset"])
            for done in range(0, part["length"], _PIECE_BYTES):
                piece = buffer[: part["length"] - done]
                if reader.readinto(piece) < len(piece):
                    raise changed(file)
                yield piece
    except OSError:
        raise changed(file) from None
