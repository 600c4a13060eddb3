import os
from binascii import a2b_base64
from typing import NamedTuple

from ..disk.cache import Cache
from ..disk.files import clone, is_plain, room_for, stats_at
from ..disk.filler import Filler, Wanted, bytes_lacking, wanted_at
from ..paths import as_folder
from ..plans import is_pack, is_stored
from ..wire import PlanFile
from .links import Folders
from .options import Options
from .staging import open_staging, prune_staging, staging_for
from .state import Held, kind_of
from .survey import Survey
from .unpack import Unpacked, unpack

# Ends the name of a staged executable. So it is never taken for a plain file with the same content, nor a link for it.
EXECUTABLE_MARK = ".x"


class Staged(NamedTuple):
    """A file that is whole and checked, and waits for its real name."""

    file: PlanFile | Held
    location: str
    # What came out of it, if it is a pack. An empty folder has only itself, and no location.
    members: list[Unpacked] | None = None


def as_empty_folder(file: PlanFile | Held) -> Staged:
    return Staged(file, "", [Unpacked(f"{file['path']}/", None)])


def stage(
    dir: str, lock_folder: str, found: Survey, filler: Filler, cache: Cache | None, options: Options
) -> list[Staged]:
    """Brings every needed file into the staging folder. Each content is fetched once, and only if the disk lacks it.

    A download is named by its digest and takes only checked blocks, so any pull can go on with another's.
    """
    open_staging(dir, lock_folder)
    folders = Folders(dir)

    def detour_of(file: PlanFile) -> str:
        return folders.detour_to(as_folder(file["path"]) if is_pack(file) else file["path"])

    def download_of(file: PlanFile) -> str:
        return f"{staging_for(dir, lock_folder, detour_of(file))}/{file['digest']}"

    prune_staging(lock_folder, [download_of(file) for file in found.needed])
    downloads: dict[str, Wanted] = {}
    cached: dict[str, PlanFile] = {}
    # Each file, with where its content will be and how it gets from there to its own place.
    steps: list[tuple[PlanFile, str, str]] = []
    for file in found.needed:
        digest = file["digest"]
        # A link shares its mode with what it leads to, so an executable is always a file of its own.
        links = options.link and kind_of(file) == "file"
        if not is_stored(file):
            steps.append((file, "", "write"))
        elif links and not options.checks_digests and (mounted := _mounted(file)):
            steps.append((file, mounted, "symlink"))
        elif digest in found.locations and not (links and cache):
            steps.append((file, found.locations[digest], "copy"))
        elif cache:
            cached[digest] = file
            steps.append((file, cache.blob(digest), "link blob" if links or is_pack(file) else "copy blob"))
        elif digest in downloads:
            steps.append((file, downloads[digest].location, "copy"))
        else:
            downloads[digest] = wanted_at(download_of(file), file)
            steps.append((file, downloads[digest].location, "stay"))

    needs = [(each.file, bytes_lacking([each])) for each in downloads.values()]
    needs += [(file, file["size"]) for file, _, how in steps if how in ("copy", "copy blob") or is_pack(file)]
    with room_for((os.path.join(dir, detour_of(file)).removesuffix("/") or "/", size) for file, size in needs):
        filler.fill(list(downloads.values()))
        if cache:
            cache.provide(list(cached.values()), filler)
        staged = [_bring(*step, f"{download_of(step[0])}.{count}", cache) for count, step in enumerate(steps)]
    for count, (arrived, unmarked, _) in enumerate(staged):
        if kind_of(arrived) == "executable":
            staged[count] = Staged(arrived, f"{download_of(found.needed[count])}.{count}{EXECUTABLE_MARK}")
            os.rename(unmarked, staged[count].location)
            os.chmod(staged[count].location, 0o755)
    return staged


def _mounted(file: PlanFile) -> str | None:
    """Where this worker sees the region's replica as a file, if it does."""
    location = file["sources"][0].get("file", "") if file["sources"] else ""
    return location if os.path.isabs(location) and is_plain(stats_at(location, follow=True), file["size"]) else None


def _bring(file: PlanFile, origin: str, how: str, location: str, cache: Cache | None) -> Staged:
    if kind_of(file) == "folder":
        return as_empty_folder(file)
    if how == "write":
        with open(location, "wb") as written:
            written.write(a2b_base64(file.get("inline", "")))
        origin = location
    elif cache and how in ("link blob", "copy blob"):
        cache.take(file, location, is_linked=how == "link blob")
        origin = location
    if is_pack(file):
        # A switch that is resumed looks for the pack among what is staged.
        if how == "copy":
            os.symlink(os.path.abspath(origin), location)
        return Staged(file, origin, unpack(origin, file["path"], f"{location}.unpacked"))
    if how == "copy":
        clone(origin, location)
    elif how == "symlink":
        os.symlink(origin, location)
    return Staged(file, origin if how == "stay" else location)
