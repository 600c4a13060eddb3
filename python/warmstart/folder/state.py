"""`DIR/.warmstart/state.json`, which docs/formats.md describes."""

import os
from collections.abc import Iterable, Sequence
from typing import TypedDict, cast

from ..disk.files import boot_id, read_json, stamp_at, write_json
from ..errors import WarmstartError
from ..paths import STATE_FOLDER, flaw_of
from ..wire import MountedVersion, PlanFile

STATE_FORMAT = 1


class _LeafBase(TypedDict):
    path: str


class Leaf(_LeafBase, total=False):
    """With no stamp, or another than it has now, its content is unknown. A folder's path ends in a slash."""

    stamp: str


class _HeldBase(Leaf):
    size: int
    digest: str


class Held(_HeldBase, total=False):
    """A file that a pull wrote. A pack is not kept itself, and has all that came out of it as `members`.

    Only an executable or an empty folder has a `kind`, and the folder is its own one member.
    """

    kind: str
    chunks: str
    # It was found behind a user's link with the right bytes. No pull wrote it, so none removes it from there.
    adopted: bool
    members: list[Leaf]


class _StateBase(TypedDict):
    format: int
    status: str
    release: str
    models: list[MountedVersion]
    include: list[str]
    exclude: list[str]
    files: list[Held]


class State(_StateBase, total=False):
    target: str
    layout: str
    link: bool
    # The boot during which files were written and not flushed. After a power cut they could hold anything.
    unflushedIn: str
    # In the Hub's layout, what earlier pulls of other endpoints and models have put in the folder.
    others: list["State"]


def pulls_in(state: State | None) -> list[State]:
    if not state:
        return []
    latest = state.copy()
    return [latest, *latest.pop("others", [])]


def kind_of(file: Held | PlanFile) -> str:
    return file.get("kind", "pack" if "members" in file else "file")


def leaves_of(held: Held) -> Sequence[Leaf]:
    members = held.get("members")
    return [held] if members is None else members


def paths_of(files: Iterable[Held]) -> list[str]:
    return [leaf["path"] for held in files for leaf in leaves_of(held)]


def read_state(dir: str) -> State | None:
    """Nothing if there is no state, or it is damaged: then the files are judged by their content."""
    state = cast(State, read_json(f"{dir}/{STATE_FOLDER}/state.json"))
    try:
        if state["format"] > STATE_FORMAT:
            hint = "Upgrade this client, or use another folder."
            raise WarmstartError("conflict", f"{dir} was pulled by a newer Warmstart.", hint)
        is_sound = all(
            pull["format"] == STATE_FORMAT
            and pull.keys() >= State.__required_keys__
            and all(held.keys() >= Held.__required_keys__ for held in pull["files"])
            and not any(flaw_of(path.removesuffix("/")) for path in paths_of(pull["files"]))
            for pull in pulls_in(state)
        )
    except (KeyError, TypeError, AttributeError):
        return None
    return state if is_sound else None


def write_state(dir: str, lock_folder: str, state: State) -> None:
    """The draft is in the lock's folder, so a pull that has lost the lock cannot write the state."""
    write_json(f"{dir}/{STATE_FOLDER}/state.json", state, lock_folder)


def stamp_of(dir: str, held: Held, leaf: Leaf) -> str | None:
    """A link that stands for a whole file is as good as what it leads to. One that came out of a pack is itself."""
    location = f"{dir}/{leaf['path'].removesuffix('/')}"
    stamp = stamp_at(location, follow="members" not in held)
    if stamp and "members" not in held and os.path.islink(location):
        # Another user of a cache can put a file with the same size and time in a blob's place.
        owner = os.stat(location).st_uid
        if owner != os.lstat(location).st_uid and os.readlink(location).endswith(f"/blobs/{held['digest']}"):
            return f"{stamp}:{owner}"
    return stamp


def has_rebooted_since(state: State | None) -> bool:
    return state is not None and "unflushedIn" in state and state["unflushedIn"] != boot_id()


def untouched_files(dir: str, state: State | None) -> list[Held]:
    """The files that are known, without reading them, to be as a pull left them."""
    if not state or has_rebooted_since(state):
        return []
    return [
        held
        for held in state["files"]
        if all("stamp" in leaf and stamp_of(dir, held, leaf) == leaf["stamp"] for leaf in leaves_of(held))
    ]
