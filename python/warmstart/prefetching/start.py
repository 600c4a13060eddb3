"""The call `prefetch`. It is a handler's first line, so this file imports next to nothing."""

import os
import socket
import subprocess
import sys
from collections.abc import Sequence

from ..errors import log_note, message_of
from .channel import ADDRESS_VARIABLE, connect

_MAIN = "import sys; sys.path[:] = sys.argv[2:]; from warmstart.prefetching.server import main; main()"
# NumPy would start a thread for each core, and the C library a heap for each reader, whose memory it seldom returns.
_LEAN = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
# Each child lives until its standard input closes, which is when this process ends.
_children: list[subprocess.Popen[bytes]] = []


def prefetch(
    *,
    endpoint: str | None = None,
    model: str | None = None,
    region: str | None = None,
    release: str | None = None,
    include: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    variant: str | None = None,
    subfolder: str | None = None,
    cache: str | os.PathLike[str] | None = None,
    cache_size: int | str | None = None,
    max_memory: int | str | None = None,
    url: str | None = None,
    key: str | None = None,
) -> None:
    """Returns at once, and downloads in another process. `from_pretrained`, `tensors`, `pull` and `fetch` join it.

    It takes the small files, and then the weights that a loader would choose, given `variant` and `subfolder`. With
    `include` or `exclude` it takes what a pull would. They wait in the disk cache if there is one, and otherwise in at
    most `max_memory`, by default half of what is free. It never raises: the call that needs the files does.
    """
    variables = os.environ
    # A prefetch that is running has the variables of its start, which may have changed since.
    origin = {
        "endpoint": endpoint or variables.get("WARMSTART_ENDPOINT"),
        "model": model,
        "region": region or variables.get("WARMSTART_REGION"),
        "url": url or variables.get("WARMSTART_URL"),
        "key": key or variables.get("WARMSTART_KEY"),
        "release": release,
    }
    choice = {"include": include, "exclude": exclude, "variant": variant, "subfolder": subfolder}
    errand = [origin, choice, max_memory]
    try:
        try:
            connect(errand).close()
        except ConnectionError:
            _start({"WARMSTART_CACHE": cache and os.fspath(cache), "WARMSTART_CACHE_SIZE": cache_size})
            connect(errand).close()
    except (OSError, TypeError, ValueError) as error:
        log_note(f"Nothing is prefetched: {message_of(error)}")


def _start(settings: dict[str, object]) -> None:
    """The socket is opened here, so that callers can connect while the child is still starting."""
    name, token = f"warmstart-{os.urandom(8).hex()}", os.urandom(16).hex()
    address = f"{name}:{os.getpid()}:{token}"
    given = {variable: str(value) for variable, value in settings.items() if value}
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{name}")
        listener.listen()
        child = subprocess.Popen(
            [sys.executable, "-c", _MAIN, str(listener.fileno()), *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            env={**os.environ, **_LEAN, **given, ADDRESS_VARIABLE: address},
            # Out of the reach of Ctrl-C, which the parent may survive.
            start_new_session=True,
        )
    _children.append(child)
    os.environ[ADDRESS_VARIABLE] = address
