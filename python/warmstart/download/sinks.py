"""Where blocks go. Only checked ones are written, so a partial file's own bytes show how far it has come."""

import os
import stat
import threading
from collections.abc import Sequence
from typing import Protocol

from ..checksums import BLOCK_BYTES, as_runs, block_count, block_length, block_sums, crc32
from ..local.files import remove, stats_at
from ..plans import PlanFile


class Sink(Protocol):
    """Where a file's blocks go. They come in any order and on any thread, but each has one reader at a time."""

    def places(self, block: int, scratch: memoryview) -> Sequence[memoryview]:
        """Where the block's bytes are to be read to, in order. `scratch` is as long as the block."""

    def keep(self, block: int, scratch: memoryview) -> None:
        """The block is in its places, and has passed its check."""

    def close(self) -> None:
        """No more will come, whether or not the file is whole."""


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
