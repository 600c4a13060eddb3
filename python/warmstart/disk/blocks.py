"""Files that are being filled. Only checked blocks are written, so their bytes are the record of progress."""

import os
import stat
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import groupby

from ..checksums import (
    BLOCK_BYTES,
    BLOCKS_PER_CHUNK,
    block_count,
    block_length,
    block_sums,
    crc32,
    split_chunk_sums,
)
from ..wire import PlanFile
from .files import remove, stats_at

# By a chunk's SHA-256, the files that should have it, and at which block.
Donors = Mapping[bytes, Sequence[tuple[str, int]]]


class FileSink:
    """Writes blocks into a file, which is open only from its first block to its last."""

    def __init__(self, location: str) -> None:
        self._location = location
        self._descriptor: int | None = None
        self._opening = threading.Lock()

    def places(self, block: int, scratch: memoryview) -> Sequence[memoryview]:
        return (scratch,)

    def keep(self, block: int, scratch: memoryview) -> None:
        with self._opening:
            if self._descriptor is None:
                self._descriptor = os.open(self._location, os.O_WRONLY | os.O_CREAT, 0o666)
            descriptor = self._descriptor
        done = 0
        while done < len(scratch):
            done += os.pwrite(descriptor, scratch[done:], block * BLOCK_BYTES + done)

    def close(self) -> None:
        with self._opening:
            descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)


def as_runs(blocks: Iterable[int]) -> list[range]:
    runs: list[range] = []
    for block in blocks:
        start = runs.pop().start if runs and runs[-1].stop == block else block
        runs.append(range(start, block + 1))
    return runs


def wrong_blocks(location: str, file: PlanFile) -> list[int]:
    buffer = memoryview(bytearray(min(file["size"], BLOCK_BYTES)))
    wrong = []
    with open(location, "rb") as reader:
        for block, expected in enumerate(block_sums(file["crc32"])):
            view = buffer[: block_length(file["size"], block)]
            if reader.readinto(view) < len(view) or crc32(view, 0) != expected:
                wrong.append(block)
    return wrong


def missing_runs(location: str, file: PlanFile) -> list[range]:
    """What a file that an interrupted download may have left still lacks."""
    stats = stats_at(location)
    # A link would be written through, into a file that others use.
    if stats is None or not stat.S_ISREG(stats.st_mode) or stats.st_nlink > 1 or not os.access(location, os.W_OK):
        remove(location)
        return [range(block_count(file["size"]))]
    if stats.st_size > file["size"]:
        os.truncate(location, file["size"])
    return as_runs(wrong_blocks(location, file))


def index_donors(files: Iterable[tuple[str, str]]) -> Donors:
    """From each file's location and chunk sums."""
    donors: dict[bytes, list[tuple[str, int]]] = {}
    for location, chunks in files:
        with suppress(TypeError, ValueError):
            for index, chunk in enumerate(split_chunk_sums(chunks)):
                donors.setdefault(chunk, []).append((location, index * BLOCKS_PER_CHUNK))
    return donors


def borrow_blocks(
    location: str, file: PlanFile, runs: list[range], donors: Donors, needs_proof: bool = False
) -> list[range]:
    """Copies the blocks that other files on this disk have, and gives the rest. A donor may have changed or gone.

    With `needs_proof` another user may have written one, so a chunk is taken only if it has its SHA-256.
    """
    if not donors or "chunks" not in file:
        return runs
    chunks, sums = split_chunk_sums(file["chunks"]), block_sums(file["crc32"])
    buffer, sink = memoryview(bytearray(BLOCK_BYTES * BLOCKS_PER_CHUNK)), FileSink(location)

    def lacking(chunk: int, blocks: list[int]) -> list[int]:
        for donor, first in donors.get(chunks[chunk], ()) if chunk < len(chunks) else ():
            if not blocks:
                break
            view = _read_at(donor, first, buffer[: file["size"] - chunk * len(buffer)])
            if needs_proof and sha256(view).digest() != chunks[chunk]:
                continue
            pieces = {block: view[block % BLOCKS_PER_CHUNK * BLOCK_BYTES :][:BLOCK_BYTES] for block in blocks}
            blocks = [
                block
                for block, piece in pieces.items()
                if len(piece) < block_length(file["size"], block) or crc32(piece, 0) != sums[block]
            ]
            for block in sorted(pieces.keys() - blocks):
                sink.keep(block, pieces[block])
        return blocks

    by_chunk = groupby((block for run in runs for block in run), lambda block: block // BLOCKS_PER_CHUNK)
    try:
        return as_runs(block for chunk, blocks in by_chunk for block in lacking(chunk, list(blocks)))
    finally:
        sink.close()


def _read_at(location: str, block: int, view: memoryview) -> memoryview:
    """As much of `view` as the file could fill."""
    try:
        with open(location, "rb") as reader:
            reader.seek(block * BLOCK_BYTES)
            return view[: reader.readinto(view)]
    except OSError:
        return view[:0]
