"""Finds out what a folder has of a plan, what it needs, and what has to leave it."""

from typing import NamedTuple

from ..checksums import digest_at
from ..local.files import has_content, is_plain, looks_executable, stamp_at, stats_at
from ..plans import PAGE_FILES, Plan, PlanFile, PlanService
from ..quantities import in_pages
from .folders import Folders, check_no_obstacles
from .hub_cache import others_after
from .state import (
    FolderState,
    Leaf,
    Options,
    PulledFile,
    kind_of,
    leaves_of,
    paths_of,
    place_of,
    pulls_in,
    untouched_files,
)


class FolderDiff(NamedTuple):
    """How a folder differs from a plan."""

    # The files that are right as they are.
    kept: list[PulledFile]
    needed: list[PlanFile]
    # The paths that earlier pulls wrote, and that are to be replaced or removed.
    outgoing: set[str]
    # Where the folder has each content that is known, by digest.
    locations: dict[str, str]
    others: list[FolderState]


def compare_folder(
    dir: str, state: FolderState | None, plan: Plan, service: PlanService | None, options: Options
) -> FolderDiff:
    """Without a service nothing is known of the files outside the selection, so they go."""
    before = state["files"] if state else []
    others = others_after(dir, state, plan["release"]) if state else []
    planned = {file["path"] for file in plan["files"]}
    unplanned = [pulled for pulled in before if pulled["path"] not in planned]
    is_narrowed = options.include or options.exclude
    unselected = _still_in_release(unplanned, plan["release"], service) if service and is_narrowed else []
    known = _known_contents(dir, state, others, [*plan["files"], *unselected], options)

    kept: list[PulledFile] = []
    needed = []
    for file in plan["files"]:
        if (found := known.get(file["path"])) and _is_same(file, found):
            kept.append({**found, "chunks": file["chunks"]} if "chunks" in file else found)
        else:
            needed.append(file)
    kept += [known[pulled["path"]] for pulled in unselected if _is_same(pulled, known.get(pulled["path"]))]

    outgoing = set(paths_of(before)).difference(paths_of(kept), *(paths_of(other["files"]) for other in others))
    dropped, folders = outgoing - planned, Folders(dir)
    outgoing -= {
        leaf["path"]
        for pulled in before
        for leaf in leaves_of(pulled)
        if leaf["path"] in dropped and folders.junction_of(leaf["path"]) and _may_be_users_own(dir, pulled, leaf)
    }
    check_no_obstacles(dir, list(map(place_of, needed)), outgoing)
    locations = {pulled["digest"]: f"{dir}/{path}" for path, pulled in known.items() if "members" not in pulled}
    return FolderDiff(kept, needed, outgoing, locations, others)


def _known_contents(
    dir: str,
    state: FolderState | None,
    others: list[FolderState],
    wanted: list[PulledFile | PlanFile],
    options: Options,
) -> dict[str, PulledFile]:
    """By path, what the folder holds: from the states if a file is untouched, and else by reading a wanted one."""
    before = state["files"] if state else []
    trusted = [each for each in [*others, state] if each and (options.link or not each.get("link"))]
    known = {
        file["path"]: file for each in trusted if not options.checks_digests for file in untouched_files(dir, each)
    }
    # A pull without `link` replaces the links of an earlier one, even those with the right content.
    unlinking = {pulled["path"] for pulled in before} if state and state.get("link") and not options.link else set()
    # On some filesystems every file looks executable, so the mode counts only where a release has set it.
    executables = {file["path"] for file in [*wanted, *before] if kind_of(file) == "executable"}
    written, folders = _written_by_pulls(state), Folders(dir)
    for file in wanted:
        path, size, location = file["path"], file["size"], f"{dir}/{file['path']}"
        if path in known or path in unlinking or kind_of(file) not in ("file", "executable"):
            continue
        if folders.can_enter(path) and is_plain(stats := stats_at(location), size):
            stamp, digest = stamp_at(location) or "", digest_at(location, size)
            known[path] = {"path": path, "size": size, "stamp": stamp, "digest": digest}
            if folders.junction_of(path) and written.isdisjoint([(path, digest), (path, stamp)]):
                known[path]["adopted"] = True
            if path in executables and looks_executable(stats):
                known[path]["kind"] = "executable"
    return known


def _written_by_pulls(state: FolderState | None) -> set[tuple[str, str | None]]:
    """Each path that a pull wrote, with its digest, or its stamp if it came out of a pack."""
    return {
        (leaf["path"], leaf.get("stamp") if "members" in pulled else pulled["digest"])
        for pull in pulls_in(state)
        for pulled in pull["files"]
        if not pulled.get("adopted")
        for leaf in leaves_of(pulled)
    }


def _may_be_users_own(dir: str, pulled: PulledFile, leaf: Leaf) -> bool:
    """Whether a file behind a link is not provably a pull's. A pack's member has only its stamp for proof.

    The user may have changed it, or have made the link since, to a folder where other files have the same names.
    """
    location = f"{dir}/{leaf['path']}"
    if "stamp" not in leaf or not is_plain(stats_at(location)):
        return False
    if pulled.get("adopted"):
        return True
    if stamp_at(location) == leaf["stamp"]:
        return False
    return "members" in pulled or not has_content(location, pulled["size"], pulled["digest"])


def _is_same(file: PulledFile | PlanFile, other: PulledFile | PlanFile | None) -> bool:
    return other is not None and other["digest"] == file["digest"] and kind_of(other) == kind_of(file)


def _still_in_release(others: list[PulledFile], release: str, service: PlanService) -> list[PulledFile]:
    """Files outside the selection stay if the release has them unchanged. Otherwise the folder would mix two."""
    listed = {
        file["path"]: file
        for page in in_pages([pulled["path"] for pulled in others], PAGE_FILES)
        for file in service.resolve(release=release, paths=page, purpose="list", folders=True)["files"]
    }
    return [pulled for pulled in others if _is_same(pulled, listed.get(pulled["path"]))]
