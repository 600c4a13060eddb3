"""A part that stored blobs have much of goes through the service as a patch: where those bytes are, and the others."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

from ..api import Api
from ..checksums import CHUNK_BYTES
from ..errors import WarmstartError
from .scan import LocalFile, read

# The service's limits on a patch.
_MAX_BYTES, _MAX_SEGMENTS = CHUNK_BYTES, 512
# A part of which less is stored already goes straight to the store, and spares the service its bytes.
_LEAST_STORED_SHARE = 1 / 32


class Segment(NamedTuple):
    """A range of a file, and where it is in a stored blob."""

    offset: int
    length: int
    base: str
    base_offset: int

    def cut(self, start: int, end: int) -> "Segment":
        start, end = max(start, self.offset), min(end, self.offset + self.length)
        return Segment(start, end - start, self.base, self.base_offset + start - self.offset)

    def in_base(self) -> dict[str, object]:
        return {"base": self.base, "baseOffset": self.base_offset, "length": self.length}


# By a file's digest, the ranges of it that stored blobs have, in order.
Unchanged = Mapping[str, Sequence[Segment]]


def send_patch(
    api: Api, route: str, unchanged: Unchanged, file: LocalFile, offset: int, length: int
) -> tuple[bool, int]:
    """Sends a part as a patch, if that is worth it. Gives whether it needs no PUT any more, and the bytes sent."""
    end = offset + length
    inside = [
        each.cut(offset, end) for each in unchanged.get(file.digest, ()) if offset - each.length < each.offset < end
    ]
    segments = sorted(sorted(inside, key=lambda each: -each.length)[:_MAX_SEGMENTS])
    stored = sum(each.length for each in segments)
    if stored < _LEAST_STORED_SHARE * length or length - stored > _MAX_BYTES:
        return False, 0
    starts = [offset, *(each.offset + each.length for each in segments)]
    gaps = zip(starts, [*(each.offset for each in segments), end], strict=True)
    content = b"".join(read(file, start, stop - start) for start, stop in gaps if stop > start)
    described = [{"offset": each.offset, **each.in_base()} for each in segments]
    body = {"digest": file.digest, "offset": offset, "segments": described}
    try:
        # One try, since a proxy may refuse so large a body, and the PUT has retries of its own.
        reply = api.call("POST", f"{route}/patches", body, content=content, once=True)
    except WarmstartError:
        return False, 0
    return not cast(dict[str, bool], reply)["declined"], len(content)
