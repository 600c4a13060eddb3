"""Kept-alive HTTP connections that another thread can cut."""

import os
import re
import select
import socket
import ssl
import threading
from binascii import b2a_base64
from contextlib import suppress
from functools import cache
from http.client import HTTPConnection, HTTPException, HTTPResponse
from urllib.parse import SplitResult, unquote, urlsplit

from .settings import DEFAULT_PORTS

NETWORK_ERRORS = (OSError, HTTPException)
# Longer than a download waits for silence, so that it takes a host which drops packets for a stalled one.
_CONNECT_S = 15.0
_LONGEST_RETRY_AFTER_S = 30.0
_loading_certificates = threading.Lock()


def retry_after(response: HTTPResponse) -> float:
    header = response.getheader("retry-after", "").strip()
    return min(float(header), _LONGEST_RETRY_AFTER_S) if header.isdecimal() else 0.0


def target_of(url: SplitResult) -> str:
    return (url.path or "/") + (f"?{url.query}" if url.query else "")


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.upper(), "")


def proxy_for(host: str, port: int) -> SplitResult | None:
    """The proxy for a TLS connection: HTTPS_PROXY, unless NO_PROXY covers the host."""
    for entry in re.findall(r"[^,\s]+", _variable("no_proxy").lower()):
        match = re.fullmatch(r"(.+):(\d+)", entry)
        name, its_port = (match[1], int(match[2])) if match else (entry, port)
        if its_port == port and (host.endswith(name.lstrip("*")) if name[0] in ".*" else host == name.strip("[]")):
            return None
    proxy = _variable("https_proxy") or _variable("all_proxy")
    return urlsplit(proxy if "://" in proxy else f"http://{proxy}") if proxy else None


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

    def connect(self) -> None:
        is_secure = self.origin[0] == "https"
        proxy = proxy_for(self.host, self.port) if is_secure else None
        if proxy and proxy.scheme != "http":
            raise OSError(f"the proxy {proxy.hostname} must have an http:// address")
        try:
            sock = self._dial(proxy.hostname or "", proxy.port or 80) if proxy else self._dial(self.host, self.port)
            if proxy:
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

    def _dial(self, host: str, port: int) -> socket.socket:
        failure = OSError(f"{host} has no address")
        for family, kind, protocol, _, address in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM):
            if self.is_cut:
                break
            try:
                sock = self._live = socket.socket(family, kind, protocol)
                sock.settimeout(min(_CONNECT_S, self._silence or _CONNECT_S))
                sock.connect(address)
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return sock
            except OSError as error:
                failure = error
                if self._live:
                    self._live.close()
        raise failure

    def _open_tunnel(self, sock: socket.socket, proxy: SplitResult) -> None:
        address = f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
        lines = [f"CONNECT {address} HTTP/1.1", f"Host: {address}"]
        if proxy.username:
            login = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
            lines.append(f"Proxy-Authorization: Basic {b2a_base64(login, newline=False).decode()}")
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
        self._is_closed = False

    def take(self, url: SplitResult, silence: float | None = None) -> Connection:
        with self._guard:
            idle = self._idle.get((url.scheme, url.netloc), [])
            while idle and _has_ended(idle[-1]):
                idle.pop().close()
            connection = idle.pop() if idle else Connection(url)
        connection.set_silence(silence)
        return connection

    def give_back(self, connection: Connection) -> None:
        with self._guard:
            if connection.sock and not self._is_closed:
                self._idle.setdefault(connection.origin, []).append(connection)
            else:
                connection.close()

    def close(self) -> None:
        with self._guard:
            self._is_closed = True
            for idle in self._idle.values():
                while idle:
                    idle.pop().close()


def _has_ended(connection: Connection) -> bool:
    """Between requests, a server has nothing to say but goodbye."""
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
