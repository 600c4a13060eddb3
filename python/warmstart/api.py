import json
import math
import random
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from http.client import HTTPResponse
from urllib.parse import quote, urlsplit

from .errors import Unreachable, WarmstartError, message_of
from .net import NETWORK_ERRORS, Connection, Pool, retry_after, target_of
from .quantities import backoff
from .settings import read_settings

_SILENCE_S = 120.0
# A service that has never answered is probably not there. One that has is probably restarting.
_TRIES_UNHEARD, _TRIES_HEARD = 5, 10
# Being told when to come back is no failure, and uses up no try. A call waits this long in all for its turn.
_TURN_PATIENCE_S = 600.0
_VOLUME_FULL = 507
_CHECK_URL = "Check WARMSTART_URL, and that `warmstart serve` is running there."


def segment(value: str) -> str:
    return quote(value, safe="")


def given(**fields: object) -> dict[str, object]:
    """The service takes a field that is left out, and refuses one that is null."""
    return {name: value for name, value in fields.items() if value is not None}


class Api:
    """Calls the service's JSON API, and tries again when that may help. Threads may share it."""

    def __init__(self, url: str | None, key: str | None) -> None:
        self.url, self.key = read_settings(url, key)
        self.pool = Pool()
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
        once: bool = False,
        within: float = math.inf,
        most_tries: int | None = None,
    ) -> object:
        """With `once`, only a request that surely did nothing is sent again. `within` bounds all tries, in seconds."""
        payload = b"" if body is None else json.dumps(body).encode()
        deadline = time.monotonic() + within
        tries = 0
        while True:
            tries += 1
            wait = backoff(tries)
            try:
                response, text = self._send_in_turn(method, path, payload, deadline)
            except NETWORK_ERRORS as error:
                may_help = isinstance(error, ConnectionRefusedError) or not once
                message = f"Cannot reach the service at {self.url}: {message_of(error)}"
                failure: WarmstartError = Unreachable("unavailable", message, _CHECK_URL)
            else:
                status, value = response.status, _parse_object(text)
                self._has_answered |= status < 500
                if value is not None and 200 <= status < 300:
                    return value
                may_help = status == 429 or (not once and status >= 500 and status != _VOLUME_FULL)
                wait = max(wait, retry_after(response))
                failure = self._refusal(response, value or {})
            is_spent = tries >= (most_tries or (_TRIES_HEARD if self._has_answered else _TRIES_UNHEARD))
            if not may_help or is_spent or time.monotonic() + wait >= deadline:
                raise failure
            time.sleep(wait)

    def connection(self, silence: float | None = None) -> Connection:
        """One from the pool, or else a new one that is not yet open."""
        return self.pool.take(urlsplit(self.url), silence)

    def tell(self, path: str, body: Mapping[str, object]) -> None:
        """Posts on a connection that is open, if there is one, and closes it. It never waits, and never fails."""
        with suppress(*NETWORK_ERRORS), closing(self.connection(silence=0)) as connection:
            if connection.sock:
                self._request(connection, "POST", path, json.dumps(body).encode())

    def _request(self, connection: Connection, method: str, path: str, payload: bytes) -> None:
        headers = {"content-type": "application/json", **({"authorization": f"Bearer {self.key}"} if self.key else {})}
        connection.request(method, target_of(urlsplit(f"{self.url}/v1{path}")), payload, headers)

    def _send_in_turn(self, method: str, path: str, payload: bytes, deadline: float) -> tuple[HTTPResponse, bytes]:
        patience = min(deadline, time.monotonic() + _TURN_PATIENCE_S)
        while True:
            response, text = self._send(method, path, payload, deadline)
            # Up to as long again, so that a crowd does not return in step.
            wait = retry_after(response) * random.uniform(1, 2) if response.status == 429 else 0.0
            if wait == 0 or time.monotonic() + wait >= patience:
                return response, text
            time.sleep(wait)

    def _send(self, method: str, path: str, payload: bytes, deadline: float) -> tuple[HTTPResponse, bytes]:
        connection = self.connection(max(0.1, min(_SILENCE_S, deadline - time.monotonic())))
        try:
            self._request(connection, method, path, payload)
            with connection.getresponse() as response:
                text = response.read()
        except BaseException:
            connection.close()
            raise
        self.pool.give_back(connection)
        return response, text

    def _refusal(self, response: HTTPResponse, problem: Mapping[str, object]) -> WarmstartError:
        code, detail, hint = problem.get("code"), problem.get("detail"), problem.get("hint")
        if isinstance(code, str) and isinstance(detail, str):
            kind = Unreachable if response.status >= 500 or response.status == 429 else WarmstartError
            advice = [part for part in (hint, _trace_of(response)) if isinstance(part, str)]
            return kind(code, detail, " ".join(advice) or None)
        if response.status in (401, 403):
            return WarmstartError("unauthorized", f"{self.url} answered {response.status}.", _CHECK_URL)
        location = response.getheader("location")
        moved = f" It redirects to {message_of(location)}." if location else ""
        message = f"{self.url} answered {response.status}, and not as Warmstart does.{moved}"
        return Unreachable("unavailable", message, _CHECK_URL)


def _trace_of(response: HTTPResponse) -> str | None:
    """Where the service is at fault, its operator finds the cause in the log by this."""
    request_id = response.getheader("x-request-id")
    is_at_fault = response.status >= 500 and response.status != _VOLUME_FULL
    return f"The request's id is {request_id}." if request_id and is_at_fault else None


def _parse_object(text: bytes) -> dict[str, object] | None:
    try:
        value = json.loads(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
