"""Where files wait for their names.

Those that go behind a junction wait on its disk, in a folder that the staging folder has a link to. So they too change
hands with the lock, and are out of reach of a pull that has lost it.
"""

import os
import time
from collections.abc import Collection
from contextlib import suppress

from ..checksums import sha256_hex
from ..local.files import compact_json, names_in, new_token, remove, try_rename, write_whole, writing_to
from ..paths import STATE_FOLDER
from ..plans import PlanFile
from .state import FolderState, PulledFile, kind_of
from .unpack import StagedLeaf, unpack

# Ends the name of a staged executable. So it is never taken for a plain file with the same content, nor a link for it.
EXECUTABLE_MARK = ".x"
_LINK_PREFIX = "behind."
_FOLDER_PREFIX = ".warmstart-staging-"
# A container's own disk can vanish in mid-pull, and with it the only link to what was staged on a volume.
_ABANDONED_AFTER_S = 24 * 3600


class StagedFile:
    """A file that is whole and checked at `location`, and waits for its real name. A pack is unpacked here."""

    def __init__(self, file: PlanFile | PulledFile, location: str) -> None:
        path, kind = file["path"], kind_of(file)
        self.pulled = PulledFile(path=path, size=file["size"], digest=file["digest"])
        self.leaves = [StagedLeaf(f"{path}/", None) if kind == "folder" else StagedLeaf(path, location)]
        if kind == "pack":
            remove(f"{location}.unpacked")
            self.leaves = unpack(location, path, f"{location}.unpacked")
        if kind in ("executable", "folder"):
            self.pulled["kind"] = kind
        if kind in ("pack", "folder"):
            self.pulled["members"] = [{"path": leaf.path} for leaf in self.leaves]
        elif "chunks" in file:
            self.pulled["chunks"] = file["chunks"]


class Staging:
    """It is inside the lock's own folder, so a pull that has lost the lock can change nothing through it."""

    def __init__(self, dir: str, lock_folder: str) -> None:
        self.dir = dir
        self.top = f"{lock_folder}/staging"
        self._lock_folder = lock_folder
        self._parked = f"{dir}/{STATE_FOLDER}/staging"

    def open(self) -> None:
        """Makes the folder, with whatever an earlier pull has left in it."""
        try_rename(self._parked, self.top)
        with suppress(FileExistsError):
            os.mkdir(self.top)

    def park(self) -> None:
        """Keeps what a failed pull has fetched for the next."""
        try_rename(self.top, self._parked)

    def folder_for(self, junction: str) -> str:
        """The folder from which files can be renamed to behind `junction`. It is made if need be."""
        return staging_behind(f"{self.dir}/{junction}", f"{self.top}/{_LINK_PREFIX}") if junction else self.top

    def folders(self) -> list[str]:
        """The top folder, and its links to those behind junctions."""
        return [self.top, *(f"{self.top}/{name}" for name in names_in(self.top) if name.startswith(_LINK_PREFIX))]

    def prune(self, kept: Collection[str] = ()) -> None:
        """Removes all that is staged but the files at `kept`."""
        staying = {*kept, *map(os.path.dirname, kept)}
        for link in set(self.folders()[1:]) - staying:
            remove_staging_behind(link)
        for folder in self.folders():
            for location in {f"{folder}/{name}" for name in names_in(folder)} - staying:
                remove(location)

    def write_state(self, state: FolderState) -> None:
        write_whole(f"{self.dir}/{STATE_FOLDER}/state.json", compact_json(state), drafts=self._lock_folder)


def staging_behind(junction: str, link_prefix: str) -> str:
    """A link to a staging folder on the disk of `junction`. The caller holds a lock for `link_prefix`."""
    disk = os.path.realpath(junction)
    link = link_prefix + sha256_hex(disk)[:16]
    if os.path.exists(link):
        return link
    # Named at random, since other workers' folders may have links to the same place.
    folder = f"{disk}/{_FOLDER_PREFIX}{new_token()}"
    remove(link)
    os.symlink(folder, link)
    with writing_to(junction):
        os.mkdir(folder)
    _remove_abandoned(disk)
    return link


def _remove_abandoned(disk: str) -> None:
    for folder in (f"{disk}/{name}" for name in names_in(disk) if name.startswith(_FOLDER_PREFIX)):
        # It may be another user's, or another pull may have just removed it.
        with suppress(OSError):
            used_at = max(os.lstat(f"{folder}/{name}").st_mtime for name in [".", *names_in(folder)])
            if time.time() - used_at > _ABANDONED_AFTER_S:
                remove(folder)


def remove_staging_behind(link: str) -> None:
    if os.path.basename(folder := os.readlink(link)).startswith(_FOLDER_PREFIX):
        remove(folder)
    remove(link)
