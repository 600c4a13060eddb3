"""Gets each file that a pull needs into the staging folder."""

import os
from binascii import a2b_base64
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..disk_cache.cache import DiskCache
from ..download.fetch import Fetcher, PartialFile
from ..local.files import clone, is_plain, link_or_clone, room_for, stats_at
from ..plans import PlanFile, needs_bytes
from .compare import FolderDiff
from .folders import Folders
from .staging import EXECUTABLE_MARK, StagedFile, Staging
from .state import Options, kind_of, place_of


class _Origin(NamedTuple):
    """Where a file's content comes from."""

    # Makes the file at a location. With none, the file is its own download.
    put_at: Callable[[str], object] | None
    is_copy: bool = False


class Stager:
    """Each content is fetched once, and only if the disk lacks it.

    A download is named by its digest and takes only checked blocks, so any pull can go on with another's.
    """

    def __init__(self, staging: Staging, diff: FolderDiff, cache: DiskCache | None, options: Options) -> None:
        self._staging = staging
        self._diff = diff
        self._cache = cache
        self._options = options
        self._folders = Folders(staging.dir)
        # By digest: what is to be downloaded into the staging folder, and what into the cache.
        self._downloads: dict[str, PartialFile] = {}
        self._cached: dict[str, PlanFile] = {}

    def stage(self, fetcher: Fetcher) -> list[StagedFile]:
        needed = self._diff.needed
        self._staging.open()
        self._staging.prune([self._download_of(file) for file in needed])
        origins = [(file, self._choose_origin(file)) for file in needed]
        needs = [(each.file, each.bytes_lacking) for each in self._downloads.values()]
        needs += [(file, file["size"]) for file, origin in origins if origin.is_copy or kind_of(file) == "pack"]
        with room_for((self._disk_of(file), size) for file, size in needs):
            fetcher.fetch(list(self._downloads.values()))
            if self._cache:
                self._cache.fill(list(self._cached.values()), fetcher)
            # Backwards, since an executable's download is renamed, and later files with its content copy from it.
            staged = [self._place(*origins[number], number) for number in reversed(range(len(origins)))]
        return staged[::-1]

    def _junction_of(self, file: PlanFile) -> str:
        return self._folders.junction_of(place_of(file) if kind_of(file) == "pack" else file["path"])

    def _disk_of(self, file: PlanFile) -> str:
        return os.path.join(self._staging.dir, self._junction_of(file)).removesuffix("/") or "/"

    def _download_of(self, file: PlanFile) -> str:
        return f"{self._staging.folder_for(self._junction_of(file))}/{file['digest']}"

    def _choose_origin(self, file: PlanFile) -> _Origin:
        digest, is_pack = file["digest"], kind_of(file) == "pack"
        # A link shares its mode with what it leads to, so an executable is always a file of its own.
        links = self._options.link and kind_of(file) == "file"
        if not needs_bytes(file):
            return _Origin(lambda location: Path(location).write_bytes(a2b_base64(file.get("inline", ""))))
        if links and not self._options.checks_digests and (mounted := _mounted(file)):
            return _Origin(partial(os.symlink, mounted))
        present = self._diff.locations.get(digest)
        if present and self._options.shares_files and kind_of(file) == "file" and _is_shareable(present):
            return _Origin(partial(link_or_clone, present))
        if digest in self._diff.locations and not (links and self._cache):
            twin = self._diff.locations[digest]
        elif self._cache:
            self._cached[digest] = file
            return _Origin(partial(self._cache.take, file, is_linked=links or is_pack), is_copy=not links)
        elif digest in self._downloads:
            twin = self._downloads[digest].location
        else:
            self._downloads[digest] = PartialFile(self._download_of(file), file)
            return _Origin(None)
        # A pack is only read, so a link will do. A switch that is resumed looks for it among what is staged.
        return _Origin(partial(os.symlink, os.path.abspath(twin)) if is_pack else partial(clone, twin), is_copy=True)

    def _place(self, file: PlanFile, origin: _Origin, number: int) -> StagedFile:
        download = self._download_of(file)
        location = f"{download}.{number}" if origin.put_at else download
        if origin.put_at and kind_of(file) != "folder":
            origin.put_at(location)
        if kind_of(file) == "executable":
            unmarked, location = location, f"{download}.{number}{EXECUTABLE_MARK}"
            os.rename(unmarked, location)
            os.chmod(location, 0o755)
        return StagedFile(file, location)


def _is_shareable(location: str) -> bool:
    """Nobody may write to it, and it is no executable, whose mode a link would share."""
    stats = stats_at(location)
    return stats is not None and is_plain(stats) and not stats.st_mode & 0o333


def _mounted(file: PlanFile) -> str | None:
    """Where this worker sees the region's replica as a file, if it does."""
    location = file["sources"][0].get("file", "") if file["sources"] else ""
    return location if os.path.isabs(location) and is_plain(stats_at(location, follow=True), file["size"]) else None
