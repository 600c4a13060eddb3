"""Reading a file by its delta: which blocks this disk has the bases for, and how their references are read."""

import os
from binascii import a2b_base64
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from ..checksums import BLOCK_BYTES, block_count, block_length, bytes_in
from ..compact.block_index import DELTA_FORMAT, BadCoding, BlockIndex, needs_reference
from ..plans import DeltaForm, PlanFile, Segment, Source
from .tuning import MOST_BLOCKS

# Below this share of the plain bytes, a delta costs the link next to nothing, and the disk sets its pace.
_LIGHT_SHARE = 1 / 8

# By digest, where this disk should have each earlier file.
Bases = Mapping[str, str]


class Delta:
    """A file's delta, with the `locations` of its bases, in its order."""

    def __init__(self, form: DeltaForm, size: int, locations: Sequence[str | None]) -> None:
        self.index = BlockIndex(a2b_base64(form["index"]), size, DELTA_FORMAT)
        # The blocks whose bases proved to be changed or gone.
        self.unmatched: set[int] = set()
        self._form = form
        self._size = size
        self._locations = dict(enumerate(locations))
        self._ends = [segment["offset"] + segment["length"] for segment in form["map"]]

    def source_in(self, file: PlanFile) -> Source | None:
        """A renewed plan may have another delta, or none."""
        return file["delta"]["source"] if "delta" in file and file["delta"]["index"] == self._form["index"] else None

    def is_light(self, blocks: range) -> bool:
        return len(self.index.range_of(blocks)) <= _LIGHT_SHARE * bytes_in(self._size, blocks)

    def blocks_in_request(self, blocks: range, most: int) -> int:
        """How many of these bring about as many bytes as `most` plain ones would."""
        counts = range(1, min(len(blocks), MOST_BLOCKS) + 1)
        return bisect_right(counts, most * BLOCK_BYTES, key=lambda count: len(self.index.range_of(blocks[:count])))

    def has_bases_of(self, block: int) -> bool:
        return all(self._locations.get(segment["base"]) for segment in self._segments_of(block))

    def read_reference(self, block: int, view: memoryview) -> bool:
        """Fills `view` with the block's reference, if it needs one. Says whether the bases had it all."""
        if not needs_reference(self.index.method_of(block)):
            return True
        first, end = block * BLOCK_BYTES, 0
        for segment in self._segments_of(block):
            offset = segment["offset"] - first
            start = max(end, offset)
            view[end:start] = bytes(start - end)
            end = min(len(view), offset + segment["length"])
            location = self._locations.get(segment["base"]) or ""
            if not _read_fully(location, segment["baseOffset"] + start - offset, view[start:end]):
                return False
        view[end:] = bytes(len(view) - end)
        return True

    def _segments_of(self, block: int) -> Iterator[Segment]:
        if not needs_reference(self.index.method_of(block)):
            return
        start, segments = block * BLOCK_BYTES, self._form["map"]
        for at in range(bisect_right(self._ends, start), len(segments)):
            if segments[at]["offset"] >= start + block_length(self._size, block):
                return
            yield segments[at]


def bases_of(files: Iterable[PlanFile]) -> set[str]:
    return {digest for file in files if "delta" in file for digest in file["delta"]["bases"]}


def delta_of(file: PlanFile, bases: Bases) -> Delta | None:
    """Nothing unless the file has a sound delta that is worth reading, and the disk has one of its bases."""
    if "delta" not in file:
        return None
    locations = [at if (at := bases.get(digest)) and os.path.isfile(at) else None for digest in file["delta"]["bases"]]
    with suppress(BadCoding, ValueError):
        delta = Delta(file["delta"], file["size"], locations)
        # Each worker of a cold region would fetch a heavy delta across the link, which the fill crosses once for all.
        if any(locations) and ("fill" not in file or delta.is_light(range(block_count(file["size"])))):
            return delta
    return None


def _read_fully(location: str, offset: int, view: memoryview) -> bool:
    with suppress(OSError), open(location, "rb") as reader:
        reader.seek(offset)
        return reader.readinto(view) == len(view)
    return False
