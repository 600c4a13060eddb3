"""`python -m warmstart pull`, with the flags, help, errors, output and exit codes of `warmstart pull`."""

import argparse
import difflib
import re
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NoReturn, TextIO

from .api import Api
from .errors import WarmstartError, message_of
from .folder.pull import Result, Update
from .folder.state import Options
from .local.files import compact_json
from .local.process import end_by_signal
from .plans import PlanService
from .quantities import format_size, parse_size

_USAGE = "python -m warmstart pull <dir> [flags]"
_ABOUT = "bring a folder to an endpoint's live release, or to a model's version"
_FAILURE, _WRONG_CALL, _INTERRUPTED = 1, 2, 130
_LINE_EVERY_S = 2.0
_SHORT_VERSION = 12
_PLACES = {
    "disk": "already on disk",
    "network": "from the network volume",
    "global": "from the global volume",
    "external": "from the external volume",
}


_Reader = Callable[[str], object]


class _WrongCall(WarmstartError):
    def __init__(self, message: str, hint: str = f"Usage: {_USAGE}. --help says more.") -> None:
        super().__init__("invalid", message, hint)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = re.sub(r"^argument (\S+): expected one argument$", r"\1 needs a value.", message)
        raise _WrongCall(re.sub(r"^argument (\S+): ignored explicit argument .*", r"\1 takes no value.", message))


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


def _one_of(choices: Sequence[str], plural: str) -> _Reader:
    def read(text: str) -> str:
        if text.strip().lower() not in choices:
            raise ValueError(_guess(text, choices, '"') + f"Known {plural}: {', '.join(choices)}.")
        return text.strip().lower()

    return read


def _named(name: str, read: _Reader) -> _Reader:
    """Has a reader's error say whose value it is. Argparse passes a `_WrongCall` on as it is."""

    def reader(text: str) -> object:
        try:
            return read(text)
        except WarmstartError as error:
            raise _WrongCall(f"{name}: {error}") from None
        except ValueError as error:
            raise _WrongCall(f'{name} cannot be "{text}". {error}') from None

    return reader


#: Each flag with its placeholder, its reader if it takes a value, and its help.
_FLAGS: list[tuple[str, _Reader | None, str]] = [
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


def _read_flags() -> argparse.Namespace:
    """The flags, with the folder as `dir`. Raises `_WrongCall`."""
    flags, others = _parser().parse_known_intermixed_args()
    if unknown := [word.partition("=")[0] for word in others if word.startswith("-")]:
        valid = [term.split()[0] for term, _, _ in _FLAGS] + ["--help"]
        message = f'Unknown flag "{unknown[0]}". {_guess(unknown[0], valid)}'
        raise _WrongCall(message.strip(), f"Flags: {', '.join(valid)}.")
    command, *dirs = [*flags.words, *others] or [None]
    if command != "pull":
        message = "The command is missing." if command is None else f'Unknown command "{command}".'
        raise _WrongCall(message, "Commands: pull. The others are those of `warmstart`, which runs on Node.")
    if not dirs:
        raise _WrongCall("The required argument <dir> is missing.")
    if len(dirs) > 1:
        raise _WrongCall(f"Too many arguments: it takes 1, and was given {len(dirs)}.")
    flags.dir = _named("<dir>", _non_empty)(dirs[0])
    return flags


def _say(stream: TextIO, line: str) -> None:
    """Users' text stays text on a terminal too: control characters are shown, not obeyed."""
    shown = re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", line)
    # A reader such as `head` may leave early.
    with suppress(BrokenPipeError):
        stream.buffer.write(f"{shown}\n".encode(errors="backslashreplace"))
        stream.buffer.flush()


def _pull(flags: argparse.Namespace) -> Result:
    note, printed_at = partial(_say, sys.stderr), time.monotonic()

    def on_progress(done: int, total: int) -> None:
        nonlocal printed_at
        if time.monotonic() - printed_at > _LINE_EVERY_S:
            printed_at = time.monotonic()
            note(f"downloading: {100 * done // total}% ({format_size(done)} of {format_size(total)})")

    flags.checks_digests = flags.verify == "sha256"
    options = Options(*(getattr(flags, name) for name in Options._fields))
    with Api(flags.url, flags.key) as api:
        service = PlanService(api, flags.endpoint, flags.model, flags.region, flags.layout)
        return Update(flags.dir, service, options, note, on_progress).run()


def _describe(dir: str, result: Result, names_release: bool) -> str:
    models = ", ".join(
        f"{each['model']}@{each['version'][:_SHORT_VERSION]}{each['subdir'] and '=' + each['subdir']}"
        for each in result["models"]
    )
    release = f" ({result['release']})" if names_release else ""
    files = f"{result['files']:,} file{'' if result['files'] == 1 else 's'}"
    sources, fetched, seconds = result["sources"], result["bytesFetched"], result["seconds"]
    places = ", ".join(f"{format_size(sources[kind])} {place}" for kind, place in _PLACES.items() if sources[kind])
    rate = f" ({format_size(fetched / seconds)}/s)" if fetched and seconds else ""
    on_wire = f", {format_size(result['bytesOnWire'])} on the wire" if result["bytesOnWire"] < fetched else ""
    return f"{dir} holds {models}{release}: {files}, {places or '0 B'}{on_wire}, in {seconds:.2f} s{rate}."


def main() -> int:
    signal.signal(signal.SIGTERM, end_by_signal)
    try:
        flags = _read_flags()
        result = _pull(flags)
        _say(sys.stdout, compact_json(result) if flags.json else _describe(flags.dir, result, not flags.model))
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception as error:
        _say(sys.stderr, f"error: {error.message if isinstance(error, WarmstartError) else message_of(error)}")
        if isinstance(error, WarmstartError) and error.hint:
            _say(sys.stderr, f"hint: {error.hint}")
        return _WRONG_CALL if isinstance(error, _WrongCall) else _FAILURE
    return 0


if __name__ == "__main__":
    sys.exit(main())
