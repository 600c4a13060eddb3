"""What a publish leaves out, as protocol/left-out.ts says. It is decided here, since credentials must stay here."""

import os
import re
import stat
from collections.abc import Callable, Sequence

from ..globs import matches, without_braces
from ..local.files import opened, stats_at
from ..paths import STATE_FOLDER, as_folder, folders_of
from .scan import unreadable

_CLUTTER_NAMES = {".git", ".cache", "__pycache__", ".DS_Store", STATE_FOLDER}
_CLUTTER_PREFIXES = ("._", ".warmstart-staging-")
_CREDENTIAL_NAME = re.compile(
    r"\.env(\..*)?|[._]netrc|\.git-credentials|\.npmrc|\.pypirc|\.aws|\.ssh"
    r"|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|ssh_host_\w+_key|operator\.key|secret\.key|warmstart-data",
    re.I | re.S | re.A,
)
# Which of these the service's data folder has depends on how it was started, so any two mark it.
_DATA_FOLDER_MARKS = ("operator.key", "secret.key", "database/PG_VERSION", "stores/global/.warmstart-store")
_KEY_HEADER = re.compile(r"[\s\ufeff]*(-{4,5} ?BEGIN [A-Z0-9 ]*PRIVATE KEY|PuTTY-User-Key-File-\d)")
# From a bare header to twice the largest RSA key.
KEY_SIZES = range(27, 32 * 1024 + 1)
KEY_HEADER_BYTES = 128
# Linux follows no longer chain of links.
_MOST_HOPS = 40

# Says whether the source has a file at a path.
Exists = Callable[[str], bool]


def is_clutter(name: str) -> bool:
    return name in _CLUTTER_NAMES or name.startswith(_CLUTTER_PREFIXES)


def clutter_on(path: str) -> str | None:
    """The path itself, or the folder above it, that is clutter."""
    return next((each for each in (*folders_of(path), path) if is_clutter(os.path.basename(each))), None)


def _is_credential(path: str, exists: Exists) -> bool:
    def is_data_folder(folder: str) -> bool:
        return sum(exists(as_folder(folder) + mark) for mark in _DATA_FOLDER_MARKS) >= 2

    # If the source itself is a data folder, the service's parts of it count.
    is_part = path in ("database", "stores") and is_data_folder("")
    return bool(_CREDENTIAL_NAME.fullmatch(os.path.basename(path))) or is_data_folder(path) or is_part


def credential_on(path: str, exists: Exists) -> str | None:
    """The outermost file or folder of credentials on the way to a path."""
    return next((each for each in (*folders_of(path), path) if _is_credential(each, exists)), None)


def is_private_key(start: bytes) -> bool:
    return bool(_KEY_HEADER.match(start.decode(errors="replace")))


def globs_naming(credential: str, include: Sequence[str]) -> list[str]:
    """Those that spell its name out, as `.env*` does. `*`, `*.pem` and the folder around it mean other files."""
    name = os.path.basename(credential)

    def is_naming(segment: str) -> bool:
        spelled = re.sub(r"\\(.)|\*", r"\1", segment, flags=re.S)
        return spelled == name or (bool(_CREDENTIAL_NAME.fullmatch(spelled)) and matches(name, [segment]))

    return [glob for glob in without_braces(include) if any(map(is_naming, glob.split("/")))]


def holds_credentials(top: str, path: str, location: str, *, follow: bool) -> bool:
    """Whether a file or folder in the folder `top` does, by its name, its first bytes or where it leads."""
    is_followed = follow and os.path.islink(location) and os.path.exists(location)
    stats = stats_at(location, follow=is_followed)
    is_folder = stats is not None and stat.S_ISDIR(stats.st_mode)
    if _is_credential(path, lambda each: is_folder and os.path.exists(os.path.join(top, each))):
        return True
    if is_followed and any(_is_on_credentials(os.path.realpath(top), hop) for hop in _hops_from(location)):
        return True
    if stats is None or not stat.S_ISREG(stats.st_mode) or stats.st_size not in KEY_SIZES:
        return False
    try:
        with opened(location) as descriptor:
            return is_private_key(os.read(descriptor, KEY_HEADER_BYTES))
    except OSError as error:
        raise unreadable(location, error) from None


def _hops_from(link: str) -> list[str]:
    """Every place that a link leads through, since the name of a credential may be in the middle of a chain."""
    hops = [os.path.realpath(link)]
    while os.path.islink(link) and len(hops) < _MOST_HOPS:
        link = os.path.normpath(os.path.join(os.path.realpath(os.path.dirname(link)), os.readlink(link)))
        hops.append(link)
    return hops


def _is_on_credentials(top: str, hop: str) -> bool:
    """The folders that the source itself lies in do not count: the user chose it."""
    shared = os.path.commonpath([top, hop])
    path = os.path.relpath(hop, shared)
    return hop != shared and credential_on(path, lambda each: os.path.exists(os.path.join(shared, each))) is not None
