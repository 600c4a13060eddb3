import os
from collections.abc import Iterable
from contextlib import suppress

from ..disk.files import boot_id, flush, is_folder, remove, remove_if_empty, stats_at
from ..errors import WarmstartError
from ..paths import collision_in, folders_in
from .stage import Staged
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

    def is_ref(path: str) -> bool:
        return after.get("layout") == "hf" and path.split("/")[1:2] == ["refs"]

    # A reader of the Hub's layout starts from a ref, so refs go first and come last: none names a partial snapshot.
    leaves.sort(key=lambda leaf: is_ref(leaf.path))
    paths = [leaf.path for leaf in leaves]
    if any("members" in held for held in kept + arriving):
        _check_packs_fit(dir, paths_of(kept), paths, going)
    obsolete = sorted(going.difference(paths))

    # After a reboot the kept files have just been read and found right. Flushed, they need not be read again.
    has_rebooted = has_rebooted_since(before)
    for held in kept if has_rebooted else []:
        flush(f"{dir}/{held['path']}")
    if (staged or not has_rebooted) and (boot := boot_id()):
        after["unflushedIn"] = boot
    left_over = [Held(path=path, size=0, digest="") for path in obsolete]
    after["status"], after["files"] = "switching", kept + left_over + arriving
    write_state(dir, lock_folder, after)

    take_away(dir, lock_folder, sorted(obsolete + paths, key=is_ref, reverse=True), paths_of(kept) + paths)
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
        elif mode is not None:
            # Its owner keeps all rights to a folder, or the next pull could not change it.
            os.chmod(f"{dir}/{path}", mode & 0o777 | 0o700)
    for held in arriving:
        for leaf in leaves_of(held):
            if stamp := stamp_of(dir, held, leaf):
                leaf["stamp"] = stamp
    # Before the folder is current, since a pull that finds it so cleans up nothing.
    remove(f"{lock_folder}/old")
    after["status"], after["files"] = "current", kept + arriving
    write_state(dir, lock_folder, after)
    remove(f"{lock_folder}/staging")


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

    They are moved into the lock's folder: that is much quicker than deleting a large file, and a pull that has lost
    the lock cannot do it to its successor's files.
    """
    old = f"{lock_folder}/old"
    with suppress(FileExistsError):
        os.mkdir(old)
    # Below a folder that has become a link, a path would name a file somewhere else.
    real = {""}
    for folder in folders_in(paths):
        if os.path.dirname(folder) in real and is_folder(f"{dir}/{folder}"):
            real.add(folder)
    for count, path in enumerate(paths):
        if os.path.dirname(path) in real and stats_at(f"{dir}/{path}") and not is_folder(f"{dir}/{path}"):
            os.rename(f"{dir}/{path}", f"{old}/{count}")
    for folder in sorted(real - {"", *folders_in(list(staying))}, reverse=True):
        remove_if_empty(f"{dir}/{folder}")
