"""Reads a few bytes of files that are in a store, for a publish to look at."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from ..api import Api
from ..download.faults import Fault, check_reply
from ..errors import WarmstartError, message_of
from ..net.connections import NETWORK_ERRORS, target_of
from ..plans import PlanFile
from ..quantities import backoff, in_pages
from .scan import LocalFile

_READS_AT_ONCE = 16
# Few enough that the last is read long before its URL expires.
_SIGNED_AT_ONCE = 250
_SILENCE_S = 30.0
_TRIES = 3

# A file, an offset and a length.
Range = tuple[LocalFile, int, int]
ReadRanges = Callable[[Sequence[Range]], list[bytes]]


class Unreadable(WarmstartError):
    """The service may reach a store that this machine cannot."""


def stored_reader(api: Api, sign: Callable[[list[str]], dict[str, PlanFile]], problem: str) -> ReadRanges:
    """`sign` gives the sources of files by their paths. `problem` starts the message if one cannot be read."""

    def read(signed: PlanFile, wanted: Range, tries: int = 1) -> bytes:
        try:
            return _read_once(api, signed, wanted)
        except (Fault, *NETWORK_ERRORS) as error:
            if tries == _TRIES:
                hint = "Try again where the store can be reached, or pass --force."
                raise Unreadable("bad_source", f"{problem}: {message_of(error)}.", hint) from None
        time.sleep(backoff(tries))
        return read(signed, wanted, tries + 1)

    def read_all(ranges: Sequence[Range]) -> list[bytes]:
        contents: list[bytes] = []
        with ThreadPoolExecutor(_READS_AT_ONCE, "warmstart-inspect") as readers:
            for page in in_pages(ranges, _SIGNED_AT_ONCE):
                signed = sign(list({file.path for file, _, _ in page}))
                contents += readers.map(read, [signed[file.path] for file, _, _ in page], page)
        return contents

    return read_all


def _read_once(api: Api, signed: PlanFile, wanted: Range) -> bytes:
    """The bytes are less than a block, which has the checksum, so only the reply's status and range are checked."""
    file, offset, length = wanted
    if not signed.get("sources"):
        raise Fault("wrong", "the plan gives no source")
    source, last = signed["sources"][0], offset + length - 1
    url = urlsplit(source["url"])
    connection = api.pool.take(url, _SILENCE_S)
    try:
        connection.request(
            "GET", target_of(url), None, {**source.get("headers", {}), "range": f"bytes={offset}-{last}"}
        )
        with connection.getresponse() as response:
            # Before the body, which is the whole file if the range was ignored.
            check_reply(response, source, offset, last, file.size)
            content = response.read(length + 1)
        if len(content) != length:
            raise Fault("wrong", "it sent other than what was asked for")
    except BaseException:
        connection.close()
        raise
    api.pool.give_back(connection)
    return content
