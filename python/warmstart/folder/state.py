"""`DIR/.warmstart/state.json`, which docs/reference/formats.md describes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, TypedDict, cast

from ..errors import WarmstartError
from ..local.files import boot_id, read_json, stamp_at
from ..paths import STATE_FOLDER, as_folder, flaw_of
from ..plans import MountedVersion, PlanFile

if TYPE_CHECKING:
    from typing_extensions import NotRequired

STATE_FORMAT = 1


class Options(NamedTuple):
    """What a pull is asked for. The state keeps the first four."""

    include: list[str]
    exclude: list[str]
    layout: str | None
    link: bool
    release: str | None
    checks_digests: bool
    cache: str | None
    cache_size: int | str | None
    # For a follower's pull. Its folder's files are kept read-only, so one that it has under another name is linked.
    shares_files: bool = False
    # It is no cold start, so it is left to the follower to report.
    is_update: bool = False


class Leaf(TypedDict):
    """A file, link or folder on the disk. A folder's path ends in a slash."""

    path: str
    # Without one, or if the file has another now, its content is unknown.
    stamp: NotRequired[str]


class PulledFile(Leaf):
    """A file that a pull wrote. A pack is not kept itself, and has all that came out of it as `members`.

    Only an executable or an empty folder has a `kind`, and the folder is its own one member.
    """

    size: int
    digest: str
    kind: NotRequired[str]
    chunks: NotRequired[str]
    # It was found behind a user's link with the right bytes. No pull wrote it, so none removes it from there.
    adopted: NotRequired[bool]
    members: NotRequired[list[Leaf]]


class FolderState(TypedDict):
    format: int
    status: str
    release: str
    models: list[MountedVersion]
    include: list[str]
    exclude: list[str]
    files: list[PulledFile]
    target: NotRequired[str]
    layout: NotRequired[str]
    link: NotRequired[bool]
    # The boot during which files were written and not flushed. After a power cut they could hold anything.
    unflushedIn: NotRequired[str]
    # In the Hub's layout, what earlier pulls of other endpoints and models have put in the folder.
    others: NotRequired[list[FolderState]]


def blank_state() -> FolderState:
    return FolderState(format=STATE_FORMAT, status="current", release="", models=[], include=[], exclude=[], files=[])


def pulls_in(state: FolderState | None) -> list[FolderState]:
    if not state:
        return []
    latest = state.copy()
    return [latest, *latest.pop("others", [])]


def is_ref(state: FolderState, path: str) -> bool:
    """Whether a path is one of the Hub's refs, which name a model's version."""
    return state.get("layout") == "hf" and path.split("/")[1:2] == ["refs"]


def kind_of(file: PulledFile | PlanFile) -> str:
    return file.get("kind", "pack" if "members" in file else "file")


def leaves_of(pulled: PulledFile) -> Sequence[Leaf]:
    return pulled.get("members", [pulled])


def place_of(file: PulledFile | PlanFile) -> str:
    """The path that a file takes in the folder. For a pack or an empty folder, what the paths in it start with."""
    return as_folder(file["path"]) if kind_of(file) in ("pack", "folder") else file["path"]


def paths_of(files: Iterable[PulledFile]) -> list[str]:
    return [leaf["path"] for pulled in files for leaf in leaves_of(pulled)]


def read_state(dir: str) -> FolderState | None:
    """Nothing if there is no state, or it is damaged: then the files are judged by their content."""
    state = cast(FolderState, read_json(f"{dir}/{STATE_FOLDER}/state.json"))
    with suppress(KeyError, TypeError, AttributeError):
        if state["format"] > STATE_FORMAT:
            hint = "Upgrade this client, or use another folder."
            raise WarmstartError("conflict", f"{dir} was pulled by a newer Warmstart.", hint)
        is_sound = all(
            pull["format"] == STATE_FORMAT
            and pull.keys() >= blank_state().keys()
            and all(pulled.keys() >= {"path", "size", "digest"} for pulled in pull["files"])
            and not any(flaw_of(path.removesuffix("/")) for path in paths_of(pull["files"]))
            for pull in pulls_in(state)
        )
        return state if is_sound else None
    return None


def stamp_of(dir: str, pulled: PulledFile, leaf: Leaf) -> str | None:
    """A link in a file's place has the stamp of what it leads to. A link that came out of a pack has its own."""
    location = f"{dir}/{leaf['path'].removesuffix('/')}"
    stamp = stamp_at(location, follow="members" not in pulled)
    if stamp and "members" not in pulled and os.path.islink(location):
        # Another user of a cache can put a file with the same size and time in a blob's place.
        owner = os.stat(location).st_uid
        if owner != os.lstat(location).st_uid and os.readlink(location).endswith(f"/blobs/{pulled['digest']}"):
            return f"{stamp}:{owner}"
    return stamp


def has_rebooted_since(state: FolderState | None) -> bool:
    return state is not None and "unflushedIn" in state and state["unflushedIn"] != boot_id()


def untouched_files(dir: str, state: FolderState | None) -> list[PulledFile]:
    """The files that are known, without reading them, to be as a pull left them."""
    if not state or has_rebooted_since(state):
        return []
    return [
        pulled
        for pulled in state["files"]
        if all("stamp" in leaf and stamp_of(dir, pulled, leaf) == leaf["stamp"] for leaf in leaves_of(pulled))
    ]


def located_files(dir: str, state: FolderState | None) -> list[tuple[str, PulledFile]]:
    """Each file that pulls have left in a folder, after its location. It may have been changed since."""
    files = [pulled for pull in pulls_in(state) for pulled in pull["files"] if "members" not in pulled]
    return [(f"{dir}/{pulled['path']}", pulled) for pulled in files]
