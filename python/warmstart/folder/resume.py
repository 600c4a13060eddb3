"""Finishes a switch that a kill has cut short. The state names each file's digest, so this needs no service."""

import re
from collections import defaultdict

from ..checksums import digest_at
from ..disk.files import is_plain, looks_executable, names_in, remove, stats_at
from ..paths import as_folder
from .links import Folders
from .stage import EXECUTABLE_MARK, Staged, as_empty_folder
from .staging import open_staging, staging_folders, staging_for
from .state import Held, State, kind_of, leaves_of, paths_of, stamp_of, untouched_files
from .survey import check_way_is_clear
from .switch import switch_folder, take_away
from .unpack import unpack

# A staged file is named DIGEST or DIGEST.N, and an executable DIGEST.N.x.
_STAGED_NAME = re.compile(r"([0-9a-f]{64})(?:\.\d+)?(\.x|)")


def resume_switch(dir: str, lock_folder: str, state: State) -> None:
    """Finds each file of a `switching` state by its content, in its place or staged, and switches.

    If one is nowhere, it only takes away what is left of the old release, and the pull fetches the rest.
    """
    open_staging(dir, lock_folder)
    waiting: dict[str, list[str]] = defaultdict(list)
    for staging in staging_folders(lock_folder):
        for name in names_in(staging):
            if match := _STAGED_NAME.fullmatch(name):
                waiting[f"{staging}/{match[1]}{match[2]}"].append(f"{staging}/{name}")

    folders = Folders(dir)
    kept = untouched_files(dir, state)
    untouched = {held["path"] for held in kept}
    found: list[tuple[Held, str]] = []
    is_whole = True
    for held in state["files"]:
        # An obsolete file is listed with no digest.
        if not held["digest"] or held["path"] in untouched:
            continue
        path, place = held["path"], f"{dir}/{held['path']}"
        staging = staging_for(dir, lock_folder, folders.detour_to(as_folder(path) if "members" in held else path))
        is_executable = kind_of(held) == "executable"
        candidates = waiting[f"{staging}/{held['digest']}{EXECUTABLE_MARK if is_executable else ''}"]
        # After a change of mode alone, the old file has the right content.
        is_old = candidates and looks_executable(stats_at(place)) != is_executable
        if kind_of(held) == "folder":
            found.append((held, ""))
        elif not is_old and folders.lead_to(path) and _could_be_placed(dir, held, state) and _has_content(place, held):
            kept.append(held.copy())
            kept[-1]["stamp"] = stamp_of(dir, held, held) or ""
        elif candidates and _has_content(location := candidates.pop(), held):
            found.append((held, location))
        else:
            is_whole = False

    staying = set(paths_of(kept))
    if not is_whole:
        # A file with a stamp is the same in both releases.
        changing = [held for held in state["files"] if any("stamp" not in leaf for leaf in leaves_of(held))]
        return take_away(dir, lock_folder, [path for path in paths_of(changing) if path not in staying], staying)
    going = set(paths_of(state["files"])) - staying
    check_way_is_clear(dir, paths_of(held for held, _ in found), going)
    after = state.copy()
    after.pop("unflushedIn", None)
    switch_folder(dir, lock_folder, kept, going, [_as_staged(*each) for each in found], state, after)


def _could_be_placed(dir: str, held: Held, state: State) -> bool:
    """A link does not count where the worker expects a file of its own."""
    if "members" in held:
        return False
    stats = stats_at(f"{dir}/{held['path']}")
    return stats is not None and (state.get("link", False) or (is_plain(stats, held["size"]) and stats.st_nlink == 1))


def _has_content(location: str, held: Held) -> bool:
    size = held["size"]
    return is_plain(stats_at(location, follow=True), size) and digest_at(location, size) == held["digest"]


def _as_staged(held: Held, location: str) -> Staged:
    if kind_of(held) == "folder":
        return as_empty_folder(held)
    if "members" not in held:
        return Staged(held, location)
    remove(f"{location}.unpacked")
    return Staged(held, location, unpack(location, held["path"], f"{location}.unpacked"))
