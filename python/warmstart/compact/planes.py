"""Puts byte planes together. Plane k of a block holds the bytes whose place, divided by the width, leaves k.

NumPy does that six times as fast as Python's slices, and without the GIL. But importing it takes as long as it saves on
dozens of blocks, so a process that has no other use for it begins with slices.
"""

import struct
from binascii import hexlify
from collections.abc import Sequence
from functools import lru_cache
from importlib import import_module
from itertools import count
from typing import NamedTuple

from .block_index import BadCoding

_BLOCKS_BEFORE_NUMPY = 64
# The blocks of a model have few tables between them.
_TABLES_KEPT = 8
_blocks = count()
_has_numpy = False


class Packed(NamedTuple):
    """A plane with a nibble for each byte."""

    length: int
    # The byte that each nibble stands for.
    table: bytes
    # The bytes that are not in the table, each after its place.
    exceptions: memoryview
    # Two nibbles in each byte, the first in its high half.
    pairs: bytes


Plane = memoryview | Packed


def plane_length(block_length: int, width: int, plane: int) -> int:
    return len(range(plane, block_length, width))


def load_numpy() -> None:
    global _has_numpy
    import_module("numpy")
    _has_numpy = True


def interleave(planes: Sequence[Plane], block: memoryview) -> None:
    # All threads wait for the import, which would otherwise have to win the GIL from them again and again.
    if not _has_numpy and next(_blocks) >= _BLOCKS_BEFORE_NUMPY:
        load_numpy()
    (by_shifts if _has_numpy else by_slices)(planes, block)
    for number, plane in enumerate(planes):
        if isinstance(plane, Packed):
            _put_exceptions(plane.exceptions, block[number :: len(planes)])


def _put_exceptions(exceptions: memoryview, plane: memoryview) -> None:
    for (exception,) in struct.iter_unpack(">I", exceptions):
        if exception >> 8 >= len(plane):
            raise BadCoding("an exception is outside its plane")
        plane[exception >> 8] = exception & 0xFF


def _bytes_of(plane: Plane) -> memoryview:
    """Leaves out a packed plane's exceptions. Hexadecimal digits are the fastest way to give each nibble a byte."""
    if not isinstance(plane, Packed):
        return plane
    return memoryview(hexlify(plane.pairs).translate(bytes.maketrans(b"0123456789abcdef", plane.table)))[: plane.length]


def by_slices(planes: Sequence[Plane], block: memoryview) -> None:
    # A memoryview's own slices with a step are far slower than a bytearray's.
    whole = bytearray(len(block))
    for number, plane in enumerate(planes):
        whole[number :: len(planes)] = _bytes_of(plane)
    block[:] = whole


@lru_cache(maxsize=_TABLES_KEPT)
def _fours_of(table: bytes, width: int) -> memoryview:
    """The four elements that each two pairs stand for."""
    import numpy

    ones = numpy.frombuffer(table, "u1").astype(f"u{2 * width}")
    twos = (ones[:, None] | ones << 8 * width).ravel()
    fours = numpy.empty((256, 256, 2), f"<u{2 * width}")
    fours[..., 0], fours[..., 1] = twos, twos[:, None]
    return fours.data


def by_shifts(planes: Sequence[Plane], block: memoryview) -> None:
    """Shifts whole elements, which NumPy does three times as fast as it copies to every nth byte."""
    import numpy

    width, last = len(planes), planes[-1]
    length, others = len(block) // width, list(map(_bytes_of, planes[:-1]))
    elements = numpy.frombuffer(block, f"<u{width}", length)
    if isinstance(last, Packed) and length % 4 == 0:
        # Four nibbles become four elements, straight in the block. All are in the table, and "clip" is the fastest.
        fours = numpy.frombuffer(_fours_of(last.table, width), elements.dtype).reshape(-1, 4)
        fours.take(numpy.frombuffer(last.pairs, "<u2"), axis=0, out=elements.reshape(-1, 4), mode="clip")
    else:
        elements[:] = numpy.frombuffer(_bytes_of(last), "u1")
    for plane in reversed(others):
        elements <<= 8
        elements |= numpy.frombuffer(plane, "u1", length)
    # A file may end in part of an element.
    block[length * width :] = b"".join(plane[length:] for plane in others)
