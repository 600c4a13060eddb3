"""A folder in the Hub's layout holds a release of each endpoint and model that was pulled into it."""

import os
from collections.abc import Collection
from pathlib import Path

from ..disk.files import is_plain, stats_at
from .links import Folders
from .staging import staging_for
from .state import STATE_FORMAT, Held, State, pulls_in, read_state, untouched_files


def is_ref(state: State, path: str) -> bool:
    return state.get("layout") == "hf" and path.split("/")[1:2] == ["refs"]


def state_for(dir: str, target: str, layout: str | None) -> State | None:
    """The folder's state as one target sees it: its own files, with the pulls that it must leave alone as `others`."""
    if not (pulls := pulls_in(read_state(dir))):
        return None
    if not (layout and pulls[0].get("layout")):
        files = {held["path"]: held for pull in reversed(pulls) for held in pull["files"]}
        return {**pulls[0], "files": list(files.values())}
    blank = State(format=STATE_FORMAT, status="current", release="", models=[], include=[], exclude=[], files=[])
    own = next((pull for pull in pulls if pull.get("target") == target), blank)
    return {**own, "others": [pull for pull in pulls if pull is not own]}


def others_after(dir: str, state: State, release: str) -> list[State]:
    """The other pulls that the folder goes on holding when this one moves to `release`."""

    def is_outdated(other: State) -> bool:
        # An endpoint's release is no other endpoint's. So that is this endpoint again, by an old key or address.
        return other["release"].startswith("rel-") and other["release"] == state["release"] != release

    def is_deleted(other: State) -> bool:
        return all(is_ref(other, held["path"]) or not stats_at(f"{dir}/{held['path']}") for held in other["files"])

    return [other for other in state.get("others", []) if not is_outdated(other) and not is_deleted(other)]


def restamped(others: list[State], files: list[Held]) -> list[State]:
    """Gives the other pulls the stamps of the files that they share with `files`."""
    latest = {(held["digest"], held["path"]): held for held in files}
    return [
        {**other, "files": [latest.get((held["digest"], held["path"]), held) for held in other["files"]]}
        for other in others
    ]


def is_whole(dir: str, state: State) -> bool:
    """Refs do not count. A pull of another revision changes them, and they can be put back with no service."""
    files = [held for held in state["files"] if not is_ref(state, held["path"])]
    return state["status"] == "current" and len(untouched_files(dir, {**state, "files": files})) == len(files)


def moved_refs(dir: str, state: State | None) -> list[Held]:
    if not state:
        return []
    refs = [held for held in state["files"] if is_ref(state, held["path"])]
    untouched = untouched_files(dir, {**state, "files": refs})
    return [held for held in refs if held not in untouched]


def version_at(state: State, ref: str) -> str:
    """What a ref holds. A model that does not follow `main` has that ref too."""
    mounts = [each for each in state["models"] if ref.startswith(f"models--{each['model'].replace('/', '--')}/")]
    return next((each for each in reversed(mounts) if ref.endswith(f"/refs/{each.get('tag')}")), mounts[0])["version"]


def hand_over_refs(dir: str, lock_folder: str, state: State, staying: Collection[str], others: list[State]) -> None:
    """A ref that this pull gives up stays if another pull has it too.

    It is pointed at that one's version, before the snapshot that it names goes. `staying` is what this pull will hold.
    """

    def refs_of(pull: State) -> list[str]:
        return [held["path"] for held in pull["files"] if held["digest"] and is_ref(pull, held["path"])]

    folders = Folders(dir)
    for path in set(refs_of(state)).difference(staying):
        versions = [version_at(other, path) for other in others if path in refs_of(other)]
        own, ref = version_at(state, path), Path(dir, path)
        if not versions or own in versions or not folders.lead_to(path):
            continue
        if is_plain(stats_at(str(ref)), len(own)) and ref.read_bytes() == own.encode():
            draft = Path(staging_for(dir, lock_folder, folders.detour_to(path)), "ref")
            draft.write_text(versions[0])
            os.rename(draft, ref)
