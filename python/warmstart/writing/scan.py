"""Finds local files, takes their sums, and notices if they change."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ..checksums import digest_of, sum_chunks
from ..errors import WarmstartError, log_note, message_of
from ..local.files import stamp_at
from ..paths import STATE_FOLDER, check_path

# S3's limit on an object.
_MAX_FILE_BYTES = 5 * 2**40


class LocalFile(NamedTuple):
    # Where it is to go on the volume.
    path: str
    location: str
    size: int
    stamp: str | None
    chunk_sums: bytes = b""
    digest: str = ""


def scan(location: str, path: str, above: tuple[tuple[int, int], ...] = ()) -> Iterator[LocalFile]:
    """The file at `location`, or those below it. Links are followed."""
    try:
        stats = os.stat(location)
        names = sorted(os.listdir(location)) if stat.S_ISDIR(stats.st_mode) else None
    except FileNotFoundError:
        if os.path.islink(location):
            message = f"The link {location} is dangling: there is no {os.readlink(location)}."
            raise WarmstartError("bad_source", message) from None
        raise WarmstartError("bad_source", f"There is no file or folder {location}.") from None
    except OSError as error:
        raise WarmstartError("bad_source", f"Cannot read {location}: {message_of(error)}") from None
    identity = (stats.st_dev, stats.st_ino)
    if identity in above:
        message = f"The link {location} makes a loop: it leads to a folder that it is in."
        raise WarmstartError("bad_source", message, "Remove it.")
    if stat.S_ISREG(stats.st_mode):
        check_path(path)
        if stats.st_size > _MAX_FILE_BYTES:
            most = f"{_MAX_FILE_BYTES >> 40} TiB"
            raise WarmstartError("invalid", f"{location} has {stats.st_size:,} bytes, and a file has {most} at most.")
        yield LocalFile(path, location, stats.st_size, stamp_at(location, follow=True))
    elif names is None:
        log_note(f"Left out: {location}.")
    for name in names or []:
        if name != STATE_FOLDER:
            yield from scan(os.path.join(location, name), f"{path}/{name}" if path else name, (*above, identity))


def summed(file: LocalFile) -> LocalFile:
    try:
        sums = sum_chunks(file.location, file.size)
    except OSError as error:
        raise WarmstartError("bad_source", f"Cannot read {file.location}: {message_of(error)}") from None
    check_unchanged([file])
    return file._replace(chunk_sums=sums, digest=digest_of(file.size, sums))


def in_batches(
    files: Iterable[LocalFile], weigh: Callable[[LocalFile], int], most_files: int, most_weight: int
) -> Iterator[list[LocalFile]]:
    """Cuts files into runs within both limits. An overweight file goes alone."""
    batch: list[LocalFile] = []
    weight = 0
    for file in files:
        if batch and (len(batch) == most_files or weight + weigh(file) > most_weight):
            yield batch
            batch, weight = [], 0
        batch.append(file)
        weight += weigh(file)
    if batch:
        yield batch


def check_unchanged(files: Iterable[LocalFile]) -> None:
    """Fails if a file is not as the scan found it, since then its sums and its bytes may not belong together."""
    for file in files:
        if stamp_at(file.location, follow=True) != file.stamp:
            raise changed(file)


def changed(file: LocalFile) -> WarmstartError:
    message = f"{file.location} changed while it was being read, so nothing was made."
    return WarmstartError("bad_source", message, "Try again once nothing is writing to it.")
