"""Decodes one block. Its bytes may be anything, so nothing here grows past the block, and the caller checks its CRC32.

ISA-L inflates without the GIL, so threads decode side by side.
"""

from isal.igzip_lib import IgzipDecompressor, IsalError

from .block_index import SAME, SPARSE, STORED, XORED, BadCoding
from .changes import apply_changes, xor_into
from .planes import Packed, Plane, interleave, load_numpy, plane_length

# A coded plane starts with one byte for its kind, and three for its length.
_PLANE_HEADER_BYTES = 4
# A plane of bytes is stored if it is as long as its plain bytes, and otherwise deflated.
_BYTES, _PACKED = 0, 1
# A packed plane starts with the byte that each nibble stands for, and then the number of its exceptions.
_TABLE_BYTES, _HEAD_BYTES = 16, 18
# Three bytes for its place in the plane, and one for its value.
_EXCEPTION_BYTES = 4
# A sparse block starts with the number of its changes. Each of their two bytes has a plane.
_COUNT_BYTES, _CHANGE_BYTES = 3, 2


def decode_block(method: int, coded: memoryview, block: memoryview) -> None:
    """Fills `block`, which has the plain block's length, or raises `BadCoding`.

    If the method needs a reference, `block` must hold that to begin with.
    """
    if method == STORED:
        if len(coded) != len(block):
            raise BadCoding("a stored block has another length")
        block[:] = coded
    elif method == SAME:
        if len(coded):
            raise BadCoding("an unchanged block has bytes")
    elif method == SPARSE:
        count = int.from_bytes(coded[:_COUNT_BYTES], "big")
        if not 0 < count <= len(block):
            raise BadCoding("a block has an impossible number of changes")
        apply_changes(_joined(coded[_COUNT_BYTES:], _CHANGE_BYTES, count * _CHANGE_BYTES), block)
    elif method in XORED:
        xor_into(block, _joined(coded, XORED[method], len(block)))
    else:
        _join_into(coded, method, block)


def _join_into(coded: memoryview, width: int, block: memoryview) -> None:
    lengths = [plane_length(len(block), width, plane) for plane in range(width)]
    interleave(list(map(_decode_plane, _coded_planes(coded, width), lengths)), block)


def _joined(coded: memoryview, width: int, length: int) -> memoryview:
    # What follows needs it in any case.
    load_numpy()
    _join_into(coded, width, joined := memoryview(bytearray(length)))
    return joined


def _coded_planes(coded: memoryview, width: int) -> list[memoryview]:
    planes, end = [], 0
    for _ in range(width):
        start = end + _PLANE_HEADER_BYTES
        if start > len(coded):
            raise BadCoding("a block lacks a plane")
        end = start + int.from_bytes(coded[end + 1 : start], "big")
        planes.append(coded[start - _PLANE_HEADER_BYTES : end])
    if end != len(coded):
        raise BadCoding("a block is not as long as its planes")
    return planes


def _decode_plane(coded: memoryview, length: int) -> Plane:
    kind, body = coded[0], coded[_PLANE_HEADER_BYTES:]
    if kind == _PACKED:
        return _decode_packed(body, length)
    if kind != _BYTES:
        raise BadCoding("a plane is of an unknown kind")
    return body if len(body) == length else memoryview(_inflate(body, length))


def _decode_packed(body: memoryview, length: int) -> Packed:
    end = _HEAD_BYTES + _EXCEPTION_BYTES * int.from_bytes(body[_TABLE_BYTES:_HEAD_BYTES], "big")
    if end > len(body):
        raise BadCoding("a plane lacks its table or its exceptions")
    return Packed(length, bytes(body[:_TABLE_BYTES]), body[_HEAD_BYTES:end], _inflate(body[end:], (length + 1) // 2))


def _inflate(coded: memoryview, length: int) -> bytes:
    inflater = IgzipDecompressor()
    try:
        # Room for one byte more lets it reach the stream's end, or show that the stream is too long.
        plane = inflater.decompress(coded, length + 1)
    except IsalError:  # type: ignore[misc]
        raise BadCoding("a plane cannot be inflated") from None
    if len(plane) != length or not inflater.eof:
        raise BadCoding("a plane cannot be inflated")
    return plane
