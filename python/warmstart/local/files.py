"""Small operations on files that several processes may be using."""

import errno
import json
import math
import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from ..checksums import digest_at
from ..errors import WarmstartError, message_of
from ..quantities import format_size

# Linux's request to share one file's extents with another.
_FICLONE = 0x40049409
_GONE_OR_NOT_EMPTY = (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST)


def new_token() -> str:
    return os.urandom(16).hex()


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def stats_at(location: str, *, follow: bool = False) -> os.stat_result | None:
    try:
        return os.stat(location, follow_symlinks=follow)
    except OSError:
        return None


def is_folder(location: str) -> bool:
    """A link to one is not."""
    stats = stats_at(location)
    return stats is not None and stat.S_ISDIR(stats.st_mode)


def is_plain(stats: os.stat_result | None, size: int | None = None) -> bool:
    """Whether it is a regular file, and of this size if one is given."""
    return stats is not None and stat.S_ISREG(stats.st_mode) and size in (None, stats.st_size)


def has_content(location: str, size: int, digest: str, *, follow: bool = False) -> bool:
    return is_plain(stats_at(location, follow=follow), size) and digest_at(location, size) == digest


def looks_executable(stats: os.stat_result | None) -> bool:
    return stats is not None and bool(stats.st_mode & stat.S_IXUSR)


def stamp_at(location: str, *, follow: bool = False) -> str | None:
    stats = stats_at(location, follow=follow)
    return None if stats is None else stamp_of(stats)


def stamp_of(stats: os.stat_result) -> str:
    """Changes whenever a file does. A folder's says only that it is one, since a worker may add files to it."""
    if stat.S_ISDIR(stats.st_mode):
        return "folder"
    # Every new hard link to a cache's blob moves its change time.
    is_read_only = stat.S_ISREG(stats.st_mode) and not stats.st_mode & 0o222
    return f"{stats.st_size}:{stats.st_mtime_ns}:{0 if is_read_only else stats.st_ctime_ns}"


def boot_id() -> str | None:
    """Linux's name for this boot of the machine."""
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()
    return None


@contextmanager
def opened(location: str) -> Iterator[int]:
    """A descriptor of a file or a folder."""
    descriptor = os.open(location, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def flush(location: str) -> None:
    with suppress(FileNotFoundError), opened(location) as descriptor:
        os.fsync(descriptor)


def read_json(location: str) -> object:
    """None if the file is missing or damaged."""
    with suppress(OSError, ValueError), open(location, "rb") as file:
        return json.load(file)
    return None


def compact_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def create(location: str, text: str, *, is_shared: bool) -> None:
    """Makes a file that other users cannot write to. They can read one that `is_shared`, whatever the umask."""
    with open(os.open(location, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644), "w") as file:
        if is_shared:
            os.fchmod(file.fileno(), 0o644)
        file.write(text)


def write_whole(location: str, text: str, drafts: str, *, is_shared: bool = False) -> None:
    """A reader sees the old content or the new. The draft is made in the folder `drafts`."""
    draft = f"{drafts}/draft.{new_token()}"
    try:
        create(draft, text, is_shared=is_shared)
        os.rename(draft, location)
    except BaseException:
        remove(draft)
        raise


def remove(location: str) -> None:
    """Removes whatever is there, and never what a link leads to."""
    with suppress(FileNotFoundError):
        if not is_folder(location):
            return os.unlink(location)
        for name in names_in(location):
            remove(f"{location}/{name}")
        os.rmdir(location)


def remove_if_empty(folder: str) -> None:
    try:
        os.rmdir(folder)
    except OSError as error:
        if error.errno not in _GONE_OR_NOT_EMPTY:
            raise


def try_rename(old: str, new: str) -> bool:
    """False if `old` has gone, or `new` is a folder with something in it."""
    try:
        os.rename(old, new)
    except OSError as error:
        if error.errno not in _GONE_OR_NOT_EMPTY:
            raise
        return False
    return True


def clone(source: str, target: str) -> None:
    """A reflink where the filesystem has them, else a copy. Either way a write to one does not reach the other."""
    import fcntl
    import shutil

    try:
        with open(source, "rb") as old, open(target, "wb") as new:
            fcntl.ioctl(new, _FICLONE, old.fileno())
    except OSError:
        shutil.copyfile(source, target)
    os.chmod(target, 0o644)


def link_or_clone(source: str, target: str) -> None:
    """Some filesystems have no hard links."""
    try:
        os.link(source, target)
    except OSError:
        clone(source, target)


@contextmanager
def writing_to(folder: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WarmstartError("invalid", f"Cannot write to the folder {folder}: {message_of(error)}") from None


def free_bytes(folder: str) -> float:
    disk = os.statvfs(folder)
    # Some network filesystems report no size at all.
    return disk.f_bavail * disk.f_frsize if disk.f_blocks else math.inf


@contextmanager
def room_for(needs: Iterable[tuple[str, int]]) -> Iterator[None]:
    """Takes the bytes to be written under each folder. It fails up front if a disk lacks them, or when one fills."""

    def disk_full(where: str, needed: int, state: str) -> WarmstartError:
        size = f"{format_size(needed, math.ceil)} ({needed} bytes)"
        return WarmstartError(
            "disk_full",
            f"The pull needs {size} of space, and the disk under {where} {state}.",
            "Make room, or pull less with --include. An update keeps the old files until the new ones are whole.",
        )

    # One folder stands for each disk.
    disks: dict[int, str] = {}
    totals: Counter[str] = Counter()
    for folder, size in needs:
        totals[disks.setdefault(os.stat(folder).st_dev, folder)] += size
    for folder, needed in totals.items():
        if needed > (free := free_bytes(folder)):
            raise disk_full(folder, needed, f"has {format_size(free, math.floor)} free")
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            state = f"ran out of room ({errno.errorcode[error.errno]})"
            raise disk_full(" or ".join(totals), totals.total(), state) from None
        raise
