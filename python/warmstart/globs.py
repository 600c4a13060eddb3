"""Globs, for what a publish takes and to count the files of a folder that is current. The service applies a plan's.

No expression backtracks into a wildcard, which could take exponential time.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import count, islice

from .errors import WarmstartError

# Each further pair of braces would multiply the time to match.
_MAX_GLOB_ALTERNATIVES = 1000

_BRACES = re.compile(r"\\.|\[[^]/]+\]|\{(?:([0-9]{1,9})\.\.([0-9]{1,9})|([^{},]*,[^{}]*))\}", re.S)
_TOKEN = re.compile(r"\\.|\*+|\[[!^]?(?:\[:\w+:\]|[^]])+\]|.", re.S)
_PLAIN_TOKEN = re.compile(r"\\.|\*+|.", re.S)
_NAMED_CLASSES = {
    "[:digit:]": "0-9",
    "[:lower:]": "a-z",
    "[:upper:]": "A-Z",
    "[:alpha:]": "A-Za-z",
    "[:alnum:]": "0-9A-Za-z",
    "[:xdigit:]": "0-9A-Fa-f",
}


def as_list(globs: str | Sequence[str] | None) -> list[str]:
    return [globs] if isinstance(globs, str) else list(globs or ())


def describe_selection(include: Sequence[str], exclude: Sequence[str]) -> str:
    return " ".join([*(f"--include '{glob}'" for glob in include), *(f"--exclude '{glob}'" for glob in exclude)])


def is_selected(path: str, include: Sequence[str], exclude: Sequence[str]) -> bool:
    return (not include or matches(path, include)) and not matches(path, exclude)


def matches(path: str, globs: Sequence[str]) -> bool:
    return any(pattern.fullmatch(f"{path}/") for glob in globs for pattern in _patterns(glob))


def without_braces(globs: Sequence[str]) -> list[str]:
    """Spells out `{a,b}` and `{1..9}`. Raises if that makes too many."""
    plain = list(islice((each for glob in globs for each in _choices(glob)), _MAX_GLOB_ALTERNATIVES + 1))
    if len(plain) > _MAX_GLOB_ALTERNATIVES:
        message = f"The globs spell out more than {_MAX_GLOB_ALTERNATIVES:,} alternatives: {' '.join(globs)}"
        raise WarmstartError("invalid", message, "Use * in place of some braces.")
    return plain


@lru_cache(maxsize=256)
def _patterns(glob: str) -> list[re.Pattern[str]]:
    """Brackets and braces are also read as themselves, since files have such names."""
    readings = {_translate(each, _TOKEN) for each in without_braces([glob])} | {_translate(glob, _PLAIN_TOKEN)}
    return list(map(re.compile, readings))


def _choices(glob: str) -> Iterator[str]:
    braces = next((match for match in _BRACES.finditer(glob) if match[0][0] == "{"), None)
    if not braces:
        yield glob
        return
    first, last, listed = braces.groups()
    if listed is None:
        least, most = sorted([int(first), int(last)])
        numbers = range(least, most + 1)[: _MAX_GLOB_ALTERNATIVES + 1]
        listed = ",".join(str(number).zfill(len(first) if first[0] == "0" else 0) for number in numbers)
    for choice in listed.split(","):
        yield from _choices(glob[: braces.start()] + choice + glob[braces.end() :])


def _translate(glob: str, token: re.Pattern[str]) -> str:
    """As in .gitignore: a glob with no slash matches at any depth, and a folder brings all below it."""
    bare = glob.rstrip("/")
    rooted = re.sub(r"^\.?/", "", bare)
    whole = "**" if rooted in ("", ".") else f"{rooted}/**" if "/" in bare else f"**/{rooted}/**"
    groups = count()

    def join(parts: list[str], is_wildcard: Callable[[str], bool], skip: str, each: Callable[[str], str]) -> str:
        runs = [""]
        for part in parts:
            runs.append("" if is_wildcard(part) else runs.pop() + each(part))
        # A lookahead and a reference to it make an atomic group, which `re` has only from Python 3.11.
        numbered = zip(runs[1:-1], groups, strict=False)
        pinned = "".join(f"(?=(?P<g{number}>{skip}*?{run}))(?P=g{number})" for run, number in numbered)
        return runs[0] if len(runs) == 1 else f"{runs[0]}{pinned}{skip}*{runs[-1]}"

    def segment_of(segment: str) -> str:
        return join(token.findall(segment), lambda part: part[0] == "*", "[^/]", _character_of) + "/"

    return join(whole.split("/"), lambda segment: segment == "**", "(?:[^/]*/)", segment_of)


def _character_of(token: str) -> str:
    if token == "?":
        return "[^/]"
    if token[0] != "[" or len(token) == 1:
        return re.escape(token[-1])
    is_negated = token[1] in "!^" and len(token) > 3
    listed = re.sub(r"\[:\w+:\]", lambda name: _NAMED_CLASSES.get(name[0], name[0]), token[1 + is_negated : -1])
    ranges = [(first, last or first) for first, last in re.findall(r"(.)(?:-(.))?", listed, re.S)]
    inside = "".join(f"{re.escape(first)}-{re.escape(last)}" for first, last in ranges if first <= last)
    return f"[^/{inside}]" if is_negated else f"(?!/)[/{inside}]"
