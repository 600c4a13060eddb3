"""A release's folder starts as hard links to the files of an earlier one, and an ordinary pull then updates it.

That pull finds unchanged files, chunks and bases in its own folder. It only ever replaces files, so it cannot change
the earlier one.
"""

import os
import stat
from contextlib import suppress

from ..folder.folders import make_marked_link
from ..folder.state import FolderState, PulledFile, leaves_of, paths_of, read_state, stamp_of, untouched_files
from ..local.files import clone, compact_json, stats_at, write_whole
from ..paths import STATE_FOLDER

_WRITABLE = 0o222


def share_files(old: str, new: str, drafts: str) -> None:
    """Fills the empty folder `new` with what pulls have put in `old`."""
    state = read_state(old)
    os.makedirs(f"{new}/{STATE_FOLDER}")
    if not state or state["status"] != "current":
        return
    untouched = untouched_files(old, state)
    for path in paths_of(state["files"]):
        _share(f"{old}/{path.removesuffix('/')}", f"{new}/{path.removesuffix('/')}")
    state.pop("others", None)
    # A file that was changed keeps its old stamp, so the pull judges it by its content.
    _restamp(new, state, untouched, drafts)


def _share(source: str, target: str) -> None:
    if not (stats := stats_at(source)):
        return
    os.makedirs(target if stat.S_ISDIR(stats.st_mode) else os.path.dirname(target), exist_ok=True)
    if stat.S_ISDIR(stats.st_mode):
        # As in a pull, its owner keeps all rights to a folder.
        os.chmod(target, stats.st_mode & 0o777 | 0o700)
    elif stat.S_ISLNK(stats.st_mode):
        make_marked_link(os.readlink(source), target)
    elif stat.S_ISREG(stats.st_mode):
        # A write to a linked file would reach both folders. Some filesystems have no hard links at all.
        if not stats.st_mode & _WRITABLE:
            with suppress(OSError):
                return os.link(source, target)
        clone(source, target)
        os.chmod(target, stat.S_IMODE(stats.st_mode))


def make_read_only(dir: str, drafts: str) -> None:
    """For the files that a pull has written, so that later releases can share them."""
    state, written = read_state(dir), {}
    for pulled in untouched_files(dir, state):
        for path in paths_of([pulled]):
            stats = stats_at(location := f"{dir}/{path}")
            if stats and stat.S_ISREG(stats.st_mode) and stats.st_mode & _WRITABLE:
                os.chmod(location, stats.st_mode & 0o555)
                written[pulled["path"]] = pulled
    if state and written:
        _restamp(dir, state, list(written.values()), drafts)


def _restamp(dir: str, state: FolderState, files: list[PulledFile], drafts: str) -> None:
    for pulled in files:
        for leaf in leaves_of(pulled):
            leaf["stamp"] = stamp_of(dir, pulled, leaf) or ""
    write_whole(f"{dir}/{STATE_FOLDER}/state.json", compact_json(state), drafts)
