"""Reads the names that people type, as protocol/names.ts does, so that a wrong one fails before any work."""

import re
from typing import NamedTuple, NoReturn

from .errors import WarmstartError, quoted
from .paths import check_path

DEFAULT_TAG = "main"
_MAX_NAME_LENGTH = 128
_NAME = rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{_MAX_NAME_LENGTH - 1}}}"
_NAME_RULE = (
    f"Use up to {_MAX_NAME_LENGTH} letters, digits, dots, dashes and underscores, and start with a letter or digit."
)
# As many digits of a version id as the commands print.
SHORT_VERSION = 12


class Ref(NamedTuple):
    model: str
    tag: str | None
    version: str | None = None


def _refuse(text: str, what: str, hint: str) -> NoReturn:
    raise WarmstartError("invalid", f"{quoted(text)} is not a {what}.", hint)


def check_name(name: str, what: str) -> str:
    return name if re.fullmatch(_NAME, name) else _refuse(name, f"valid {what}", _NAME_RULE)


def check_tag(tag: str) -> str:
    if re.fullmatch("[0-9a-fA-F]{40}", tag):
        _refuse(tag, "valid tag", "It reads as a version id. Name a version as MODEL@VERSION.")
    return check_name(tag, "tag")


def check_version(version: str) -> str:
    if not re.fullmatch("[0-9a-fA-F]{7,40}", version):
        _refuse(version, "valid version", "Give its 40 hex digits, or at least the first 7.")
    return version.lower()


def parse_ref(text: str) -> Ref:
    """Reads `NAME`, `NAME:TAG` or `NAME@VERSION`."""
    name, *rest = re.split("([:@])", text.strip(), maxsplit=1)
    if name.count("/") > 1:
        _refuse(name, "valid model name", "A model's name holds one slash at most, as in acme/llama.")
    if not re.fullmatch(f"{_NAME}(/{_NAME})?", name):
        _refuse(name, "valid model name", _NAME_RULE)
    if name.partition("/")[0] in ("r", "api"):
        _refuse(name, "valid model name", "Its first segment cannot be r or api.")
    mark, after = rest or (":", DEFAULT_TAG)
    return Ref(name, None, check_version(after)) if mark == "@" else Ref(name, check_tag(after))


def parse_mount(text: str) -> tuple[Ref, str]:
    """Reads `REF` or `REF=SUBDIR`."""
    ref, _, typed = text.partition("=")
    if subdir := "" if typed.strip() == "." else re.sub(r"(?<=.)/+\Z", "", typed.strip().removeprefix("./")):
        check_path(subdir)
    return parse_ref(ref), subdir


def parse_place(text: str) -> tuple[str, str]:
    """Reads `vol://VOLUME/PATH`. Slashes around the path mean nothing, and all else in it is as typed."""
    match = re.fullmatch(r"\s*vol://([^/]*)(.*)", text, re.I | re.S)
    if not match or not match[1].strip():
        _refuse(text, "place on a volume", "Write it like vol://global/some/path.")
    if path := match[2].strip("/"):
        check_path(path)
    return match[1].strip(), path


def parse_hub_address(text: str) -> tuple[str, str]:
    """Reads `hf://ORG/REPO[@REVISION]`."""
    name = r"\w[\w.-]{0,95}"
    match = re.fullmatch(rf"hf://\s*({name}(?:/{name})?)/*(?:@(.+))?", text.strip(), re.I | re.A)
    if not match:
        _refuse(text, "model on the Hub", "Write it like hf://ORG/REPO or hf://ORG/REPO@REVISION.")
    return match[1], match[2] or DEFAULT_TAG
