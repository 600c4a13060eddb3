"""`python -m warmstart pull`, with the flags, output and exit codes of `warmstart pull`."""

import json
import re
import signal
import sys
import time
from contextlib import suppress
from typing import TextIO

from .api import Api
from .disk.exit import end_by_signal
from .errors import WarmstartError, message_of
from .flags import WrongCall, read_flags
from .folder.options import Options, Result, cache_settings
from .folder.update import Update
from .plans import Resolver
from .quantities import format_size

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
    signal.signal(signal.SIGTERM, end_by_signal)
    try:
        flags = read_flags()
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
        return _WRONG_CALL if isinstance(error, WrongCall) else _FAILURE
    return 0
