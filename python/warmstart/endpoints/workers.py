"""The call `workers`."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypedDict, cast
from urllib.parse import urlencode

from ..api import Api, given, segment

if TYPE_CHECKING:
    from typing_extensions import NotRequired


class WorkerRun(TypedDict):
    worker: str
    release: str
    region: NotRequired[str]
    since: str
    lastSeen: str
    following: bool


def workers(
    endpoint: str,
    *,
    worker: str | None = None,
    release: str | None = None,
    url: str | None = None,
    key: str | None = None,
) -> list[WorkerRun]:
    """Which release each of an endpoint's workers ran and when, the latest first."""
    query = urlencode(given(worker=worker, release=release))
    with Api(url, key) as api:
        path = f"/endpoints/{segment(endpoint.strip())}/workers{query and f'?{query}'}"
        return cast(list[WorkerRun], api.every(path))
