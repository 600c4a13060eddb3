import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..checksums import digest_at
from ..disk.files import is_folder, is_plain, looks_executable, names_in, stamp_at, stats_at
from ..errors import WarmstartError, quoted
from ..paths import as_folder, folders_in
from ..plans import Resolver
from ..quantities import in_pages
from ..wire import PAGE_FILES, Plan, PlanFile
from .hub_cache import others_after
from .links import Folders
from .options import Options
from .state import Held, Leaf, State, kind_of, leaves_of, paths_of, pulls_in, untouched_files


class Survey(NamedTuple):
    """How a folder differs from a plan."""

    # Right as they are.
    kept: list[Held]
    needed: list[PlanFile]
    # The paths that earlier pulls wrote, and that are to be replaced or removed.
    going: set[str]
    # Where the folder has each content that is known, by digest.
    locations: dict[str, str]
    others: list[State]


def survey(dir: str, state: State | None, plan: Plan, resolver: Resolver | None, options: Options) -> Survey:
    """Without a resolver nothing is known of the files outside the selection, so they go."""
    before = state["files"] if state else []
    # Links must become files of the worker's own.
    unlinking = {held["path"] for held in before} if state and state.get("link") and not options.link else set()
    others = others_after(dir, state, plan["release"]) if state else []
    trusted = [each for each in [*others, state] if each and (options.link or not each.get("link"))]
    known = {
        held["path"]: held for each in trusted if not options.checks_digests for held in untouched_files(dir, each)
    }
    folders = Folders(dir)
    planned = {file["path"] for file in plan["files"]}
    unplanned = [held for held in before if held["path"] not in planned]
    is_narrowed = options.include or options.exclude
    unselected = _still_in_release(unplanned, plan["release"], resolver) if resolver and is_narrowed else []

    wanted: list[Held | PlanFile] = [*plan["files"], *unselected]
    loose = [(file["path"], file["size"]) for file in wanted if kind_of(file) in ("file", "executable")]
    # On some filesystems every file looks executable, so the mode counts only where a release has set it.
    executables = {file["path"] for file in [*wanted, *before] if kind_of(file) == "executable"}
    written = _marks_of_pulls(state)
    for path, size in loose:
        if (
            path not in known
            and path not in unlinking
            and folders.lead_to(path)
            and (found := _identify(dir, path, size))
        ):
            known[path] = found
            if folders.detour_to(path) and written.isdisjoint([(path, found["digest"]), (path, found["stamp"])]):
                found["adopted"] = True
            if path in executables and looks_executable(stats_at(f"{dir}/{path}")):
                found["kind"] = "executable"

    kept, needed = [], []
    for file in plan["files"]:
        if _is_same(file, known.get(file["path"])):
            kept.append(known[file["path"]].copy())
            if "chunks" in file:
                kept[-1]["chunks"] = file["chunks"]
        else:
            needed.append(file)
    kept += [known[held["path"]] for held in unselected if _is_same(held, known.get(held["path"]))]
    going = set(paths_of(before)).difference(paths_of(kept), *(paths_of(other["files"]) for other in others))
    dropped = going - planned
    going -= {
        leaf["path"]
        for held in before
        for leaf in leaves_of(held)
        if leaf["path"] in dropped and folders.detour_to(leaf["path"]) and _is_users(dir, held, leaf)
    }
    paths = [as_folder(file["path"]) if kind_of(file) in ("pack", "folder") else file["path"] for file in needed]
    check_way_is_clear(dir, paths, going)
    locations = {held["digest"]: f"{dir}/{path}" for path, held in known.items() if "members" not in held}
    return Survey(kept, needed, going, locations, others)


def _marks_of_pulls(state: State | None) -> set[tuple[str, str | None]]:
    """Each path that a pull wrote, with its digest, or its stamp if it came out of a pack."""
    return {
        (leaf["path"], leaf.get("stamp") if "members" in held else held["digest"])
        for pull in pulls_in(state)
        for held in pull["files"]
        if not held.get("adopted")
        for leaf in leaves_of(held)
    }


def _is_users(dir: str, held: Held, leaf: Leaf) -> bool:
    """Whether a file behind a link is not provably a pull's. A pack's member has only its stamp for proof.

    The user may have changed it, or have made the link since, to a folder where other files have the same names.
    """
    location = f"{dir}/{leaf['path']}"
    stats = stats_at(location) if "stamp" in leaf else None
    if not stats or not is_plain(stats, stats.st_size):
        return False
    if held.get("adopted"):
        return True
    if stamp_at(location) == leaf["stamp"]:
        return False
    return "members" in held or stats.st_size != held["size"] or digest_at(location, held["size"]) != held["digest"]


def _is_same(file: Held | PlanFile, other: Held | PlanFile | None) -> bool:
    return other is not None and other["digest"] == file["digest"] and kind_of(other) == kind_of(file)


def _identify(dir: str, path: str, size: int) -> Held | None:
    """Reads a file that stands where the plan's would, and is the right size, to learn what it holds."""
    location = f"{dir}/{path}"
    if not is_plain(stats_at(location), size):
        return None
    return {"path": path, "size": size, "stamp": stamp_at(location) or "", "digest": digest_at(location, size)}


def _still_in_release(others: list[Held], release: str, resolver: Resolver) -> list[Held]:
    """Files outside the selection stay if the release has them unchanged. Otherwise the folder would mix two."""
    listed = {
        file["path"]: file
        for page in in_pages([held["path"] for held in others], PAGE_FILES)
        for file in resolver.resolve(release=release, paths=page, purpose="list", folders=True)["files"]
    }
    return [held for held in others if _is_same(held, listed.get(held["path"]))]


def check_way_is_clear(dir: str, paths: Sequence[str], going: set[str]) -> None:
    """Finds, before any byte is fetched, the worker's own files that stand where the release needs to go."""

    def in_the_way(path: str, of: str) -> WarmstartError:
        hint = "No pull wrote it, so it is left alone. Move it, and pull again."
        return WarmstartError("conflict", f"{os.path.join(dir, path)} is in the way of {of}.", hint)

    folders = Folders(dir)
    for folder in folders_in(paths):
        location = os.path.join(dir, folder)
        if folders.kind_of(folder) != "closed" or not folders.lead_to(folder) or folder in going:
            continue
        if os.path.islink(location):
            hint = f"A link is followed only if you made it, and it leads to a folder outside {dir}."
            message = f"{location} is in the way of a folder of the release."
            raise WarmstartError("conflict", message, f"{hint} Mend it or remove it.")
        if stats_at(location):
            raise in_the_way(folder, "a folder of the release")
    for path in paths:
        is_file = path != "" and not path.endswith("/")
        if is_file and folders.lead_to(path) and is_folder(f"{dir}/{path}"):
            for own in _files_below(dir, path):
                if own not in going:
                    raise in_the_way(own, f"the release's file {quoted(path)}")


def _files_below(dir: str, folder: str) -> Iterator[str]:
    for name in names_in(f"{dir}/{folder}"):
        path = f"{folder}/{name}"
        yield from _files_below(dir, path) if is_folder(f"{dir}/{path}") else [path]
