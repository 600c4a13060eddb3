"""Finishes a switch that a kill has cut short. The state names each file's digest, so this needs no service."""

import re
from collections import defaultdict

from ..local.files import has_content, is_plain, looks_executable, names_in, stats_at
from .folders import Folders, check_no_obstacles
from .staging import EXECUTABLE_MARK, StagedFile, Staging
from .state import FolderState, PulledFile, kind_of, leaves_of, paths_of, place_of, stamp_of, untouched_files
from .switch import remove_old_files, switch_folder

# A staged file is named DIGEST or DIGEST.N, and an executable DIGEST.N.x.
_STAGED_NAME = re.compile(r"([0-9a-f]{64})(?:\.\d+)?(\.x|)")


def resume_switch(staging: Staging, state: FolderState) -> None:
    """Finds each file of a `switching` state by its content, in its place or staged, and switches.

    If one is nowhere, it only takes away what is left of the old release, and the pull fetches the rest.
    """
    staging.open()
    dir, folders, waiting = staging.dir, Folders(staging.dir), _staged_by_content(staging)
    kept = untouched_files(dir, state)
    untouched = {pulled["path"] for pulled in kept}
    found: list[tuple[PulledFile, str]] = []
    is_whole = True
    # An obsolete file is listed with no digest.
    for pulled in [each for each in state["files"] if each["digest"] and each["path"] not in untouched]:
        path, size, digest, kind = pulled["path"], pulled["size"], pulled["digest"], kind_of(pulled)
        folder = staging.folder_for(folders.junction_of(place_of(pulled)))
        candidates = waiting[f"{folder}/{digest}{EXECUTABLE_MARK if kind == 'executable' else ''}"]
        # After a change of mode alone, the old file has the right content.
        is_old = candidates and looks_executable(stats_at(f"{dir}/{path}")) != (kind == "executable")
        if kind == "folder":
            found.append((pulled, ""))
        elif not is_old and folders.can_enter(path) and _is_in_place(dir, pulled, state.get("link", False)):
            kept.append({**pulled, "stamp": stamp_of(dir, pulled, pulled) or ""})
        elif candidates and has_content(location := candidates.pop(), size, digest, follow=True):
            found.append((pulled, location))
        else:
            is_whole = False

    staying = set(paths_of(kept))
    if not is_whole:
        # A file with a stamp is the same in both releases.
        changing = [pulled for pulled in state["files"] if any("stamp" not in leaf for leaf in leaves_of(pulled))]
        return remove_old_files(staging, [path for path in paths_of(changing) if path not in staying], staying)
    outgoing = set(paths_of(state["files"])) - staying
    check_no_obstacles(dir, paths_of(pulled for pulled, _ in found), outgoing)
    after = state.copy()
    after.pop("unflushedIn", None)
    switch_folder(staging, kept, outgoing, [StagedFile(*each) for each in found], state, after)


def _staged_by_content(staging: Staging) -> dict[str, list[str]]:
    """The staged files, by their locations without the number."""
    waiting: dict[str, list[str]] = defaultdict(list)
    for folder in staging.folders():
        for match in filter(None, map(_STAGED_NAME.fullmatch, names_in(folder))):
            waiting[f"{folder}/{match[1]}{match[2]}"].append(f"{folder}/{match[0]}")
    return waiting


def _is_in_place(dir: str, pulled: PulledFile, may_be_link: bool) -> bool:
    stats = stats_at(location := f"{dir}/{pulled['path']}")
    if "members" in pulled or not stats or not (may_be_link or (is_plain(stats) and stats.st_nlink == 1)):
        return False
    return has_content(location, pulled["size"], pulled["digest"], follow=True)
