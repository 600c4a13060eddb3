"""Finds local files, takes their sums, and notices if they change."""

import errno
import os
import stat
from binascii import b2a_base64
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from typing import NamedTuple

from ..checksums import BLOCK_BYTES, CHUNK_BYTES, cores, digest_of
from ..errors import WarmstartError, bad_source, log_note, message_of
from ..local.files import opened, stamp_at, stamp_of
from ..observer import Observer
from ..paths import STATE_FOLDER, as_folder, check_path
from ..quantities import T

# S3's limit on an object.
_MAX_FILE_BYTES = 5 * 2**40
# A smaller file is hashed in less time than it takes to hand it to a thread.
_WORTH_A_THREAD_BYTES = 256 * 1024
_LOOP_HINT = "Remove it, or --exclude it."

# The device and inode of each folder on the way, by which a loop is noticed.
Ancestors = tuple[tuple[int, int], ...]


class LocalFile(NamedTuple):
    # Where it is to go on the volume, or in the version.
    path: str
    location: str
    size: int
    stamp: str | None
    chunk_sums: bytes = b""
    digest: str = ""
    kind: str = "file"
    # With the type's bits, as `stat` gives it.
    mode: int = 0
    # Of a link in a pack.
    target: str = ""


def scan(location: str, path: str, above: Ancestors = ()) -> Iterator[LocalFile]:
    """The file at `location`, or those below it. Links are followed."""
    stats = follow(location)
    if stat.S_ISREG(stats.st_mode):
        check_path(path)
        yield LocalFile(path, location, stats.st_size, stamp_of(stats))
    elif stat.S_ISDIR(stats.st_mode):
        names, inner = list_folder(location, stats, above)
        for name in names:
            if name != STATE_FOLDER:
                yield from scan(os.path.join(location, name), as_folder(path) + name, inner)
    else:
        log_note(f"Left out: {location}.")


def follow(location: str) -> os.stat_result:
    try:
        return os.stat(location)
    except FileNotFoundError:
        if not os.path.islink(location):
            raise bad_source(f"There is no file or folder {location}.") from None
        message = f"The link {location} is dangling: there is no {os.readlink(location)}."
        raise bad_source(message, "If it is part of a download, finish that first.") from None
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise bad_source(f"The link {location} makes a loop.", _LOOP_HINT) from None
        raise unreadable(location, error) from None


def list_folder(location: str, stats: os.stat_result, above: Ancestors) -> tuple[list[str], Ancestors]:
    """The names in a folder, and the folders that those are in."""
    if (identity := (stats.st_dev, stats.st_ino)) in above:
        raise bad_source(f"The link {location} makes a loop: it leads to a folder that it is in.", _LOOP_HINT)
    try:
        return sorted(os.listdir(location)), (*above, identity)
    except OSError as error:
        raise unreadable(location, error) from None


def read(file: LocalFile, offset: int, length: int) -> bytes:
    try:
        with opened(file.location) as descriptor:
            content = os.pread(descriptor, length, offset)
    except OSError as error:
        check_unchanged([file])
        raise unreadable(file.location, error) from None
    if len(content) < length:
        raise changed(file)
    return content


def with_sums(files: Sequence[LocalFile], observer: Observer) -> list[LocalFile]:
    """Hashes files, with their chunks spread over the cores, so that many files are as fast as a large one."""
    for file in files:
        if file.size > _MAX_FILE_BYTES:
            most = f"{_MAX_FILE_BYTES >> 40} TiB"
            raise WarmstartError("invalid", f"{file.location} has {file.size:,} bytes, and a file has {most} at most.")
    advance = observer.track("hashing", sum(file.size for file in files))

    def sum_chunk(chunk: tuple[LocalFile, int]) -> bytes:
        file, start = chunk
        state, end = sha256(), min(start + CHUNK_BYTES, file.size)
        for at in range(start, end, BLOCK_BYTES):
            state.update(read(file, at, min(BLOCK_BYTES, end - at)))
        advance(end - start)
        return state.digest()

    chunks = [(file, start) for file in files for start in range(0, file.size, CHUNK_BYTES)]
    large = [chunk for chunk in chunks if chunk[0].size > _WORTH_A_THREAD_BYTES]
    with ThreadPoolExecutor(cores(), "warmstart-hash") as hashers:
        sums = dict(zip(large, hashers.map(sum_chunk, large), strict=True))

    def summed(file: LocalFile) -> LocalFile:
        starts = range(0, file.size, CHUNK_BYTES)
        chunk_sums = b"".join(sums.get((file, start)) or sum_chunk((file, start)) for start in starts)
        return file._replace(chunk_sums=chunk_sums, digest=digest_of(file.size, chunk_sums))

    result = list(map(summed, files))
    check_unchanged(files)
    return result


def in_base64(content: bytes) -> str:
    return b2a_base64(content, newline=False).decode()


def in_batches(files: Iterable[T], weigh: Callable[[T], int], most_files: int, most_weight: int) -> Iterator[list[T]]:
    """Cuts files into runs within both limits. An overweight file goes alone."""
    batch: list[T] = []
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
    return bad_source(message, "Try again once nothing is writing to it.")


def unreadable(location: str, error: OSError) -> WarmstartError:
    return bad_source(f"Cannot read {location}: {message_of(error)}")
