"""The index of a compact form: how each block is coded, and where it lies."""

import struct
from itertools import accumulate

from ..checksums import block_count, block_length

# The number of the layout, by which a client says that it can read it.
COMPACT_FORMAT = 1
# That of a delta, whose blocks may also be coded against their references: bytes of earlier blobs.
DELTA_FORMAT = 2
# The block is stored as it is. Any other method of format 1 is the width of its elements, and the number of its planes.
STORED = 0
WIDTHS = (1, 2, 4)
# The block is its reference, and takes no bytes.
SAME = 8
# The block is its reference, but for a list of changed bytes.
SPARSE = 9
# The planes are those of the block's XOR with its reference. By method, their number.
XORED = {17: 1, 18: 2, 20: 4}
_METHODS = {COMPACT_FORMAT: {STORED, *WIDTHS}, DELTA_FORMAT: {STORED, *WIDTHS, SAME, SPARSE, *XORED}}
# One byte for the method, and three for the coded length.
ENTRY_BYTES = 4
_LENGTH_MASK = 0xFFFFFF


class BadCoding(Exception):
    """An index or a coded block is not what an encoder writes."""


def needs_reference(method: int) -> bool:
    return method >= SAME


def _is_possible_length(method: int, coded: int, plain: int) -> bool:
    if method == STORED:
        return coded == plain
    return coded == 0 if method == SAME else 0 < coded < plain


class BlockIndex:
    """Coded blocks follow one another in their object, so a run of a blob's blocks is one range of it."""

    def __init__(self, entries: bytes, size: int, format: int = COMPACT_FORMAT) -> None:
        """Raises unless the entries fit a blob of this size. No block is longer coded, which bounds memory."""
        if len(entries) != block_count(size) * ENTRY_BYTES:
            raise BadCoding("its index is for a file of another size")
        self._methods = entries[::ENTRY_BYTES]
        lengths = [entry & _LENGTH_MASK for (entry,) in struct.iter_unpack(">I", entries)]
        for block, (method, coded) in enumerate(zip(self._methods, lengths, strict=True)):
            if method not in _METHODS[format] or not _is_possible_length(method, coded, block_length(size, block)):
                raise BadCoding(f"its index is wrong at block {block}")
        # Where each block starts in the object, and last where the object ends.
        self._offsets = list(accumulate(lengths, initial=0))

    @property
    def object_size(self) -> int:
        return self._offsets[-1]

    def method_of(self, block: int) -> int:
        return self._methods[block]

    def range_of(self, blocks: range) -> range:
        return range(self._offsets[blocks.start], self._offsets[blocks.stop])
