"""Puts byte planes together. Plane k of a block holds the bytes whose place, divided by the width, leaves k.

NumPy does that six times as fast as Python's slices, and without the GIL. But importing it takes as long as it saves on
a few hundred blocks, so a process that has no other use for it begins with slices.
"""

from collections.abc import Sequence
from importlib import import_module
from itertools import count

_BLOCKS_BEFORE_NUMPY = 256
_blocks = count()
_has_numpy = False


def plane_length(block_length: int, width: int, plane: int) -> int:
    return len(range(plane, block_length, width))


def load_numpy() -> None:
    global _has_numpy
    import_module("numpy")
    _has_numpy = True


def interleave(planes: Sequence[memoryview], block: memoryview) -> None:
    # One thread imports it, while the others go on.
    if next(_blocks) == _BLOCKS_BEFORE_NUMPY:
        load_numpy()
    (by_shifts if _has_numpy else by_slices)(planes, block)


def by_slices(planes: Sequence[memoryview], block: memoryview) -> None:
    # A memoryview's own slices with a step are far slower than a bytearray's.
    whole = bytearray(len(block))
    for number, plane in enumerate(planes):
        whole[number :: len(planes)] = plane
    block[:] = whole


def by_shifts(planes: Sequence[memoryview], block: memoryview) -> None:
    """Shifts whole elements, which NumPy does three times as fast as it copies to every nth byte."""
    import numpy

    width, length = len(planes), len(planes[-1])
    elements = numpy.frombuffer(block, f"<u{width}", length)
    elements[:] = numpy.frombuffer(planes[-1], "u1")
    for plane in reversed(planes[:-1]):
        elements <<= 8
        elements |= numpy.frombuffer(plane, "u1", length)
    # A file may end in part of an element.
    block[length * width :] = b"".join(plane[length:] for plane in planes)
