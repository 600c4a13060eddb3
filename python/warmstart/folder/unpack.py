"""Takes packs apart.

`tarfile` parses the headers, and no more. `TarFile` takes a damaged archive for one that has ended and reads extended
headers of any size, and its filters refuse a virtual environment's absolute links or change its modes.
"""

import os
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from ..errors import WarmstartError, quoted
from ..paths import as_folder, check_path
from .folders import make_marked_link

_TAR_BLOCK = 512
_WINDOW_BYTES = 2**20
# Far more than a path and a link's target take.
_MOST_PAX_BYTES = 64 * 1024
_MAX_PACK_ENTRIES = 500_000
# The longest target that Linux lets a symbolic link have.
_MAX_LINK_BYTES = 4095


class StagedLeaf(NamedTuple):
    """A file or a link that waits for its real name or, with a path that ends in a slash and no location, a folder."""

    path: str
    location: str | None
    # With none, the mode is not touched.
    mode: int | None = None


class _Flaw(Exception):
    pass


def unpack(location: str, place: str, folder: str) -> list[StagedLeaf]:
    """Takes a pack apart into a folder, where each member is named by a number.

    So whatever its paths and links say, nothing is written through a link or outside that folder.
    """
    os.mkdir(folder)
    with open(location, "rb", buffering=_WINDOW_BYTES) as tar:
        try:
            return list(_extract(tar, as_folder(place), folder))
        except _Flaw as flaw:
            raise WarmstartError("invalid", f"The pack {quoted(place)} cannot be unpacked: {flaw}.") from None


def _take(tar: BinaryIO, length: int) -> bytes:
    padded = length + -length % _TAR_BLOCK
    taken = tar.read(padded)
    if len(taken) < padded:
        raise _Flaw("it is cut short")
    return taken[:length]


def _parse_pax(records: bytes) -> dict[str, str]:
    fields = {}
    while records:
        digits = records.partition(b" ")[0]
        if not digits.isdigit() or len(digits) > 9 or int(digits) <= len(digits):
            raise _Flaw("it is not a tar")
        name, _, value = records[len(digits) + 1 : int(digits) - 1].decode(errors="surrogateescape").partition("=")
        fields[name], records = value, records[int(digits) :]
    return fields


def _extract(tar: BinaryIO, prefix: str, folder: str) -> Iterator[StagedLeaf]:
    import tarfile

    pax: dict[str, str] | None = None
    count = 0
    # Hashes, since the paths themselves could take half a gigabyte.
    seen: set[int] = set()
    while any(block := _take(tar, _TAR_BLOCK)):
        try:
            header = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
            size = int((pax or {}).get("size", header.size))
        except (tarfile.HeaderError, ValueError):
            raise _Flaw("it is not a tar") from None
        if size < 0:
            raise _Flaw("a member has no size")
        if header.type == tarfile.XHDTYPE and pax is None and size <= _MOST_PAX_BYTES:
            pax = _parse_pax(_take(tar, size))
            continue
        fields, pax, count = pax or {}, None, count + 1
        name = fields.get("path", header.name).removesuffix("/")
        path, location = prefix + name, f"{folder}/{count}"
        check_path(path)
        # One deep path would otherwise make hundreds of folders for the price of one entry.
        above = name
        while above and (key := hash(above)) not in seen:
            seen.add(key)
            above = above.rpartition("/")[0]
        if max(count, len(seen)) > _MAX_PACK_ENTRIES:
            raise _Flaw(f"it has more than {_MAX_PACK_ENTRIES:,} entries")
        if header.isdir():
            yield StagedLeaf(f"{path}/", None, header.mode)
            continue
        if header.issym():
            target = os.fsencode(fields.get("linkpath", header.linkname))
            if not 0 < len(target) <= _MAX_LINK_BYTES or b"\0" in target:
                raise _Flaw(f"the link {quoted(name)} has no target that can be used")
            make_marked_link(target, location)
        elif header.type in (tarfile.REGTYPE, tarfile.AREGTYPE):
            with open(location, "xb") as file:
                for done in range(0, size, _WINDOW_BYTES):
                    file.write(_take(tar, min(_WINDOW_BYTES, size - done)))
                os.fchmod(file.fileno(), header.mode & 0o777)
        else:
            raise _Flaw(f"{quoted(name)} is neither a file, a folder nor a symbolic link")
        yield StagedLeaf(path, location)
