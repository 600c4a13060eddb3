import os

from ..disk.files import boot_id, flush, is_folder, remove, remove_if_empty, stats_at
from ..errors import WarmstartError
from ..paths import collision_in, folders_in
from .stage import Staged
from .state import Held, State, has_rebooted_since, leaves_of, paths_of, stamp_of, write_state
from .survey import Survey, check_way_is_clear
from .unpack import Unpacked


def switch_folder(
    dir: str, lock_folder: str, found: Survey, staged: list[Staged], before: State | None, after: State
) -> None:
    """Gives the staged files their names and removes the obsolete ones. `after` gets its files and status here.

    Meanwhile the state says `switching` and lists both, so after a crash the folder is not taken for current, and the
    next pull knows which files are its own.
    """
    kept, arriving = found.kept, [_as_held(each) for each in staged]
    leaves = [
        leaf
        for file, location, members in staged
        for leaf in ([Unpacked(file["path"], location)] if members is None else members)
    ]
    paths = [leaf.path for leaf in leaves]
    if any("members" in held for held in kept + arriving):
        _check_packs_fit(dir, paths_of(kept), paths, found.going)
    obsolete = sorted(found.going.difference(paths))

    # After a reboot the kept files have just been read and found right. Flushed, they need not be read again.
    has_rebooted = has_rebooted_since(before)
    for held in kept if has_rebooted else []:
        flush(f"{dir}/{held['path']}")
    if (staged or not has_rebooted) and (boot := boot_id()):
        after["unflushedIn"] = boot
    left_over = [Held(path=path, size=0, digest="") for path in obsolete]
    after["status"], after["files"] = "switching", kept + left_over + arriving
    write_state(dir, lock_folder, after)

    _remove(dir, obsolete, set(folders_in(paths_of(kept))))
    # The survey has found no file of the worker's own in a folder that stands where a file is to go.
    for path, location, _ in leaves:
        if location and is_folder(f"{dir}/{path}"):
            remove(f"{dir}/{path}")
    # All folders come first. A link cannot be renamed over one, so nothing is placed through a link.
    for folder in folders_in(paths):
        os.makedirs(f"{dir}/{folder}", exist_ok=True)
    for path, location, mode in leaves:
        if location:
            os.rename(location, f"{dir}/{path}")
        else:
            # Its owner keeps all rights to a folder, or the next pull could not change it.
            os.chmod(f"{dir}/{path}", mode & 0o777 | 0o700)
    for held in arriving:
        for leaf in leaves_of(held):
            if stamp := stamp_of(dir, held, leaf):
                leaf["stamp"] = stamp
    after["status"], after["files"] = "current", kept + arriving
    write_state(dir, lock_folder, after)
    remove(f"{lock_folder}/staging")


def _as_held(staged: Staged) -> Held:
    file = staged.file
    held = Held(path=file["path"], size=file["size"], digest=file["digest"])
    if staged.members is not None:
        held["members"] = [{"path": member.path} for member in staged.members]
    elif "chunks" in file:
        held["chunks"] = file["chunks"]
    return held


def _check_packs_fit(dir: str, kept: list[str], arriving: list[str], going: set[str]) -> None:
    """What is inside a pack is known only now."""
    files = [path for path in kept + arriving if not path.endswith("/")]
    if collision := collision_in([*files, *{path for path in kept + arriving if path.endswith("/")}]):
        hint = "Mount each model in a folder of its own."
        raise WarmstartError("conflict", f"The release's packs cannot be unpacked: {collision}.", hint)
    check_way_is_clear(dir, arriving, going)


def _remove(dir: str, paths: list[str], staying: set[str]) -> None:
    # Below a folder that has become a link, a path would name a file somewhere else.
    real = {""}
    for folder in folders_in(paths):
        if os.path.dirname(folder) in real and is_folder(f"{dir}/{folder}"):
            real.add(folder)
    for path in paths:
        if os.path.dirname(path) in real and stats_at(f"{dir}/{path}") and not is_folder(f"{dir}/{path}"):
            os.unlink(f"{dir}/{path}")
    for folder in sorted(real - staying - {""}, reverse=True):
        remove_if_empty(f"{dir}/{folder}")
