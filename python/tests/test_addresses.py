import socket
import threading
from contextlib import ExitStack, suppress

import pytest
from warmstart.net.addresses import connect_to_any


@pytest.fixture
def listen(monkeypatch):
    """Gives the host another address. One that is `full` drops connections unanswered, until it accepts some."""
    found = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)
    with ExitStack() as stack:

        def add(address, full=False):
            server = stack.enter_context(socket.create_server((address, 0), backlog=0 if full else 64))
            found.append((socket.AF_INET, socket.SOCK_STREAM, 0, "", server.getsockname()))
            with suppress(TimeoutError):
                while full:
                    filler = stack.enter_context(socket.socket())
                    filler.settimeout(0.1)
                    filler.connect(server.getsockname())
            return server

        yield add


def reached(patience=10.0):
    with connect_to_any("store.test", 80, patience, lambda: False) as sock:
        return sock.getpeername()[0]


def test_connections_take_turns_and_a_silent_address_is_waited_for_once(listen):
    listen("127.0.0.2")
    listen("127.0.0.3", full=True)
    listen("127.0.0.4")
    for _ in range(3):
        reached()
    # With less patience than the head start, a turn of the silent address would fail.
    assert sorted(reached(patience=0.2) for _ in range(6)) == ["127.0.0.2"] * 3 + ["127.0.0.4"] * 3


def test_an_address_that_answers_after_the_next_has_been_tried_is_still_used(listen):
    far = listen("127.0.0.2", full=True)
    listen("127.0.0.3", full=True)
    threading.Timer(0.6, far.listen, [64]).start()
    assert reached() == "127.0.0.2"


def test_a_wait_can_be_given_up(listen):
    listen("127.0.0.2", full=True)
    answers = iter([False, False, True])
    with pytest.raises(ConnectionAbortedError):
        connect_to_any("store.test", 80, 10.0, lambda: next(answers))
