"""What a command is made of, and how a call of it is read. The errors are those of client/cli/wrong-calls.ts."""

import argparse
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from ..api import Api
from ..errors import WarmstartError
from ..names import parse_ref
from ..observer import Observer
from ..quantities import parse_duration

# Turns what was typed into its value. If it raises `ValueError` or `WarmstartError`, the call is a wrong one.
Reader = Callable[[str], object]
# An argument or a flag: how it is written, its reader if it takes a value, and its help.
Term = tuple[str, Reader | None, str]
# What a command prints with --json, and its lines without.
Output = tuple[object, list[str]]


class Command(NamedTuple):
    about: str
    terms: list[Term]
    run: Callable[[Api, argparse.Namespace, Observer], Output]
    # The flags whose values make a list, which is None if there are none.
    lists: tuple[str, ...] = ()


class WrongCall(WarmstartError):
    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__("wrong_call", message, hint)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = re.sub(r"^argument (\S+): expected one argument$", r"\1 needs a value.", message)
        raise WrongCall(re.sub(r"^argument (\S+): ignored explicit argument .*", r"\1 takes no value.", message))


def non_empty(text: str) -> str:
    if not text:
        raise ValueError("It is empty.")
    return text


def checked_by(check: Reader) -> Reader:
    """For a name, which is kept as it was typed, but for the spaces around it."""

    def read(text: str) -> str:
        check(text.strip())
        return text.strip()

    return read


def did_you_mean(typed: str, valid: Sequence[str], quote: str = "") -> str:
    from difflib import get_close_matches

    near = get_close_matches(typed.lower(), valid, n=1, cutoff=0.7)
    return f"Did you mean {quote}{near[0]}{quote}? " if near else ""


def one_of(choices: Sequence[str], plural: str) -> Reader:
    def read(text: str) -> str:
        if text.strip().lower() not in choices:
            raise ValueError(did_you_mean(text, choices, '"') + f"Known {plural}: {', '.join(sorted(choices))}.")
        return text.strip().lower()

    return read


def percentage(text: str) -> float:
    digits = text.strip().removesuffix("%")
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", digits) or float(digits) > 100:
        raise ValueError("Give a percentage from 0 to 100.")
    return float(digits)


def wait_flags(what: str) -> list[Term]:
    return [
        ("--wait", None, f"wait until {what}"),
        ("--timeout <duration>", parse_duration, "with --wait, give up after this long, such as 10m"),
    ]


model_ref = checked_by(parse_ref)
SELECTION: list[Term] = [
    ("--include <glob>", non_empty, "only the files that match; may be repeated"),
    ("--exclude <glob>", non_empty, "not the files that match; may be repeated"),
]
_GLOBAL_FLAGS: list[Term] = [
    ("--json", None, "print the result as one JSON value"),
    ("--url <url>", str, "the service (default: $WARMSTART_URL, else the last login)"),
    ("--key <key>", str, "the key (default: $WARMSTART_KEY, else the saved one)"),
]


def _named(name: str, read: Reader) -> Reader:
    """Has a reader's error say whose value it is. Argparse passes a `WrongCall` on as it is."""

    def reader(text: str) -> object:
        try:
            return read(text)
        except (ValueError, WarmstartError) as error:
            start = f"{name}:" if str(error).startswith(f'"{text}" is ') else f'{name} cannot be "{text}".'
            raise WrongCall(f"{start} {error}") from None

    return reader


def _parser(usage: str, command: Command, flags: list[Term]) -> _Parser:
    arguments = [f"  {term}  {about}" for term, _, about in command.terms if not term.startswith("--")]
    description = "\n".join([command.about, "", "Arguments:", *arguments])
    style = argparse.RawDescriptionHelpFormatter
    parser = _Parser(usage=usage, description=description, formatter_class=style, allow_abbrev=False, add_help=False)
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    add = parser.add_argument_group("Flags").add_argument
    for term, read, about in flags:
        flag, _, placeholder = term.partition(" ")
        about = about.replace("%", "%%")
        if read is None:
            name = flag.removeprefix("--").removeprefix("no-").replace("-", "_")
            add(flag, dest=name, action="store_const", const=not flag.startswith("--no-"), help=about)
        else:
            action = "append" if flag in command.lists else "store"
            add(flag, type=_named(flag, read), metavar=placeholder, action=action, help=about)
    add("-h", "--help", action="help", help="show this help")
    return parser


def read_call(name: str, command: Command, args: list[str]) -> argparse.Namespace:
    """The arguments and the flags, by their names. One that was not given is None. Raises `WrongCall`."""
    arguments = [term for term in command.terms if not term[0].startswith("--")]
    flags = [term for term in command.terms if term not in arguments] + _GLOBAL_FLAGS
    usage = " ".join(["python -m warmstart", name, *(term for term, _, _ in arguments), "[flags]"])
    try:
        call, others = _parser(usage, command, flags).parse_known_intermixed_args(args)
        if unknown := [word.partition("=")[0] for word in others if word.startswith("-")]:
            valid = [term.split()[0] for term, _, _ in flags] + ["--help"]
            message = f'Unknown flag "{unknown[0]}". {did_you_mean(unknown[0], valid)}'
            raise WrongCall(message.strip(), f"Flags: {', '.join(valid)}.")
        words = [*call.words, *others]
        if missing := [term for term, _, _ in arguments[len(words) :] if term.startswith("<")]:
            raise WrongCall(f"The required argument {missing[0]} is missing.")
        if len(words) > len(arguments):
            raise WrongCall(f"Too many arguments: it takes {len(arguments)}, and was given {len(words)}.")
        for at, (term, read, _) in enumerate(arguments):
            setattr(call, term[1:-1], _named(term, read or str)(words[at]) if at < len(words) else None)
    except WrongCall as error:
        raise WrongCall(error.message, error.hint or f"Usage: {usage}. --help says more.") from None
    return call
