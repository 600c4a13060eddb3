"""Settings from arguments, the environment and the saved login."""

import json
import os
import re
from contextlib import suppress
from typing import Literal, TypedDict, cast
from urllib.parse import urlsplit

from .errors import WarmstartError, message_of, quoted

DEFAULT_URL = "http://127.0.0.1:8787"
DEFAULT_PORTS = {"http": 80, "https": 443}

Form = Literal["compact", "plain"]


class _Logins(TypedDict, total=False):
    url: str
    # By URL, so that a saved key is never sent to another service.
    keys: dict[str, str]


def first_given(value: str | None, *variables: str) -> str | None:
    """The value, else the first of these variables that is not blank, without the white space that pasting leaves."""
    return next(filter(None, ((each or "").strip() for each in (value, *map(os.environ.get, variables)))), None)


def fixed_form() -> Form | None:
    """The form that a download must read, for tests and measurements. With none, it takes whichever is faster."""
    form = first_given(None, "WARMSTART_FORM")
    if form not in (None, "compact", "plain"):
        raise WarmstartError(
            "invalid", f"WARMSTART_FORM is {quoted(form or '')}.", "Give plain or compact, or unset it."
        )
    return cast(Form | None, form)


def clean_url(typed: str) -> str:
    with suppress(ValueError):
        url = urlsplit(typed)
        if url.scheme in DEFAULT_PORTS and url.hostname:
            host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
            port = "" if url.port in (None, DEFAULT_PORTS[url.scheme]) else f":{url.port}"
            return f"{url.scheme}://{host}{port}{url.path.rstrip('/')}"
    message = f'"{message_of(typed)}" is not the address of a service.'
    raise WarmstartError("invalid", message, f"Write it like {DEFAULT_URL}.")


def _read_logins() -> _Logins:
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    location = os.path.join(home, "warmstart", "login.json")
    try:
        with open(location, "rb") as file:
            return cast(_Logins, dict(json.load(file) or {}))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return {}
    except (OSError, ValueError, TypeError):
        message = f"The saved login in {location} cannot be read."
        raise WarmstartError("invalid", message, "Delete the file, and log in again.") from None


def read_settings(url: str | None, key: str | None) -> tuple[str, str | None]:
    address = clean_url(first_given(url, "WARMSTART_URL") or _read_logins().get("url") or DEFAULT_URL)
    found = first_given(key, "WARMSTART_KEY") or _read_logins().get("keys", {}).get(address)
    if found is not None and not re.fullmatch(r"[ -~]+", found):
        message = "The key has a line break or another odd character inside it."
        raise WarmstartError("invalid", message, "Copy it again.")
    return address, found
