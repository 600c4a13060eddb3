"""Requests to the service's JSON API."""

import json
import math
import random
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from http.client import HTTPResponse
from itertools import count
from typing import TypedDict, cast
from urllib.parse import quote, urlencode, urlsplit

from .errors import Unreachable, WarmstartError, message_of
from .net.connections import NETWORK_ERRORS, Connection, Pool, retry_after, target_of
from .quantities import backoff
from .settings import read_settings

_SILENCE_S = 120.0
# Small enough that a slow uplink shows a sign of life in that time.
_PIECE_BYTES = 256 * 1024
# A service that has never answered is probably not there. One that has is probably restarting.
_TRIES_BEFORE_AN_ANSWER, _TRIES_AFTER_AN_ANSWER = 5, 10
# A 429 with Retry-After uses up no try. A call waits this long in all for a rate limit to let it through.
_RATE_LIMIT_PATIENCE_S = 600.0
_VOLUME_FULL = 507
_CHECK_URL = "Check WARMSTART_URL, and that `warmstart serve` is running there."

_Payload = bytes | list[memoryview]


class _Page(TypedDict, total=False):
    items: list[object]
    cursor: str


def segment(value: str) -> str:
    return quote(value, safe="")


def given(**fields: object) -> dict[str, object]:
    """The fields that are not None, since the service refuses a null."""
    return {name: value for name, value in fields.items() if value is not None}


def query_of(**fields: object) -> str:
    """`?a=1&b=2`, of the fields that are not None."""
    query = urlencode(given(**fields))
    return query and f"?{query}"


class Api:
    """Calls the service's JSON API, and tries again when that may help. Threads may share it."""

    def __init__(self, url: str | None, key: str | None) -> None:
        self.url, self.key = read_settings(url, key)
        self.pool = Pool()
        self._headers = {"content-type": "application/json"}
        if self.key:
            self._headers["authorization"] = f"Bearer {self.key}"
        self._has_answered = False

    def __enter__(self) -> "Api":
        return self

    def __exit__(self, *_: object) -> None:
        self.pool.close()

    def call(
        self,
        method: str,
        path: str,
        body: Mapping[str, object] | None = None,
        *,
        content: bytes | None = None,
        once: bool = False,
        within: float = math.inf,
        most_tries: int | None = None,
    ) -> object:
        """With `once`, only a request that surely did nothing is sent again. `within` bounds all tries, in seconds.

        `content` follows the body's JSON raw, on a route that takes that.
        """
        encoded, headers = b"" if body is None else json.dumps(body).encode(), self._headers
        payload: _Payload = encoded
        if content is not None:
            view, length = memoryview(content), str(len(encoded) + 1 + len(content))
            pieces = (view[at : at + _PIECE_BYTES] for at in range(0, len(content), _PIECE_BYTES))
            payload = [memoryview(encoded + b"\0"), *pieces]
            headers = {**headers, "content-type": "application/octet-stream", "content-length": length}
        deadline = time.monotonic() + within
        for tries in count(1):
            wait = backoff(tries)
            try:
                response, text = self._send(method, path, payload, headers, deadline)
            except NETWORK_ERRORS as error:
                may_help = isinstance(error, ConnectionRefusedError) or not once
                message = f"Cannot reach the service at {self.url}: {message_of(error)}"
                failure: WarmstartError = Unreachable("unavailable", message, _CHECK_URL)
            else:
                status, value = response.status, _parse_object(text)
                self._has_answered |= status < 500
                if value is not None and 200 <= status < 300:
                    return value
                may_help = status == 429 or (not once and _is_services_fault(status))
                wait = max(wait, retry_after(response))
                failure = self._refusal(response, value or {})
            limit = most_tries or (_TRIES_AFTER_AN_ANSWER if self._has_answered else _TRIES_BEFORE_AN_ANSWER)
            if not may_help or tries >= limit or time.monotonic() + wait >= deadline:
                break
            time.sleep(wait)
        raise failure

    def ask(self, connection: Connection, path: str, body: Mapping[str, object]) -> object:
        """Posts in one try, for a caller that has another way to go on. It gives None for any failure."""
        target = target_of(urlsplit(f"{self.url}/v1{path}"))
        try:
            connection.request("POST", target, json.dumps(body).encode(), self._headers)
            with connection.getresponse() as response:
                value = _parse_object(response.read())
        except NETWORK_ERRORS:
            connection.close()
            return None
        return value if response.status == 200 else None

    def every(self, path: str) -> list[object]:
        """The items of all the pages of a list."""
        items: list[object] = []
        query = ""
        while True:
            page = cast(_Page, self.call("GET", path + query))
            items += page["items"]
            if "cursor" not in page:
                return items
            query = f"{'&' if '?' in path else '?'}cursor={segment(page['cursor'])}"

    def post_and_forget(self, path: str, body: Mapping[str, object]) -> None:
        """Posts on a connection that is open, if there is one, and closes it. It never waits, and never fails."""
        url = urlsplit(f"{self.url}/v1{path}")
        with suppress(*NETWORK_ERRORS), closing(self.pool.take(url, silence=0)) as connection:
            if connection.sock:
                connection.request("POST", target_of(url), json.dumps(body).encode(), self._headers)

    def _send(
        self, method: str, path: str, payload: _Payload, headers: dict[str, str], deadline: float
    ) -> tuple[HTTPResponse, bytes]:
        """One try, which includes waiting for as long as a rate limit says to."""
        url, patience = urlsplit(f"{self.url}/v1{path}"), min(deadline, time.monotonic() + _RATE_LIMIT_PATIENCE_S)
        while True:
            silence = max(0.1, min(_SILENCE_S, deadline - time.monotonic()))
            response, text = self.pool.exchange(method, url, payload, headers, silence)
            # Up to as long again, so that a crowd does not return in step.
            wait = retry_after(response) * random.uniform(1, 2) if response.status == 429 else 0.0
            if wait == 0 or time.monotonic() + wait >= patience:
                return response, text
            time.sleep(wait)

    def _refusal(self, response: HTTPResponse, problem: Mapping[str, object]) -> WarmstartError:
        code, detail, hint = problem.get("code"), problem.get("detail"), problem.get("hint")
        if isinstance(code, str) and isinstance(detail, str):
            kind = Unreachable if response.status >= 500 or response.status == 429 else WarmstartError
            advice = [hint] if isinstance(hint, str) else []
            # The service's operator finds the cause in the log by this id.
            if _is_services_fault(response.status) and (request_id := response.getheader("x-request-id")):
                advice.append(f"The request's id is {request_id}.")
            error = kind(code, detail, " ".join(advice) or None)
            field, done = problem.get("field"), problem.get("done")
            error.field = field if isinstance(field, str) else None
            error.done = done if isinstance(done, dict) else {}
            return error
        if response.status in (401, 403):
            return WarmstartError("unauthorized", f"{self.url} answered {response.status}.", _CHECK_URL)
        location = response.getheader("location")
        moved = f" It redirects to {message_of(location)}." if location else ""
        message = f"{self.url} answered {response.status}, and not as Warmstart does.{moved}"
        return Unreachable("unavailable", message, _CHECK_URL)


def _is_services_fault(status: int) -> bool:
    return status >= 500 and status != _VOLUME_FULL


def _parse_object(text: bytes) -> dict[str, object] | None:
    with suppress(ValueError):
        if isinstance(value := json.loads(text), dict):
            return value
    return None
