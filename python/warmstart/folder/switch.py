"""Moves a folder from its old files to the staged ones."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from ..errors import WarmstartError
from ..local.files import boot_id, flush, is_folder, remove, remove_if_empty, room_for, stats_at
from ..paths import collision_in, folders_in
from .folders import Folders, check_no_obstacles, make_marked_link
from .staging import StagedFile, Staging
from .state import FolderState, PulledFile, has_rebooted_since, is_ref, leaves_of, paths_of, stamp_of
from .unpack import StagedLeaf


def switch_folder(
    staging: Staging,
    kept: list[PulledFile],
    outgoing: set[str],
    staged: list[StagedFile],
    before: FolderState | None,
    after: FolderState,
) -> None:
    """Takes away every old file that changes or goes, and only then gives the staged files their names.

    So the folder never holds both. Meanwhile the state says `switching` and lists both, so after a crash the folder is
    not taken for current, and the next pull can finish the switch. `after` is the new state, but for its files.
    """
    dir, folders, arriving = staging.dir, Folders(staging.dir), [each.pulled for each in staged]
    # A reader of the Hub's layout starts from a ref, so refs leave first and arrive last. None names half a snapshot.
    leaves = sorted((leaf for each in staged for leaf in each.leaves), key=lambda leaf: is_ref(after, leaf.path))
    paths = [leaf.path for leaf in leaves]
    staying = paths_of(kept) + paths
    if any("members" in pulled for pulled in kept + arriving):
        # What is inside a pack is known only now.
        _check_packs_fit(staying)
        check_no_obstacles(dir, paths, outgoing)
    obsolete = _without_aliases(folders, outgoing.difference(paths), staying)
    leaves = [_on_its_disk(staging, folders.junction_of(leaf.path), leaf, at) for at, leaf in enumerate(leaves)]

    # After a reboot the kept files have just been read and found right. Flushed, they need not be read again.
    has_rebooted = has_rebooted_since(before)
    for pulled in kept if has_rebooted else []:
        flush(f"{dir}/{pulled['path']}")
    if (staged or not has_rebooted) and (boot := boot_id()):
        after["unflushedIn"] = boot
    left_over = [PulledFile(path=path, size=0, digest="") for path in obsolete]
    staging.write_state({**after, "status": "switching", "files": kept + left_over + arriving})

    remove_old_files(staging, sorted(obsolete + paths, key=partial(is_ref, after), reverse=True), staying)
    _put_in_place(dir, leaves)
    for pulled in arriving:
        for leaf in leaves_of(pulled):
            if stamp := stamp_of(dir, pulled, leaf):
                leaf["stamp"] = stamp
    # Before the folder is current, since a pull that finds it so cleans up nothing.
    for folder in staging.folders():
        remove(f"{folder}/old")
    if "others" in after:
        after["others"] = _restamped(after["others"], kept + arriving)
    staging.write_state({**after, "status": "current", "files": kept + arriving})
    staging.prune()
    remove(staging.top)


def _put_in_place(dir: str, leaves: list[StagedLeaf]) -> None:
    # `check_no_obstacles` has found no file of the worker's own in a folder that stands where a file is to go.
    for path, location, _ in leaves:
        if location and is_folder(f"{dir}/{path}"):
            remove(f"{dir}/{path}")
    # All folders come first. A link cannot be renamed over one, so nothing is placed through a link that arrives.
    for folder in folders_in(leaf.path for leaf in leaves):
        os.makedirs(f"{dir}/{folder}", exist_ok=True)
    for path, location, mode in leaves:
        if location:
            os.rename(location, f"{dir}/{path}")
        elif mode is not None and is_folder(f"{dir}/{path.removesuffix('/')}"):
            # Its owner keeps all rights to a folder, or the next pull could not change it.
            os.chmod(f"{dir}/{path}", mode & 0o777 | 0o700)


def _without_aliases(folders: Folders, obsolete: set[str], staying: list[str]) -> list[str]:
    """Two links may lead to one folder. An obsolete path that is then a staying file's other name is left alone."""
    real = [folders.real_path_of(path) for path in staying if not path.endswith("/") and folders.junction_of(path)]
    if collision := collision_in(real):
        message = f"Two links lead to one folder, where {collision}."
        raise WarmstartError("conflict", message, "Give each link a folder of its own.")
    taken = set(real)
    return sorted(path for path in obsolete if not folders.junction_of(path) or folders.real_path_of(path) not in taken)


def _on_its_disk(staging: Staging, junction: str, leaf: StagedLeaf, number: int) -> StagedLeaf:
    """A pack is unpacked on one disk, and some of its members may belong behind a junction to another."""
    if not leaf.location or not junction or leaf.location.startswith(folder := f"{staging.folder_for(junction)}/"):
        return leaf
    import shutil

    remove(moved := f"{folder}member.{number}")
    if os.path.islink(leaf.location):
        make_marked_link(os.readlink(leaf.location), moved)
    else:
        with room_for([(f"{staging.dir}/{junction}", os.path.getsize(leaf.location))]):
            shutil.copy(leaf.location, moved)
    return leaf._replace(location=moved)


def _check_packs_fit(paths: list[str]) -> None:
    files, folders = [path for path in paths if not path.endswith("/")], {path for path in paths if path.endswith("/")}
    if collision := collision_in([*files, *folders]):
        hint = "Mount each model in a folder of its own."
        raise WarmstartError("conflict", f"The release's packs cannot be unpacked: {collision}.", hint)


def remove_old_files(staging: Staging, paths: list[str], staying: Iterable[str]) -> None:
    """Takes the files at `paths` out of the folder, and the folders that are then empty and not above one of `staying`.

    They are moved into the staging folder: that is much quicker than deleting a large file, and a pull that has lost
    the lock cannot do it to its successor's files.
    """
    dir, folders = staging.dir, Folders(staging.dir)
    # Looked at before anything moves.
    real = {folder for folder in folders_in(paths) if folders.kind_of(folder) == "folder"}
    for count, path in enumerate(paths):
        if folders.can_enter(path) and stats_at(f"{dir}/{path}") and not is_folder(f"{dir}/{path}"):
            old = f"{staging.folder_for(folders.junction_of(path))}/old"
            with suppress(FileExistsError):
                os.mkdir(old)
            os.rename(f"{dir}/{path}", f"{old}/{count}")
    for folder in sorted(real.difference(folders_in(staying)), reverse=True):
        remove_if_empty(f"{dir}/{folder}")


def _restamped(others: list[FolderState], files: list[PulledFile]) -> list[FolderState]:
    """Gives the other pulls the stamps of the files that they share with `files`."""
    latest = {(pulled["digest"], pulled["path"]): pulled for pulled in files}
    return [
        {**other, "files": [latest.get((pulled["digest"], pulled["path"]), pulled) for pulled in other["files"]]}
        for other in others
    ]
