"""Memory that processes can share as a file, and how much memory is free."""

import ctypes
import mmap
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MFD_CLOEXEC = 1
_FALLOC_FL_KEEP_SIZE, _FALLOC_FL_PUNCH_HOLE = 1, 2
# For each version of cgroups: where it is mounted, its limit, its use, and the part of that which can be reclaimed.
_CGROUPS = {
    "": ("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    "memory": ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
# Assumed where the system does not say.
_MODEST_BYTES = 2**31
# Not through `os`, which lacks memfd_create in the builds of Python that conda and uv install.
_libc = ctypes.CDLL(None, use_errno=True)


class MemoryFile:
    """A file that needs no disk, and is not bound by a container's small /dev/shm. Only Linux has those."""

    def __init__(self) -> None:
        if sys.platform == "linux":
            if (descriptor := _libc.memfd_create(b"warmstart", _MFD_CLOEXEC)) < 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            self._file, self.path = os.fdopen(descriptor, "r+b", 0), f"/proc/self/fd/{descriptor}"
        else:
            self._file = tempfile.NamedTemporaryFile(buffering=0)  # noqa: SIM115
            self.path = self._file.name
        self.descriptor = self._file.fileno()

    def resize(self, size: int) -> None:
        """Only what is written to takes memory."""
        os.ftruncate(self.descriptor, size)

    def map(self, offset: int, length: int) -> memoryview:
        return memoryview(mmap.mmap(self.descriptor, length, offset=offset))

    def free(self, offset: int, length: int) -> None:
        """Gives a range's memory back. It then reads as zeros, even where it is mapped."""
        if sys.platform == "linux":
            mode = _FALLOC_FL_KEEP_SIZE | _FALLOC_FL_PUNCH_HOLE
            _libc.fallocate(self.descriptor, mode, ctypes.c_int64(offset), ctypes.c_int64(length))

    def close(self) -> None:
        self._file.close()


def trim_heap() -> None:
    """Gives back the memory of freed buffers, which glibc would keep. Other C libraries do that by themselves."""
    with suppress(AttributeError):
        _libc.malloc_trim(0)


def free_memory(root: str = "") -> int:
    """The least that the machine, this process's cgroup and those above it have left."""
    return max(0, min(_room(root), default=_MODEST_BYTES))


def _room(root: str) -> Iterator[int]:
    with suppress(OSError):
        if match := re.search(r"^MemAvailable: +(\d+)", Path(f"{root}/proc/meminfo").read_text(), re.M):
            yield int(match[1]) * 1024
        groups = re.findall(r"^\d+:(|memory):(/.*)$", Path(f"{root}/proc/self/cgroup").read_text(), re.M)
        for version, group in groups:
            mount, limit, use, reclaimable = _CGROUPS[version]
            # A container has its own group at the top of the mount, whatever it is called outside.
            for folder in (Path(f"{root}{mount}{each}") for each in (group, *Path(group).parents)):
                with suppress(OSError, ValueError):
                    stats = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                    used = int((folder / use).read_text()) - int(stats.get(reclaimable, 0))
                    yield int((folder / limit).read_text()) - used
