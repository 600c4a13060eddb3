"""Classes the ways in which a read can fail."""

from http.client import HTTPResponse
from typing import Literal

from ..errors import quoted
from ..net.connections import retry_after
from ..plans import Source

FaultKind = Literal["refused", "throttled", "wrong", "stalled", "slow", "superseded", "unlucky"]


class Fault(Exception):
    """Why a read failed, by what to do about it.

    `refused`: get new URLs. `throttled`: slow down. `wrong`: this copy cannot be trusted. `slow`: another connection
    takes over. `superseded`: a nearer source does. `stalled` and `unlucky`: try again.
    """

    def __init__(self, kind: FaultKind, message: str, wait: float = 0.0) -> None:
        super().__init__(message)
        self.kind = kind
        self.wait = wait


def _bare(etag: str) -> str:
    # A CDN that may compress marks the object's ETag as weak, with `W/`.
    return etag.removeprefix("W/").replace('"', "")


def check_reply(response: HTTPResponse, source: Source, first: int, last: int, size: int) -> None:
    """Raises unless the reply brings the bytes from `first` to `last` of a file of `size`."""
    status = response.status
    answered = f"it answered {status}"
    # The ETag is compared here too, since a server may ignore If-Match.
    demanded, etag = _bare(source.get("headers", {}).get("if-match", "")), _bare(response.getheader("etag", ""))
    if status == 412 or (status < 300 and demanded and etag and etag != demanded):
        raise Fault("wrong", "it has been overwritten")
    # An expired URL gets 403 from S3, and 400 from some others.
    if status in (400, 401, 403):
        raise Fault("refused", answered)
    if status in (429, 503):
        raise Fault("throttled", answered, retry_after(response))
    if status >= 500 or status == 408:
        raise Fault("unlucky", answered)
    if status == 200:
        if (first, last) != (0, size - 1):
            raise Fault("wrong", "it ignored the Range header")
    elif status == 206:
        sent = response.getheader("content-range", "")
        if sent not in (f"bytes {first}-{last}/{size}", f"bytes {first}-{last}/*"):
            raise Fault("wrong", f"its Content-Range was {quoted(sent)}, not bytes {first}-{last}/{size}")
    else:
        raise Fault("wrong", answered)
    if (response.length or 0) > last - first + 1:
        raise Fault("wrong", "it sent more than was asked for")
