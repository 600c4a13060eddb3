"""Which folders a pull may write into. It follows the user's own links, and never one that a release brought."""

import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from ..errors import WarmstartError, quoted
from ..local.files import is_folder, names_in, stats_at
from ..paths import folders_in, folders_of
from .state import paths_of, pulls_in, read_state

# The modification time, in seconds, that marks a link as a pull's. The mark outlives the folder's state.
_LINK_MARK = 1_000_000_000

# A junction is the user's link to a folder elsewhere, or a mount point. Files cannot be renamed into one.
# Whatever is missing, is no folder, or is a link that may not be followed is closed.
_Kind = Literal["folder", "junction", "closed"]


def make_marked_link(target: str | bytes, location: str) -> None:
    os.symlink(target, location)
    os.utime(location, (_LINK_MARK, _LINK_MARK), follow_symlinks=False)


def _is_from_a_pull(link: Path) -> bool:
    """Version 0.1.0 marked none, and a copy may lose the mark, so the state of each folder above is asked too."""
    return link.lstat().st_mtime == _LINK_MARK or any(
        str(link.relative_to(dir)) in paths_of(pull["files"])
        for dir in link.parents
        for pull in pulls_in(read_state(str(dir)))
    )


class Folders:
    """The folders under `dir`, each as it was when first asked about."""

    def __init__(self, dir: str) -> None:
        self._dir = os.path.abspath(dir)
        self._kinds: dict[str, _Kind] = {"": "folder"}

    def kind_of(self, folder: str) -> _Kind:
        if folder not in self._kinds:
            self._kinds[folder] = self._look(folder)
        return self._kinds[folder]

    def can_enter(self, path: str) -> bool:
        """Whether all the folders above a path are there, and may be entered."""
        return all(self.kind_of(folder) != "closed" for folder in folders_of(path))

    def junction_of(self, path: str) -> str:
        """The last junction on the way to a path. Empty if there is none."""
        return next((folder for folder in reversed(folders_of(path)) if self.kind_of(folder) == "junction"), "")

    def real_path_of(self, path: str) -> str:
        """Two paths have the same one if two links lead to one folder."""
        junction = self.junction_of(path)
        return os.path.join(os.path.realpath(f"{self._dir}/{junction}"), path.removeprefix(f"{junction}/"))

    def _look(self, folder: str) -> _Kind:
        location = Path(self._dir, folder)
        target = stats_at(str(location), follow=True) if self.can_enter(folder) else None
        if not target or not stat.S_ISDIR(target.st_mode):
            return "closed"
        if not location.is_symlink():
            return "folder" if target.st_dev == location.parent.stat().st_dev else "junction"
        # A link back into the folder leads to no other disk, and could reach the pull's own state.
        is_inside = location.resolve().is_relative_to(os.path.realpath(self._dir))
        is_loop = is_inside and target.st_dev == os.stat(self._dir).st_dev
        return "closed" if is_loop or _is_from_a_pull(location) else "junction"


def check_no_obstacles(dir: str, paths: Sequence[str], outgoing: set[str]) -> None:
    """Finds, before any byte is fetched, the worker's own files that stand where the release needs to go."""

    def in_the_way(path: str, of: str) -> WarmstartError:
        hint = "No pull wrote it, so it is left alone. Move it, and pull again."
        return WarmstartError("conflict", f"{os.path.join(dir, path)} is in the way of {of}.", hint)

    folders = Folders(dir)
    for folder in folders_in(paths):
        location = os.path.join(dir, folder)
        if folders.kind_of(folder) != "closed" or not folders.can_enter(folder) or folder in outgoing:
            continue
        if os.path.islink(location):
            hint = f"A link is followed only if you made it, and it leads to a folder outside {dir}."
            message = f"{location} is in the way of a folder of the release."
            raise WarmstartError("conflict", message, f"{hint} Mend it or remove it.")
        if stats_at(location):
            raise in_the_way(folder, "a folder of the release")
    for path in paths:
        is_file = path != "" and not path.endswith("/")
        if is_file and folders.can_enter(path) and is_folder(f"{dir}/{path}"):
            for own in _files_below(dir, path):
                if own not in outgoing:
                    raise in_the_way(own, f"the release's file {quoted(path)}")


def _files_below(dir: str, folder: str) -> Iterator[str]:
    for name in names_in(f"{dir}/{folder}"):
        path = f"{folder}/{name}"
        yield from _files_below(dir, path) if is_folder(f"{dir}/{path}") else [path]
