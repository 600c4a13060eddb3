"""The service applies globs to plans. They are read here only to count the files of a folder that is current."""

import re
from collections.abc import Sequence

from .paths import folders_of

_TOKEN = re.compile(r"\\.|(?<![^/])\*\*(?:/|$)|\*+|\[[^]]+\]|\{[^{}]*,[^{}]*\}|.", re.S)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "?": "[^/]"}


def as_list(globs: str | Sequence[str] | None) -> list[str]:
    return [globs] if isinstance(globs, str) else list(globs or ())


def describe_selection(include: Sequence[str], exclude: Sequence[str]) -> str:
    return " ".join([*(f"--include '{glob}'" for glob in include), *(f"--exclude '{glob}'" for glob in exclude)])


def is_selected(path: str, include: Sequence[str], exclude: Sequence[str]) -> bool:
    return (not include or any(_matches(path, glob) for glob in include)) and not any(
        _matches(path, glob) for glob in exclude
    )


def _matches(path: str, glob: str) -> bool:
    """As in .gitignore: a glob with no slash matches at any depth, and a folder brings all below it."""
    bare = glob.rstrip("/")
    rooted = re.sub(r"^\.?/", "", bare)
    if rooted in ("", "."):
        return True
    pattern = _translate(rooted if "/" in bare else f"**/{rooted}")
    return any(re.fullmatch(pattern, each, re.S) for each in (path, *folders_of(path)))


def _translate(glob: str) -> str:
    return "".join(map(_translate_token, _TOKEN.findall(glob)))


def _translate_token(token: str) -> str:
    if token in _WILDCARDS:
        return _WILDCARDS[token]
    if token[0] == "*":
        return "[^/]*"
    if len(token) == 1 or token[0] == "\\":
        return re.escape(token[-1])
    if token[0] == "{":
        return f"(?:{'|'.join(map(_translate, token[1:-1].split(',')))})"
    return f"(?:{re.escape(token)}|{token})"
