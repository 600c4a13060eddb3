"""Copies what other files on this disk have, so that an update downloads only what has changed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from hashlib import sha256
from itertools import chain, groupby

from ..checksums import BLOCK_BYTES, BLOCKS_PER_CHUNK, CHUNK_BYTES, as_runs, block_length, crc32, split_chunk_sums
from ..compact.block_index import SAME
from .deltas import Bases, delta_of
from .sinks import FileSink
from .spans import Item

# A file's location, and the sums of its chunks as a plan gives them.
ChunkSource = tuple[str, str]
# By a chunk's SHA-256, the files that should have it, and at which byte.
ChunkIndex = Mapping[bytes, Sequence[tuple[str, int]]]


def index_chunks(sources: Iterable[ChunkSource]) -> ChunkIndex:
    index: dict[bytes, list[tuple[str, int]]] = {}
    for location, chunks in sources:
        with suppress(TypeError, ValueError):
            for number, chunk in enumerate(split_chunk_sums(chunks)):
                index.setdefault(chunk, []).append((location, number * CHUNK_BYTES))
    return index


def reuse_chunks(item: Item, index: ChunkIndex, needs_proof: bool = False) -> None:
    """Writes the blocks that the disk has, and takes them out of the item's runs. A source may have changed or gone.

    With `needs_proof` another user may have written a source, so a chunk is taken only if it has its SHA-256.
    """
    if not index or "chunks" not in item.file:
        return
    size, chunks = item.file["size"], split_chunk_sums(item.file["chunks"])
    buffer = memoryview(bytearray(CHUNK_BYTES))

    def copy_block(block: int, content: memoryview) -> bool:
        piece = content[block % BLOCKS_PER_CHUNK * BLOCK_BYTES :][:BLOCK_BYTES]
        if is_right := len(piece) == block_length(size, block) and crc32(piece, 0) == item.block_sums[block]:
            item.sink.keep(block, piece)
        return is_right

    def still_lacking(chunk: int, blocks: list[int]) -> list[int]:
        for location, offset in index.get(chunks[chunk], ()) if chunk < len(chunks) else ():
            content = _read_at(location, offset, buffer[: size - chunk * CHUNK_BYTES])
            if not needs_proof or sha256(content).digest() == chunks[chunk]:
                blocks = [block for block in blocks if not copy_block(block, content)]
            if not blocks:
                break
        return blocks

    by_chunk = groupby(chain(*item.runs), lambda block: block // BLOCKS_PER_CHUNK)
    with closing(item.sink):
        item.runs = as_runs(block for chunk, blocks in by_chunk for block in still_lacking(chunk, list(blocks)))


def take_by_delta(item: Item, location: str, bases: Bases, check: Callable[[], None]) -> Item | None:
    """Takes out of the item's runs what its delta can make from the bases.

    Unchanged blocks are copied here, and the item that it gives is for the others.
    """
    if not (delta := delta_of(item.file, bases)):
        return None
    buffer = memoryview(bytearray(BLOCK_BYTES))

    def copy_block(block: int) -> bool:
        check()
        view = buffer[: block_length(item.file["size"], block)]
        if is_right := delta.read_reference(block, view) and crc32(view, 0) == item.block_sums[block]:
            item.sink.keep(block, view)
        return is_right

    coded, rest = [], []
    with closing(item.sink):
        for block in chain(*item.runs):
            if delta.index.method_of(block) != SAME and delta.has_bases_of(block):
                coded.append(block)
            elif not (delta.has_bases_of(block) and copy_block(block)):
                rest.append(block)
    item.runs = as_runs(rest)
    return Item(item.file, as_runs(coded), FileSink(location), delta)


def _read_at(location: str, offset: int, view: memoryview) -> memoryview:
    """As much of `view` as the file could fill."""
    with suppress(OSError), open(location, "rb") as reader:
        reader.seek(offset)
        return view[: reader.readinto(view)]
    return view[:0]
