"""Turns a delta's reference into its block. NumPy is imported late, since a cold start has no use for this."""

from .block_index import BadCoding


def apply_changes(changes: memoryview, block: memoryview) -> None:
    """A change is two bytes: how many bytes to pass over, and what to XOR the next one with."""
    import numpy

    pairs = numpy.frombuffer(changes, "u1")
    places = pairs[::2].astype(numpy.intp)
    places[1:] += 1
    places.cumsum(out=places)
    if places[-1] >= len(block):
        raise BadCoding("a change is outside its block")
    numpy.frombuffer(block, "u1")[places] ^= pairs[1::2]


def xor_into(block: memoryview, other: memoryview) -> None:
    import numpy

    target = numpy.frombuffer(block, "u1")
    target ^= numpy.frombuffer(other, "u1")
