"""`python -m warmstart pull`, with the flags, output and exit codes of `warmstart pull`."""

import argparse
import json
import re
import sys
import time
from contextlib import suppress
from typing import NoReturn, TextIO

from .api import Api
from .errors import WarmstartError, message_of
from .folder.options import Options, Result, cache_settings
from .folder.update import Update
from .plans import Resolver
from .quantities import format_size, parse_size

_FAILURE, _WRONG_CALL, _INTERRUPTED = 1, 2, 130
_LINE_EVERY_S = 2.0
_SHORT_VERSION = 12
_PLACES = {
    "disk": "already on disk",
    "network": "from the network volume",
    "global": "from the global volume",
    "external": "from the external volume",
}


def _say(stream: TextIO, line: str) -> None:
    """Users' text stays text on a terminal too: control characters are shown, not obeyed."""
    shown = re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", line)
    # A reader such as `head` may leave early.
    with suppress(BrokenPipeError):
        stream.buffer.write(f"{shown}\n".encode(errors="backslashreplace"))
        stream.buffer.flush()


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _say(sys.stderr, f"error: {message}")
        _say(sys.stderr, "hint: `python -m warmstart pull --help` lists the flags.")
        sys.exit(_WRONG_CALL)


def _non_empty(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("It is empty.")
    return text


def _word(text: str) -> str:
    return text.strip().lower()


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except WarmstartError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _model(text: str) -> str:
    if not re.fullmatch(r"[^\s:@/]+(/[^\s:@/]+)?([:@][^\s:@/]+)?", text.strip()):
        raise argparse.ArgumentTypeError("Write it like NAME, NAME:TAG or NAME@VERSION.")
    return text.strip()


def _parser() -> _Parser:
    about = "Brings a folder to an endpoint's live release, or to a model's version."
    parser = _Parser(prog="python -m warmstart", description=about, allow_abbrev=False)
    add = parser.add_argument
    add("command", choices=["pull"])
    add("dir", type=_non_empty, help="the folder; made if it is not there")
    add("--endpoint", help="default: $WARMSTART_ENDPOINT, the worker key's own, or $RUNPOD_ENDPOINT_ID")
    add("--model", type=_model, help="one model, in place of the endpoint's release")
    add("--region", help="where this worker runs (default: $WARMSTART_REGION, or $RUNPOD_DC_ID)")
    add("--release", help="this release, and not whichever is live")
    add("--include", type=_non_empty, action="append", default=[], help="only the files that match; may be repeated")
    add("--exclude", type=_non_empty, action="append", default=[], help="not the files that match; may be repeated")
    add("--cache", type=_non_empty, help="a cache that the workers on this host share (default: $WARMSTART_CACHE)")
    add("--cache-size", type=_size, help="its cap (default: $WARMSTART_CACHE_SIZE, or 80%% of the disk's room)")
    add("--link", action="store_true", help="link to the mounted replicas or to the cache, in place of copies")
    add("--layout", type=_word, choices=["hf"], help="write the Hugging Face Hub's cache layout")
    add("--verify", type=_word, choices=["crc32", "sha256"], help="sha256 also checks every file's digest")
    add("--json", action="store_true", help="print the result as JSON")
    add("--url", help="default: $WARMSTART_URL, or the last login")
    add("--key", help="default: $WARMSTART_KEY, or the last login")
    return parser


class _Progress:
    def __init__(self) -> None:
        self._printed_at = time.monotonic()

    def __call__(self, done: int, total: int) -> None:
        if time.monotonic() - self._printed_at > _LINE_EVERY_S:
            self._printed_at = time.monotonic()
            _say(sys.stderr, f"downloading: {100 * done // total}% ({format_size(done)} of {format_size(total)})")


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
    return f"{dir} holds {models}{release}: {files}, {places or '0 B'}, in {seconds:.2f} s{rate}."


def main() -> int:
    flags = _parser().parse_intermixed_args()
    try:
        options = Options(
            flags.include,
            flags.exclude,
            flags.release,
            flags.layout,
            flags.link,
            flags.verify == "sha256",
            *cache_settings(flags.cache, flags.cache_size),
            note=lambda note: _say(sys.stderr, note),
            on_progress=_Progress(),
        )
        with Api(flags.url, flags.key) as api:
            resolver = Resolver(api, flags.endpoint, flags.model, flags.region, flags.layout)
            result = Update(flags.dir, resolver, options).run()
        compact = json.dumps(result, separators=(",", ":"))
        _say(sys.stdout, compact if flags.json else _describe(flags.dir, result, not flags.model))
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception as error:
        _say(sys.stderr, f"error: {error.message if isinstance(error, WarmstartError) else message_of(error)}")
        if isinstance(error, WarmstartError) and error.hint:
            _say(sys.stderr, f"hint: {error.hint}")
        return _FAILURE
    return 0
