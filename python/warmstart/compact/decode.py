"""Decodes one block. Its bytes may be anything, so nothing here grows past the block, and the caller checks its CRC32.

ISA-L inflates without the GIL, so threads decode side by side.
"""

from isal.igzip_lib import IgzipDecompressor, IsalError

from .block_index import STORED, BadCoding
from .planes import interleave, plane_length

# A coded plane starts with its length. One that is as long as its plain bytes is stored, and any other is deflated.
_PLANE_HEADER_BYTES = 4


def decode_block(method: int, coded: memoryview, block: memoryview) -> None:
    """Fills `block`, which has the plain block's length, or raises `BadCoding`."""
    if method == STORED:
        if len(coded) != len(block):
            raise BadCoding("a stored block has another length")
        block[:] = coded
        return
    lengths = [plane_length(len(block), method, plane) for plane in range(method)]
    interleave(list(map(_decode_plane, _coded_planes(coded, method), lengths)), block)


def _coded_planes(coded: memoryview, width: int) -> list[memoryview]:
    planes, end = [], 0
    for _ in range(width):
        start = end + _PLANE_HEADER_BYTES
        if start > len(coded):
            raise BadCoding("a block lacks a plane")
        end = start + int.from_bytes(coded[end:start], "big")
        planes.append(coded[start:end])
    if end != len(coded):
        raise BadCoding("a block is not as long as its planes")
    return planes


def _decode_plane(coded: memoryview, length: int) -> memoryview:
    if len(coded) == length:
        return coded
    inflater = IgzipDecompressor()
    try:
        # Room for one byte more lets it reach the stream's end, or show that the stream is too long.
        plane = inflater.decompress(coded, length + 1)
    except IsalError:  # type: ignore[misc]
        raise BadCoding("a plane cannot be inflated") from None
    if len(plane) != length or not inflater.eof:
        raise BadCoding("a plane cannot be inflated")
    return memoryview(plane)
