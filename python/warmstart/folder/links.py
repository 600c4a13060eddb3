"""Which links a pull may write through: the user's own, and never one that a release brought."""

import os
import stat
from pathlib import Path
from typing import Literal

from ..disk.files import stats_at
from ..paths import folders_of
from .state import paths_of, pulls_in, read_state

# The modification time, in seconds, that marks a link as a pull's. The mark outlives the folder's state.
_BROUGHT_AT = 1_000_000_000

# A detour is the user's link to a folder elsewhere, or a mount point. Files cannot be renamed into one.
Kind = Literal["folder", "detour", "closed"]


def make_marked_link(target: str | bytes, location: str) -> None:
    os.symlink(target, location)
    os.utime(location, (_BROUGHT_AT, _BROUGHT_AT), follow_symlinks=False)


def _was_brought(link: Path) -> bool:
    """Version 0.1.0 marked none, and a copy may lose the mark, so the state of each folder above is asked too."""
    return link.lstat().st_mtime == _BROUGHT_AT or any(
        str(link.relative_to(dir)) in paths_of(pull["files"])
        for dir in link.parents
        for pull in pulls_in(read_state(str(dir)))
    )


class Folders:
    """The folders under `dir`, each as it was when first asked about."""

    def __init__(self, dir: str) -> None:
        self._dir = os.path.abspath(dir)
        self._kinds: dict[str, Kind] = {"": "folder"}

    def kind_of(self, folder: str) -> Kind:
        if folder not in self._kinds:
            self._kinds[folder] = self._look(folder)
        return self._kinds[folder]

    def lead_to(self, path: str) -> bool:
        """Whether all the folders above a path are there, and may be entered."""
        return all(self.kind_of(folder) != "closed" for folder in folders_of(path))

    def detour_to(self, path: str) -> str:
        """The last detour on the way to a path. Empty if there is none."""
        return next((folder for folder in reversed(folders_of(path)) if self.kind_of(folder) == "detour"), "")

    def real_path_of(self, path: str) -> str:
        """Two paths have the same one if two links lead to one folder."""
        detour = self.detour_to(path)
        return os.path.join(os.path.realpath(f"{self._dir}/{detour}"), path.removeprefix(f"{detour}/"))

    def _look(self, folder: str) -> Kind:
        location = Path(self._dir, folder)
        target = stats_at(str(location), follow=True) if self.lead_to(folder) else None
        if not target or not stat.S_ISDIR(target.st_mode):
            return "closed"
        if not location.is_symlink():
            return "folder" if target.st_dev == location.parent.stat().st_dev else "detour"
        # A link back into the folder leads to no other disk, and could reach the pull's own state.
        is_inside = location.resolve().is_relative_to(os.path.realpath(self._dir))
        is_loop = is_inside and target.st_dev == os.stat(self._dir).st_dev
        return "closed" if is_loop or _was_brought(location) else "detour"
