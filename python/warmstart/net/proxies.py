"""Which proxy a host is reached through. The rules are Go's, so one environment serves s5cmd, rclone and Warmstart."""

import re
from binascii import b2a_base64
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit


def proxy_for(scheme: str, host: str, port: int, environment: Mapping[str, str]) -> SplitResult | None:
    """None, if the host is reached directly. Raises `OSError` if the proxy that it needs cannot be used."""

    def variable(name: str) -> str:
        return environment.get(name) or environment.get(name.lower(), "")

    name = f"{scheme.upper()}_PROXY"
    typed = variable(name).strip()
    exceptions = f"127.0.0.0/8,::1,{variable('NO_PROXY')}".lower().split(",")
    if not typed or host == "localhost" or any(_covers(entry.strip(), host, port) for entry in exceptions):
        return None
    if name == "HTTP_PROXY" and environment.get("REQUEST_METHOD"):
        raise OSError("HTTP_PROXY is not used in a CGI program, where a request's Proxy header can set it")
    with suppress(ValueError):
        proxy = urlsplit(typed if "://" in typed else f"http://{typed}")
        if proxy.scheme in ("http", "https") and proxy.hostname and proxy.port != 0:
            return proxy
    # It may hold a password, so the message does not repeat it.
    raise OSError(f"{name} must be an http:// address, such as http://proxy:3128")


def login_to(proxy: SplitResult) -> dict[str, str]:
    login = b2a_base64(unquote_to_bytes(f"{proxy.username}:{proxy.password or ''}"), newline=False).decode()
    return {"Proxy-Authorization": f"Basic {login}"} if proxy.username or proxy.password else {}


def _covers(entry: str, host: str, port: int) -> bool:
    """Whether one entry of NO_PROXY covers a host. Names are never resolved, and a senseless entry covers nothing."""
    if entry == "*":
        return True
    address = _address_in(host)
    if re.fullmatch(r".+/\d+", entry):
        with suppress(ValueError):
            return address is not None and address in ip_network(entry, strict=False)
        return False
    match = re.fullmatch(r"(?:\[(.*)\]|([^:]*)):([^:]*)", entry)
    name, its_port = (match[1] or match[2], match[3]) if match else (entry, "")
    if not name or its_port not in ("", str(port)):
        return False
    if address is not None:
        return address == _address_in(name)
    domain = re.sub(r"^\*?\.", "", name)
    return _ascii(host).endswith(f".{_ascii(domain)}") or (domain == name and _ascii(host) == _ascii(name))


def _address_in(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def _ascii(name: str) -> str:
    with suppress(UnicodeError):
        return name if name.isascii() else name.encode("idna").decode()
    return name
