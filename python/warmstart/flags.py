"""Reads the command line of `python -m warmstart pull`. Its help and errors are worded as those of `warmstart pull`."""

import argparse
import difflib
import re
from collections.abc import Callable, Sequence
from typing import NoReturn

from .errors import WarmstartError
from .quantities import parse_size

_USAGE = "python -m warmstart pull <dir> [flags]"
_ABOUT = "bring a folder to an endpoint's live release, or to a model's version"

Reader = Callable[[str], object]


class WrongCall(WarmstartError):
    def __init__(self, message: str, hint: str = f"Usage: {_USAGE}. --help says more.") -> None:
        super().__init__("invalid", message, hint)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = re.sub(r"^argument (\S+): expected one argument$", r"\1 needs a value.", message)
        raise WrongCall(re.sub(r"^argument (\S+): ignored explicit argument .*", r"\1 takes no value.", message))


def _non_empty(text: str) -> str:
    if not text:
        raise ValueError("It is empty.")
    return text


def _model(text: str) -> str:
    if not re.fullmatch(r"[^\s:@/]+(/[^\s:@/]+)?([:@][^\s:@/]+)?", text.strip()):
        raise ValueError("Write it like NAME, NAME:TAG or NAME@VERSION.")
    return text.strip()


def _guess(typed: str, valid: Sequence[str], quote: str = "") -> str:
    near = difflib.get_close_matches(typed.lower(), valid, n=1, cutoff=0.7)
    return f"Did you mean {quote}{near[0]}{quote}? " if near else ""


def _one_of(choices: Sequence[str], plural: str) -> Reader:
    def read(text: str) -> str:
        if text.strip().lower() not in choices:
            raise ValueError(_guess(text, choices, '"') + f"Known {plural}: {', '.join(choices)}.")
        return text.strip().lower()

    return read


def _named(name: str, read: Reader) -> Reader:
    """Has a reader's error say whose value it is. Argparse passes a `WrongCall` on as it is."""

    def reader(text: str) -> object:
        try:
            return read(text)
        except WarmstartError as error:
            raise WrongCall(f"{name}: {error}") from None
        except ValueError as error:
            raise WrongCall(f'{name} cannot be "{text}". {error}') from None

    return reader


#: Each flag with its placeholder, its reader if it takes a value, and its help.
_FLAGS: list[tuple[str, Reader | None, str]] = [
    (
        "--endpoint <endpoint>",
        str,
        "whose release (default: $WARMSTART_ENDPOINT, else the worker key's own, else $RUNPOD_ENDPOINT_ID)",
    ),
    ("--model <ref>", _model, "one model, in place of the endpoint's release"),
    ("--region <region>", str, "where this worker runs (default: $WARMSTART_REGION, else $RUNPOD_DC_ID)"),
    ("--release <release>", str, "this release, and not whichever is live"),
    ("--cache <dir>", _non_empty, "a cache that this host's workers share (default: $WARMSTART_CACHE)"),
    (
        "--cache-size <size>",
        parse_size,
        "the cache's cap (default: $WARMSTART_CACHE_SIZE, else 80%% of what its disk allows)",
    ),
    ("--link", None, "link files to the mounted store or the cache; they must then not be changed"),
    ("--layout <layout>", _one_of(["hf"], "layouts"), "hf writes the Hub's cache layout, for use as HF_HUB_CACHE"),
    (
        "--verify <check>",
        _one_of(["crc32", "sha256"], "checks"),
        "crc32 checks every block (default); sha256 also checks every file's digest",
    ),
    ("--include <glob>", _non_empty, "only the files that match; may be repeated"),
    ("--exclude <glob>", _non_empty, "not the files that match; may be repeated"),
    ("--json", None, "print the result as one JSON value"),
    ("--url <url>", str, "the service (default: $WARMSTART_URL, else the last login)"),
    ("--key <key>", str, "the key (default: $WARMSTART_KEY, else the saved one)"),
]


def _parser() -> _Parser:
    parser = _Parser(usage=_USAGE, description=_ABOUT, allow_abbrev=False, add_help=False)
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    add = parser.add_argument_group("Flags").add_argument
    for term, read, about in _FLAGS:
        flag, _, placeholder = term.partition(" ")
        if read is None:
            add(flag, action="store_true", help=about)
        elif placeholder == "<glob>":
            add(flag, type=_named(flag, read), metavar=placeholder, action="append", default=[], help=about)
        else:
            add(flag, type=_named(flag, read), metavar=placeholder, help=about)
    add("-h", "--help", action="help", help="show this help")
    return parser


def read_flags() -> argparse.Namespace:
    """The flags, with the folder as `dir`. Raises `WrongCall`."""
    flags, others = _parser().parse_known_intermixed_args()
    if unknown := [word.partition("=")[0] for word in others if word.startswith("-")]:
        valid = [term.split()[0] for term, _, _ in _FLAGS] + ["--help"]
        message = f'Unknown flag "{unknown[0]}". {_guess(unknown[0], valid)}'
        raise WrongCall(message.strip(), f"Flags: {', '.join(valid)}.")
    command, *dirs = [*flags.words, *others] or [None]
    if command != "pull":
        message = "The command is missing." if command is None else f'Unknown command "{command}".'
        raise WrongCall(message, "Commands: pull. The others are those of `warmstart`, which runs on Node.")
    if not dirs:
        raise WrongCall("The required argument <dir> is missing.")
    if len(dirs) > 1:
        raise WrongCall(f"Too many arguments: it takes 1, and was given {len(dirs)}.")
    flags.dir = _named("<dir>", _non_empty)(dirs[0])
    return flags
