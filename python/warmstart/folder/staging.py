"""Where files wait for their names.

Those that go behind a detour wait on its disk, in a folder that the staging folder has a link to. So they too change
hands with the lock, and are out of reach of a pull that has lost it.
"""

import os
import time
from collections.abc import Collection
from contextlib import suppress

from ..checksums import sha256_hex
from ..disk.files import names_in, new_token, remove, try_rename
from ..errors import WarmstartError, message_of
from ..paths import STATE_FOLDER

_LINK_PREFIX = "behind."
_FOLDER_PREFIX = ".warmstart-staging-"
# A container's own disk can vanish in mid-pull, and with it the only link to what was staged on a volume.
_ABANDONED_AFTER_S = 24 * 3600


def open_staging(dir: str, lock_folder: str) -> None:
    """Makes this pull's staging folder, with whatever an earlier pull has left in it."""
    try_rename(f"{dir}/{STATE_FOLDER}/staging", f"{lock_folder}/staging")
    with suppress(FileExistsError):
        os.mkdir(f"{lock_folder}/staging")


def park_staging(dir: str, lock_folder: str) -> None:
    """Keeps what a failed pull has fetched for the next."""
    try_rename(f"{lock_folder}/staging", f"{dir}/{STATE_FOLDER}/staging")


def staging_for(dir: str, lock_folder: str, detour: str) -> str:
    """The folder from which files can be renamed to behind `detour`. It is made if need be."""
    top = f"{lock_folder}/staging"
    return staging_behind(f"{dir}/{detour}", f"{top}/{_LINK_PREFIX}") if detour else top


def staging_behind(detour: str, link_prefix: str) -> str:
    """A link to a staging folder on the disk of `detour`. The caller holds a lock for `link_prefix`."""
    disk = os.path.realpath(detour)
    link = link_prefix + sha256_hex(disk)[:16]
    if os.path.exists(link):
        return link
    # Named at random, since other workers' folders may have links to the same place.
    folder = f"{disk}/{_FOLDER_PREFIX}{new_token()}"
    remove(link)
    os.symlink(folder, link)
    try:
        os.mkdir(folder)
    except OSError as error:
        raise WarmstartError("invalid", f"Cannot write to the folder {detour}: {message_of(error)}") from None
    _remove_abandoned(disk)
    return link


def _remove_abandoned(disk: str) -> None:
    for folder in (f"{disk}/{name}" for name in names_in(disk) if name.startswith(_FOLDER_PREFIX)):
        # It may be another user's, or another pull may have just removed it.
        with suppress(OSError):
            used_at = max(os.lstat(f"{folder}/{name}").st_mtime for name in [".", *names_in(folder)])
            if time.time() - used_at > _ABANDONED_AFTER_S:
                remove(folder)


def remove_staging_behind(link: str) -> None:
    if os.path.basename(folder := os.readlink(link)).startswith(_FOLDER_PREFIX):
        remove(folder)
    remove(link)


def staging_folders(lock_folder: str) -> list[str]:
    """The staging folder, and its links to those behind detours."""
    top = f"{lock_folder}/staging"
    return [top, *(f"{top}/{name}" for name in names_in(top) if name.startswith(_LINK_PREFIX))]


def prune_staging(lock_folder: str, kept: Collection[str]) -> None:
    """Removes all that is staged but the files at `kept`."""
    staying = {*kept, *map(os.path.dirname, kept)}
    for link in set(staging_folders(lock_folder)[1:]) - staying:
        remove_staging_behind(link)
    for folder in staging_folders(lock_folder):
        for location in {f"{folder}/{name}" for name in names_in(folder)} - staying:
            remove(location)
