"""A folder in the Hub's layout holds a release of each endpoint and model that was pulled into it."""

import os
from collections.abc import Collection
from pathlib import Path

from ..local.files import is_plain, remove, stats_at
from .folders import Folders, check_no_obstacles
from .staging import StagedFile, Staging
from .state import FolderState, PulledFile, blank_state, is_ref, paths_of, pulls_in, read_state, untouched_files
from .switch import switch_folder


def state_for(dir: str, target: str, layout: str | None) -> FolderState | None:
    """The folder's state as one target sees it: its own files, with the pulls that it must leave alone as `others`."""
    if not (pulls := pulls_in(read_state(dir))):
        return None
    if not (layout and pulls[0].get("layout")):
        files = {pulled["path"]: pulled for pull in reversed(pulls) for pulled in pull["files"]}
        return {**pulls[0], "files": list(files.values())}
    own = next((pull for pull in pulls if pull.get("target") == target), blank_state())
    return {**own, "others": [pull for pull in pulls if pull is not own]}


def others_after(dir: str, state: FolderState, release: str) -> list[FolderState]:
    """The other pulls that the folder goes on holding when this one moves to `release`."""

    def is_outdated(other: FolderState) -> bool:
        # Endpoints never share a release, so a pull with this one's is this endpoint, under an old key or address.
        return other["release"].startswith("rel-") and other["release"] == state["release"] != release

    def is_deleted(other: FolderState) -> bool:
        return all(
            is_ref(other, pulled["path"]) or not stats_at(f"{dir}/{pulled['path']}") for pulled in other["files"]
        )

    return [other for other in state.get("others", []) if not is_outdated(other) and not is_deleted(other)]


def is_whole(dir: str, state: FolderState) -> bool:
    """Refs do not count. A pull of another revision changes them, and they can be put back with no service."""
    files = [pulled for pulled in state["files"] if not is_ref(state, pulled["path"])]
    return state["status"] == "current" and len(untouched_files(dir, {**state, "files": files})) == len(files)


def moved_refs(dir: str, state: FolderState) -> list[PulledFile]:
    refs = [pulled for pulled in state["files"] if is_ref(state, pulled["path"])]
    untouched = untouched_files(dir, {**state, "files": refs})
    return [pulled for pulled in refs if pulled not in untouched]


def restore_refs(staging: Staging, state: FolderState) -> None:
    """After a pull, the Hub's clients find the revision that it asked for."""
    if not (moved := moved_refs(staging.dir, state)):
        return
    check_no_obstacles(staging.dir, paths_of(moved), set())
    staging.open()
    folders, staged = Folders(staging.dir), []
    for number, ref in enumerate(moved):
        remove(location := f"{staging.folder_for(folders.junction_of(ref['path']))}/{ref['digest']}.{number}")
        Path(location).write_text(_version_at(state, ref["path"]))
        staged.append(StagedFile(ref, location))
    switch_folder(staging, [file for file in state["files"] if file not in moved], set(), staged, state, state.copy())


def _version_at(state: FolderState, ref: str) -> str:
    """What a ref holds. A model that does not follow `main` has that ref too."""
    mounts = [each for each in state["models"] if ref.startswith(f"models--{each['model'].replace('/', '--')}/")]
    return next((each for each in reversed(mounts) if ref.endswith(f"/refs/{each.get('tag')}")), mounts[0])["version"]


def hand_over_refs(staging: Staging, state: FolderState, staying: Collection[str], others: list[FolderState]) -> None:
    """A ref that this pull gives up stays if another pull has it too.

    It is pointed at that one's version, before the snapshot that it names goes. `staying` is what this pull will hold.
    """

    def refs_of(pull: FolderState) -> list[str]:
        return [pulled["path"] for pulled in pull["files"] if pulled["digest"] and is_ref(pull, pulled["path"])]

    folders = Folders(staging.dir)
    for path in set(refs_of(state)).difference(staying):
        versions = [_version_at(other, path) for other in others if path in refs_of(other)]
        own, ref = _version_at(state, path), Path(staging.dir, path)
        if not versions or own in versions or not folders.can_enter(path):
            continue
        if is_plain(stats_at(str(ref)), len(own)) and ref.read_bytes() == own.encode():
            draft = Path(staging.folder_for(folders.junction_of(path)), "ref")
            draft.write_text(versions[0])
            os.rename(draft, ref)
