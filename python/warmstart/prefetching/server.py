"""The prefetch's own process: answers callers from one prefetcher, and ends with its parent."""

import hmac
import os
import select
import signal
import socket
import sys
from contextlib import ExitStack, closing, suppress
from functools import partial

from ..errors import Unreachable, WarmstartError
from ..local.process import end_by_signal, start_thread
from .channel import ADDRESS_VARIABLE, Channel
from .prefetcher import Prefetcher

# A caller sends its first line as soon as it has connected.
_GREETING_S = 5.0
_LOOK_EVERY_S = 1.0


def main() -> None:
    signal.signal(signal.SIGTERM, end_by_signal)
    # Its readers wake thousands of times a second, and should not interrupt the parent's imports each time.
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # Without the address, its own downloads do not try to join it.
    token = os.environ.pop(ADDRESS_VARIABLE).rpartition(":")[2]
    listener, notes = socket.socket(fileno=int(sys.argv[1])), list[str]()
    prefetcher = Prefetcher(notes.append)
    while sys.stdin not in (ready := select.select([sys.stdin, listener], [], [], _LOOK_EVERY_S)[0]):
        prefetcher.expire()
        if ready:
            channel = Channel(listener.accept()[0])
            if _greet(channel, token, prefetcher):
                start_thread("answer", partial(_answer, channel, prefetcher, notes))
            else:
                channel.close()


def _greet(channel: Channel, token: str, prefetcher: Prefetcher) -> bool:
    """Whether requests will follow. This runs on one thread, so an errand is begun before later callers are heard."""
    with suppress(OSError, ValueError, TypeError):
        if channel.peer()[1] != os.geteuid():
            return False
        channel.connection.settimeout(_GREETING_S)
        match channel.receive():
            case [str(shown), errand] if hmac.compare_digest(shown, token):
                channel.connection.settimeout(None)
                if isinstance(errand, list):
                    prefetcher.begin(*errand)
                return errand is None
    return False


def _answer(channel: Channel, prefetcher: Prefetcher, notes: list[str]) -> None:
    """A claim lasts as long as its connection. Any error but ours ends that, and the caller goes on by itself."""

    def reply(value: object, descriptor: int | None = None, error: object = None) -> None:
        said, notes[:] = notes[:], []
        channel.send([value, error, said], descriptor)

    with closing(channel), ExitStack() as claims:
        while isinstance(request := channel.receive(), list):
            name, *arguments = request
            try:
                if name == "claiming":
                    reply(claims.enter_context(prefetcher.claiming(*arguments)))
                elif name == "reading":
                    with prefetcher.reading(*arguments) as (descriptor, offset):
                        reply(offset, descriptor)
                        channel.receive()
                else:
                    reply(getattr(prefetcher, name)(*arguments))
            except WarmstartError as error:
                reply(None, error=[isinstance(error, Unreachable), *error.args])
