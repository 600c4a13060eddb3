"""Kept-alive HTTP connections that another thread can cut."""

import os
import select
import socket
import ssl
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property
from http.client import HTTPConnection, HTTPException, HTTPResponse
from urllib.parse import SplitResult

from ..settings import DEFAULT_PORTS
from .addresses import connect_to_any
from .proxies import login_to, proxy_for

NETWORK_ERRORS = (OSError, HTTPException)
# Longer than a download waits for silence, so that it takes a host which drops packets for a stalled one.
_CONNECT_S = 15.0
_LONGEST_RETRY_AFTER_S = 30.0
# Some gateways refuse a request without one.
_USER_AGENT = "warmstart-python"
_loading_certificates = threading.Lock()


def retry_after(response: HTTPResponse) -> float:
    header = response.getheader("retry-after", "").strip()
    return min(float(header), _LONGEST_RETRY_AFTER_S) if header.isdecimal() else 0.0


def target_of(url: SplitResult) -> str:
    return (url.path or "/") + (f"?{url.query}" if url.query else "")


@cache
def _tls_context(*_trusted: str | None) -> ssl.SSLContext:
    """Loading the system's certificates takes tens of milliseconds, so it is done once for each choice of them."""
    return ssl.create_default_context()


class Connection(HTTPConnection):
    def __init__(self, url: SplitResult) -> None:
        self.default_port = DEFAULT_PORTS[url.scheme]
        super().__init__(url.hostname or "", url.port or self.default_port)
        self.origin = (url.scheme, url.netloc)
        self.is_cut = False
        self._silence: float | None = None
        # `sock` is unset while connecting, and during a reply that ends with the connection.
        self._live: socket.socket | None = None

    def set_silence(self, seconds: float | None) -> None:
        self._silence = seconds
        if self.sock:
            self.sock.settimeout(seconds)

    def cut(self) -> None:
        """Makes whatever another thread is waiting for on this connection fail at once."""
        self.is_cut = True
        if self._live:
            with suppress(OSError):
                # Not the TLS socket's own method, which would take its state from under the reader.
                socket.socket.shutdown(self._live, socket.SHUT_RDWR)

    @property
    def has_unread_bytes(self) -> bool:
        poll = select.poll()
        # Its own thread may have closed it.
        with suppress(ValueError):
            if live := self._live:
                poll.register(live, select.POLLIN)
        return bool(poll.poll(0))

    @cached_property
    def _proxy(self) -> SplitResult | None:
        return proxy_for(self.origin[0], self.host, self.port, os.environ)

    @property
    def _authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host.encode("idna").decode()
        return f"{host}:{self.port}"

    def putrequest(self, method: str, url: str, skip_host: bool = False, skip_accept_encoding: bool = False) -> None:
        # A proxy reads requests of plain HTTP, which name the whole URL. Others go through a tunnel.
        forwarder = self._proxy if self.origin[0] == "http" else None
        if forwarder:
            url = f"http://{self._authority.removesuffix(':80')}{url}"
        super().putrequest(method, url, skip_host, skip_accept_encoding)
        for name, value in {"User-Agent": _USER_AGENT, **(login_to(forwarder) if forwarder else {})}.items():
            self.putheader(name, value)

    def connect(self) -> None:
        is_secure, proxy = self.origin[0] == "https", self._proxy
        if proxy and proxy.scheme != "http":
            raise OSError(f"the proxy {proxy.hostname} must have an http:// address")
        host, port = (proxy.hostname or "", proxy.port or 80) if proxy else (self.host, self.port)
        patience = min(_CONNECT_S, self._silence or _CONNECT_S)
        try:
            sock = self._live = connect_to_any(host, port, patience, lambda: self.is_cut)
            sock.settimeout(patience)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if proxy and is_secure:
                self._open_tunnel(sock, proxy)
            if is_secure:
                with _loading_certificates:
                    context = _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
                sock = self._live = context.wrap_socket(sock, server_hostname=self.host, do_handshake_on_connect=False)
                sock.do_handshake()
            if self.is_cut:
                raise ConnectionAbortedError("the connection was given up")
        except BaseException:
            if self._live:
                self._live.close()
            raise
        sock.settimeout(self._silence)
        self.sock = sock

    def _open_tunnel(self, sock: socket.socket, proxy: SplitResult) -> None:
        headers = {"Host": self._authority, "User-Agent": _USER_AGENT, **login_to(proxy)}
        lines = [f"CONNECT {self._authority} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
        sock.sendall("\r\n".join([*lines, "", ""]).encode())
        with HTTPResponse(sock, method="CONNECT") as reply:
            reply.begin()
            if reply.status != 200:
                raise OSError(f"the proxy {proxy.hostname} answered {reply.status}")


class Pool:
    """Connections that are between requests."""

    def __init__(self) -> None:
        self._idle: dict[tuple[str, str], list[Connection]] = {}
        self._guard = threading.Lock()
        self._is_closed = self._is_cut = False
        self._exchanging: set[Connection] = set()

    def take(self, url: SplitResult, silence: float | None = None) -> Connection:
        with self._guard:
            idle = self._idle.get((url.scheme, url.netloc), [])
            while idle and _has_ended(idle[-1]):
                idle.pop().close()
            connection = idle.pop() if idle else Connection(url)
        connection.set_silence(silence)
        return connection

    def exchange(
        self, method: str, url: SplitResult, body: bytes | Iterable[memoryview], headers: dict[str, str], silence: float
    ) -> tuple[HTTPResponse, bytes]:
        """One request and its whole reply. It fails after `silence` seconds without progress."""
        connection = self.take(url, silence)
        self._exchanging.add(connection)
        try:
            if self._is_cut:
                raise ConnectionAbortedError("the request was given up")
            connection.request(method, target_of(url), body, headers)
            with connection.getresponse() as response:
                text = response.read()
        except BaseException:
            connection.close()
            raise
        finally:
            self._exchanging.discard(connection)
        self.give_back(connection)
        return response, text

    def give_back(self, connection: Connection) -> None:
        with self._guard:
            if connection.sock and not self._is_closed:
                self._idle.setdefault(connection.origin, []).append(connection)
            else:
                connection.close()

    def cut(self) -> None:
        """Closes it, and makes every exchange fail at once: those that other threads are in, and later ones."""
        self._is_cut = True
        self.close()
        for connection in self._exchanging.copy():
            connection.cut()

    def close(self) -> None:
        with self._guard:
            self._is_closed = True
            for idle in self._idle.values():
                while idle:
                    idle.pop().close()


def _has_ended(connection: Connection) -> bool:
    """An idle connection becomes readable only when the server closes it."""
    poll = select.poll()
    poll.register(connection.sock, select.POLLIN)
    if not connection.is_cut and isinstance(connection.sock, ssl.SSLSocket) and poll.poll(0):
        # TLS 1.3 sends its tickets after the handshake, so a connection that has had no request yet is readable.
        connection.sock.setblocking(False)
        try:
            connection.sock.recv(1)
        except OSError as error:
            return not isinstance(error, ssl.SSLWantReadError)
        return True
    return connection.is_cut or bool(poll.poll(0))
