import os
from collections.abc import Iterable
from contextlib import suppress

from ..disk.files import boot_id, flush, is_folder, remove, remove_if_empty, room_for, stats_at
from ..errors import WarmstartError
from ..paths import collision_in, folders_in
from .hub_cache import is_ref, restamped
from .links import Folders, make_marked_link
from .stage import Staged
from .staging import prune_staging, staging_folders, staging_for
from .state import Held, State, has_rebooted_since, kind_of, leaves_of, paths_of, stamp_of, write_state
from .survey import check_way_is_clear
from .unpack import Unpacked


def switch_folder(
    dir: str,
    lock_folder: str,
    kept: list[Held],
    going: set[str],
    staged: list[Staged],
    before: State | None,
    after: State,
) -> None:
    """Takes away every old file that changes or goes, and only then gives the staged files their names.

    So the folder never holds both. Meanwhile the state says `switching` and lists both, so after a crash the folder is
    not taken for current, and the next pull can finish the switch. `after` gets its files and status here.
    """
    arriving = [_as_held(each) for each in staged]
    leaves = [
        leaf
        for file, location, members in staged
        for leaf in ([Unpacked(file["path"], location)] if members is None else members)
    ]

    # A reader of the Hub's layout starts from a ref, so refs go first and come last: none names a partial snapshot.
    leaves.sort(key=lambda leaf: is_ref(after, leaf.path))
    paths = [leaf.path for leaf in leaves]
    if any("members" in held for held in kept + arriving):
        _check_packs_fit(dir, paths_of(kept), paths, going)
    folders = Folders(dir)
    behind = _real_paths_behind(folders, paths_of(kept) + paths)
    obsolete = sorted(
        path
        for path in going.difference(paths)
        if not folders.detour_to(path) or folders.real_path_of(path) not in behind
    )
    leaves = [_on_its_disk(dir, lock_folder, folders.detour_to(leaf.path), leaf, at) for at, leaf in enumerate(leaves)]

    # After a reboot the kept files have just been read and found right. Flushed, they need not be read again.
    has_rebooted = has_rebooted_since(before)
    for held in kept if has_rebooted else []:
        flush(f"{dir}/{held['path']}")
    if (staged or not has_rebooted) and (boot := boot_id()):
        after["unflushedIn"] = boot
    left_over = [Held(path=path, size=0, digest="") for path in obsolete]
    after["status"], after["files"] = "switching", kept + left_over + arriving
    write_state(dir, lock_folder, after)

    leaving = sorted(obsolete + paths, key=lambda path: is_ref(after, path), reverse=True)
    take_away(dir, lock_folder, leaving, paths_of(kept) + paths)
    # The survey has found no file of the worker's own in a folder that stands where a file is to go.
    for path, location, _ in leaves:
        if location and is_folder(f"{dir}/{path}"):
            remove(f"{dir}/{path}")
    # All folders come first. A link cannot be renamed over one, so nothing is placed through a link that arrives.
    for folder in folders_in(paths):
        os.makedirs(f"{dir}/{folder}", exist_ok=True)
    for path, location, mode in leaves:
        if location:
            os.rename(location, f"{dir}/{path}")
        elif mode is not None and is_folder(f"{dir}/{path.removesuffix('/')}"):
            # Its owner keeps all rights to a folder, or the next pull could not change it.
            os.chmod(f"{dir}/{path}", mode & 0o777 | 0o700)
    for held in arriving:
        for leaf in leaves_of(held):
            if stamp := stamp_of(dir, held, leaf):
                leaf["stamp"] = stamp
    # Before the folder is current, since a pull that finds it so cleans up nothing.
    for staging in staging_folders(lock_folder):
        remove(f"{staging}/old")
    after["status"], after["files"] = "current", kept + arriving
    if "others" in after:
        after["others"] = restamped(after["others"], after["files"])
    write_state(dir, lock_folder, after)
    prune_staging(lock_folder, [])
    remove(f"{lock_folder}/staging")


def _real_paths_behind(folders: Folders, paths: list[str]) -> set[str]:
    """Where the files behind detours really are. Two links to one folder must not bring two files together."""
    real = [folders.real_path_of(path) for path in paths if not path.endswith("/") and folders.detour_to(path)]
    if collision := collision_in(real):
        message = f"Two links lead to one folder, where {collision}."
        raise WarmstartError("conflict", message, "Give each link a folder of its own.")
    return set(real)


def _on_its_disk(dir: str, lock_folder: str, detour: str, leaf: Unpacked, count: int) -> Unpacked:
    """A pack is unpacked on one disk, and some of its members may belong behind a detour to another."""
    if not leaf.location or not detour:
        return leaf
    staging = staging_for(dir, lock_folder, detour)
    if leaf.location.startswith(f"{staging}/"):
        return leaf
    import shutil

    remove(moved := f"{staging}/member.{count}")
    if os.path.islink(leaf.location):
        make_marked_link(os.readlink(leaf.location), moved)
    else:
        with room_for([(f"{dir}/{detour}", os.path.getsize(leaf.location))]):
            shutil.copy(leaf.location, moved)
    return leaf._replace(location=moved)


def _as_held(staged: Staged) -> Held:
    file = staged.file
    held = Held(path=file["path"], size=file["size"], digest=file["digest"])
    if kind_of(file) in ("executable", "folder"):
        held["kind"] = kind_of(file)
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


def take_away(dir: str, lock_folder: str, paths: list[str], staying: Iterable[str]) -> None:
    """Takes the files at `paths` out of the folder, and the folders that are then empty and not above one of `staying`.

    They are moved into the staging folder: that is much quicker than deleting a large file, and a pull that has lost
    the lock cannot do it to its successor's files.
    """
    folders = Folders(dir)
    # Looked at before anything moves.
    real = {folder for folder in folders_in(paths) if folders.kind_of(folder) == "folder"}
    for count, path in enumerate(paths):
        if folders.lead_to(path) and stats_at(f"{dir}/{path}") and not is_folder(f"{dir}/{path}"):
            old = f"{staging_for(dir, lock_folder, folders.detour_to(path))}/old"
            with suppress(FileExistsError):
                os.mkdir(old)
            os.rename(f"{dir}/{path}", f"{old}/{count}")
    for folder in sorted(real.difference(folders_in(list(staying))), reverse=True):
        remove_if_empty(f"{dir}/{folder}")
