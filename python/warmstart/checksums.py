import os
import struct
from binascii import a2b_base64
from collections.abc import Iterable
from hashlib import sha256

from isal import isal_zlib

BLOCK_BYTES = 2**20
BLOCKS_PER_CHUNK = 8
CHUNK_BYTES = BLOCKS_PER_CHUNK * BLOCK_BYTES
SHA256_BYTES = 32

# It uses the processor's carry-less multiplication, and is ten times as fast as most builds of zlib.
crc32 = isal_zlib.crc32


def block_count(size: int) -> int:
    return -(-size // BLOCK_BYTES)


def bytes_in(size: int, blocks: range) -> int:
    return min(blocks.stop * BLOCK_BYTES, size) - blocks.start * BLOCK_BYTES


def block_length(size: int, block: int) -> int:
    return min(BLOCK_BYTES, size - block * BLOCK_BYTES)


def block_sums(encoded: str) -> tuple[int, ...]:
    raw = a2b_base64(encoded)
    return struct.unpack(f">{len(raw) // 4}I", raw)


def split_chunk_sums(encoded: str) -> list[bytes]:
    raw = a2b_base64(encoded)
    return [raw[at : at + SHA256_BYTES] for at in range(0, len(raw), SHA256_BYTES)]


def digest_of(size: int, chunk_sums: bytes) -> str:
    return sha256(size.to_bytes(8, "big") + chunk_sums).hexdigest()


def sha256_hex(text: str) -> str:
    return sha256(text.encode()).hexdigest()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def sum_chunks(location: str, size: int) -> bytes:
    """The raw SHA-256 of each chunk of a file, taken on all cores."""
    with open(location, "rb", buffering=0) as file:

        def sum_chunk(start: int) -> bytes:
            state = sha256()
            for at in range(start, min(start + CHUNK_BYTES, size), BLOCK_BYTES):
                state.update(os.pread(file.fileno(), min(BLOCK_BYTES, size - at), at))
            return state.digest()

        starts = range(0, size, CHUNK_BYTES)
        if len(starts) < 2:
            return b"".join(map(sum_chunk, starts))
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(cores()) as pool:
            return b"".join(pool.map(sum_chunk, starts))


def digest_at(location: str, size: int) -> str:
    return digest_of(size, sum_chunks(location, size))


def as_runs(blocks: Iterable[int]) -> list[range]:
    """Ascending block numbers, as ranges of adjoining ones."""
    runs: list[range] = []
    for block in blocks:
        start = runs.pop().start if runs and runs[-1].stop == block else block
        runs.append(range(start, block + 1))
    return runs
