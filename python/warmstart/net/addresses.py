"""Spreads connections over a host's addresses, and gets past those that do not answer."""

import errno
import os
import random
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import count, zip_longest

# After this long the next address is tried as well, as in RFC 8305. The earlier attempts go on.
_HEAD_START_S = 0.25
# How long an address that did not answer is tried only after the others.
_AVOID_S = 60.0
# How soon a wait notices that another thread has given it up.
_LOOK_EVERY_MS = 25
# S3 answers with new addresses all the time, so a long-lived process must forget some.
_MOST_REMEMBERED = 1000


class _Address:
    def __init__(self, family: int, peer: tuple[object, ...]) -> None:
        """`peer` is as `connect` takes it: the IP address, the port, and for IPv6 two more."""
        self.family = family
        self.peer = peer
        self.avoided_until = 0.0

    def avoid(self) -> None:
        self.avoided_until = time.monotonic() + _AVOID_S


_guard = threading.Lock()
_remembered = lru_cache(_MOST_REMEMBERED)(_Address)


@lru_cache(_MOST_REMEMBERED)
def _turns(host: str, port: int) -> Iterator[int]:
    """Counts a host's connections. The start is random, so that workers begin at different addresses."""
    return count(random.SystemRandom().getrandbits(16))


def _in_turn(host: str, port: int) -> list[_Address]:
    """The order in which one connection tries a host's addresses.

    Those of the family that the system prefers take turns at being first, since one address of a store gives only so
    much. The families alternate, in case one has no route.
    """
    answers = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    with _guard:
        found, turn = [_remembered(family, peer) for family, *_, peer in answers], next(_turns(host, port))
    avoided = [address for address in found if address.avoided_until > time.monotonic()]
    return _rotated([address for address in found if address not in avoided], turn) + _rotated(avoided, turn)


def _rotated(group: list[_Address], turn: int) -> list[_Address]:
    families = []
    for family in dict.fromkeys(address.family for address in group):
        # Sorted, because a resolver that rotates its answers could undo the turns.
        addresses = sorted({address for address in group if address.family == family}, key=lambda each: each.peer)
        first = turn % len(addresses)
        families.append(addresses[first:] + addresses[:first])
    return [address for row in zip_longest(*families) for address in row if address]


def _begin(address: _Address) -> socket.socket:
    sock = socket.socket(address.family, socket.SOCK_STREAM)
    sock.setblocking(False)
    if (code := sock.connect_ex(address.peer)) not in (0, errno.EINPROGRESS):
        sock.close()
        raise OSError(code, os.strerror(code))
    return sock


def _first_to_end(sockets: list[socket.socket]) -> socket.socket | None:
    """One that has connected or failed, after a short wait for that."""
    poll = select.poll()
    for sock in sockets:
        poll.register(sock, select.POLLOUT)
    ended = dict(poll.poll(_LOOK_EVERY_MS))
    return next((sock for sock in sockets if sock.fileno() in ended), None)


def connect_to_any(host: str, port: int, patience: float, is_given_up: Callable[[], bool]) -> socket.socket:
    """Gives the first socket to connect, which does not block."""
    untried = _in_turn(host, port)
    attempts: dict[socket.socket, _Address] = {}
    failure = OSError(f"{host} has no address")
    next_at = time.monotonic()
    deadline = next_at + patience
    try:
        while untried or attempts:
            if is_given_up():
                raise ConnectionAbortedError("the connection was given up")
            if time.monotonic() > deadline:
                raise TimeoutError("timed out")
            try:
                if untried and time.monotonic() >= next_at:
                    address = untried.pop(0)
                    attempts[_begin(address)] = address
                    next_at = time.monotonic() + _HEAD_START_S
                if sock := _first_to_end(list(attempts)):
                    earlier = list(attempts.values())[: list(attempts).index(sock)]
                    address = attempts.pop(sock)
                    if code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                        sock.close()
                        raise OSError(code, os.strerror(code))
                    # Those that began earlier have lost their head start.
                    for address in earlier:
                        address.avoid()
                    return sock
            except OSError as error:
                address.avoid()
                next_at = 0
                # A refusal says more than the lack of a route for the other family.
                failure = failure if isinstance(failure, ConnectionRefusedError) else error
        raise failure
    finally:
        for sock in attempts:
            sock.close()
