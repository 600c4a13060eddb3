"""A compile cache as one file: a gzipped tar of plain files, each under the name of its cache folder."""

import json
import os
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from gzip import GzipFile

from isal.igzip import IGzipFile

from ...errors import WarmstartError, quoted
from ...paths import STATE_FOLDER, check_path
from .folders import Listed

# The service's limit on an archive.
_MAX_COMPILE_CACHE_BYTES = 2**30
# Compiled code packs to about a fifth. These keep a small archive from filling a worker's disk.
_MOST_UNPACKED_BYTES, _MOST_FILES = 8 * 2**30, 200_000
_PIECE_BYTES = 2**20
# Triton lists each kernel's files in one of these, by their absolute paths.
_TRITON_GROUP = "__grp__"
# Several times as fast as the standard one, and without annotations of its own.
_Gzip: type[GzipFile] = IGzipFile


def _check_bounds(files: int, size: int, packed_size: int = 0) -> None:
    if files > _MOST_FILES or size > _MOST_UNPACKED_BYTES or packed_size > _MAX_COMPILE_CACHE_BYTES:
        unpacked, packed = _MOST_UNPACKED_BYTES >> 30, _MAX_COMPILE_CACHE_BYTES >> 30
        most = f"{_MOST_FILES:,} files and {unpacked} GiB, which pack to {packed} GiB"
        raise WarmstartError("invalid", f"It is too large: one may have {most}.")


def pack(files: Iterable[Listed], location: str) -> None:
    size = 0
    with _Gzip(location, "wb") as packed, tarfile.open(fileobj=packed, mode="w|") as tar:
        for count, file in enumerate(files, 1):
            with suppress(FileNotFoundError), open(file.location, "rb") as content:
                stats = os.fstat(content.fileno())
                # A compiler in another process is still writing it. A file that was replaced by a rename is whole.
                if stats.st_ino == file.inode and (stats.st_size, stats.st_mtime_ns) != (file.size, file.modified_ns):
                    continue
                check_path(file.path)
                member = tarfile.TarInfo(file.path)
                member.size, member.mode, member.mtime = stats.st_size, stats.st_mode & 0o777, int(stats.st_mtime)
                size += member.size
                _check_bounds(count, size, os.path.getsize(location))
                tar.addfile(member, content)


class Staging:
    """Takes an archive apart beside the cache folders, and then moves all of it in, or none.

    vLLM fails on a cache that lacks some of its files. Members are staged under numbers and only plain files are
    accepted, so nothing in an archive can lead outside the folders.
    """

    def __init__(self, folders: Mapping[str, str]) -> None:
        self._folders = folders
        self._stages: dict[str, str] = {}
        # By where each is to go.
        self._staged: dict[str, str] = {}

    def unpack(self, location: str, on_progress: Callable[[], None]) -> None:
        size = 0
        with _Gzip(location, "rb") as packed, tarfile.open(fileobj=packed, mode="r:") as tar:
            for count, member in enumerate(tar, 1):
                size += member.size
                _check_bounds(count, size)
                check_path(member.name)
                name, _, path = member.name.partition("/")
                content = tar.extractfile(member) if member.isreg() and path and name in self._folders else None
                if not content:
                    raise WarmstartError("invalid", f"{quoted(member.name)} in it is not a file of a cache folder.")
                target, staged = os.path.join(self._folders[name], path), os.path.join(self._stage(name), str(count))
                with open(staged, "xb") as file:
                    while piece := content.read(_PIECE_BYTES):
                        file.write(piece)
                        on_progress()
                if os.path.basename(target).startswith(_TRITON_GROUP):
                    _point_group_at(staged, os.path.dirname(target))
                os.chmod(staged, member.mode & 0o755 | 0o600)
                # Clang refuses a precompiled header whose source has another time.
                os.utime(staged, (member.mtime, member.mtime))
                self._staged[target] = staged

    def _stage(self, name: str) -> str:
        """Inside the cache folder, so that a rename reaches it."""
        if name not in self._stages:
            os.makedirs(self._folders[name], exist_ok=True)
            self._stages[name] = tempfile.mkdtemp(prefix=f"{STATE_FOLDER}-", dir=self._folders[name])
        return self._stages[name]

    def move_in(self) -> None:
        """A file that is there already stays, since a process may have it loaded."""
        moved: list[str] = []
        try:
            for target, staged in self._staged.items():
                if not os.path.lexists(target):
                    os.makedirs(os.path.dirname(target), exist_ok=True)
                    os.rename(staged, target)
                    moved.append(target)
        except BaseException:
            for target in moved:
                os.unlink(target)
            raise

    def discard(self) -> None:
        for stage in list(self._stages.values()):
            shutil.rmtree(stage, ignore_errors=True)


def _point_group_at(location: str, folder: str) -> None:
    """Triton would compile the kernel again if the worker that saved it had its cache folder elsewhere."""
    # One in another layout is left as it is.
    with suppress(ValueError, LookupError, TypeError, AttributeError), open(location, "r+") as file:
        group = json.load(file)
        paths = group["child_paths"].items()
        group["child_paths"] = {name: os.path.join(folder, os.path.basename(path)) for name, path in paths}
        file.seek(0)
        json.dump(group, file)
        file.truncate()
