"""Lines of JSON between the prefetch's process and its callers, on a Unix socket that has no file."""

import json
import os
import socket
import struct
from contextlib import suppress

# Holds the socket's name, the process that opened it, and the token that a caller must show.
ADDRESS_VARIABLE = "WARMSTART_PREFETCH"
_RECEIVE_BYTES = 2**18
_CREDENTIALS = struct.Struct("3i")


class Channel:
    """Raises `OSError` once the other side has gone."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        # The descriptors that have come, which the receiver has to close.
        self.descriptors: list[int] = []
        self._received = bytearray()

    def send(self, value: object, descriptor: int | None = None) -> None:
        line = json.dumps(value).encode() + b"\n"
        if descriptor is not None:
            line = line[socket.send_fds(self.connection, [line], [descriptor]) :]
        if line:
            self.connection.sendall(line, socket.MSG_NOSIGNAL)

    def receive(self) -> object:
        searched = 0
        while (end := self._received.find(b"\n", searched)) < 0:
            searched = len(self._received)
            piece, descriptors, _, _ = socket.recv_fds(self.connection, _RECEIVE_BYTES, 1)
            self.descriptors += descriptors
            if not piece:
                raise ConnectionResetError("The other process has gone.")
            self._received += piece
        line, self._received = self._received[:end], self._received[end + 1 :]
        return json.loads(line)

    def peer(self) -> tuple[int, int]:
        """The other side's process and user."""
        raw = self.connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        process, user, _ = _CREDENTIALS.unpack(raw)
        return process, user

    def close(self) -> None:
        # A forked child may have the socket open too.
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
        self.connection.close()


def connect(errand: object = None) -> Channel:
    """Reaches the prefetch of this process or its parent. An `errand` is begun before any later caller is heard."""
    name, _, rest = os.environ.get(ADDRESS_VARIABLE, "").partition(":")
    opener, _, token = rest.partition(":")
    if not token:
        raise ConnectionRefusedError("There is no prefetch.")
    channel = Channel(socket.socket(socket.AF_UNIX))
    try:
        channel.connection.settimeout(None)
        channel.connection.connect(f"\0{name}")
        # Anyone can take the name of a prefetch that has died, and requests carry the key.
        if str(channel.peer()[0]) != opener:
            raise ConnectionRefusedError("Another process has the prefetch's address.")
        channel.send([token, errand])
    except BaseException:
        channel.close()
        raise
    return channel
