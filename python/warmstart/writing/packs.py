"""Writes a folder as one tar, byte for byte as client/library/packs.ts does, so that both make the same version.

`tarfile` pads its numbers and names its extended headers otherwise.
"""

import os
import stat
import struct
from collections.abc import Iterator

from ..checksums import BLOCK_BYTES
from ..errors import bad_source, message_of
from ..local.files import stamp_of
from ..paths import as_folder
from .scan import LocalFile, check_unchanged, read

_TAR_BLOCK = 512
_NAME_BYTES, _PREFIX_BYTES = 100, 155
# Name, mode, owner, group, size, time, checksum, type, link, magic, the owners' names, two device numbers, prefix.
_HEADER = struct.Struct("100s 8s 8s 8s 12s 12s 8s c 100s 8s 64x 8s 8s 155s 12x")
_CHECKSUM = slice(148, 156)
# What eleven octal digits cannot hold is in binary.
_BINARY_FROM = 8**11
_TYPES = {stat.S_IFREG: b"0", stat.S_IFLNK: b"2", stat.S_IFDIR: b"5"}


def write_pack(path: str, entries: list[LocalFile], location: str) -> LocalFile:
    """Gives the tar as a file to publish."""
    try:
        with open(location, "xb") as tar:
            tar.writelines(_pieces(path, entries))
    except OSError as error:
        raise bad_source(f"Cannot pack {path}: {message_of(error)}", "TMPDIR needs room for the pack.") from None
    stats = os.stat(location)
    return LocalFile(path, location, stats.st_size, stamp_of(stats), kind="pack")


def _pieces(path: str, entries: list[LocalFile]) -> Iterator[bytes]:
    for entry in sorted(entries):
        yield headers_of(entry, entry.path.removeprefix(as_folder(path)))
        if stat.S_ISREG(entry.mode):
            for at in range(0, entry.size, BLOCK_BYTES):
                yield _padded(read(entry, at, min(BLOCK_BYTES, entry.size - at)))
            check_unchanged([entry])
    yield bytes(2 * _TAR_BLOCK)


def headers_of(entry: LocalFile, path: str) -> bytes:
    """Nothing of the machine goes in, such as times and owners, so the same files always make the same bytes."""
    target, size = entry.target, entry.size
    if "\n" in path + target:
        message = f"{entry.location} cannot be packed: it has a line break in its name."
        raise bad_source(message, "Rename it, or --exclude it.")
    name = f"{path}/" if stat.S_ISDIR(entry.mode) else path
    header = _header(name, _TYPES[stat.S_IFMT(entry.mode)], 0o777 if target else entry.mode & 0o777, size, target)
    prefix, rest = _split(name)
    is_whole = prefix != "." and os.path.join(prefix, rest).rstrip("/") == path
    if is_whole and (name + target).isascii() and len(target) <= _NAME_BYTES and size < _BINARY_FROM:
        return header
    fields = {"path": name, "linkpath": target, "size": str(size)}
    records = b"".join(_record(f" {key}={value}\n".encode()) for key, value in fields.items() if value)
    return _header(_cut(f"PaxHeader/{os.path.basename(path)}"), b"x", 0o644, len(records)) + _padded(records) + header


def _header(name: str, kind: bytes, mode: int, size: int, target: str = "") -> bytes:
    prefix, rest = _split(name)
    # An extended header has no owners and no time.
    owner, time = (b"", b"") if kind == b"x" else (_number(0, 8), _number(0, 12))
    numbers = (_number(mode, 8), owner, owner, _number(size, 12), time, b" " * 8)
    device = _number(0, 8)
    fields = (_fitted(rest), *numbers, kind, _fitted(target), b"ustar\x0000", device, device, prefix.encode())
    header = bytearray(_HEADER.pack(*fields))
    header[_CHECKSUM] = _number(sum(header), 8)
    return bytes(header)


def _split(name: str) -> tuple[str, str]:
    """A name as a header's prefix and the rest. One that fits in neither way is cut short."""
    if len(name.encode()) < _NAME_BYTES:
        return "", name
    whole = name.rstrip("/")
    prefix = os.path.dirname(whole) or "."
    while len(prefix.encode()) > _PREFIX_BYTES:
        prefix = os.path.dirname(prefix)
    if not prefix:
        return "", _cut(name)
    rest = whole.removeprefix(f"{prefix}/")
    return prefix, rest if len(rest.encode()) <= _NAME_BYTES else _cut(rest)


def _cut(name: str) -> str:
    """JavaScript counts UTF-16 units."""
    return name.encode("utf-16-le")[: 2 * (_NAME_BYTES - 1)].decode("utf-16-le", "replace")


def _fitted(text: str) -> bytes:
    """As many whole characters as a name's field holds."""
    return text.encode()[:_NAME_BYTES].decode(errors="ignore").encode()


def _number(value: int, width: int) -> bytes:
    if value >= _BINARY_FROM:
        return b"\x80" + value.to_bytes(width - 1, "big")
    return f"{value:0{width - 2}o} "[: width - 1].encode() + b"\0"


def _record(text: bytes) -> bytes:
    """It starts with its own length, those digits included."""
    return b"%d%s" % (len(text) + len(str(len(text) + len(str(len(text))))), text)


def _padded(content: bytes) -> bytes:
    return content + bytes(-len(content) % _TAR_BLOCK)
