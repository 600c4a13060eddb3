"""The calls `list_releases` and `workers`: what an endpoint has served, and who ran it."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypedDict, cast

from ..api import Api, query_of, segment
from .waiting import Release

if TYPE_CHECKING:
    from typing_extensions import NotRequired


class WorkerRun(TypedDict):
    worker: str
    release: str
    region: NotRequired[str]
    since: str
    lastSeen: str
    following: bool


def list_releases(
    endpoint: str, *, search: str | None = None, url: str | None = None, key: str | None = None
) -> list[Release]:
    """An endpoint's releases, newest first, each with who or which tag's move made it and switched to it."""
    path = f"/endpoints/{segment(endpoint.strip())}/releases{query_of(search=search)}"
    with Api(url, key) as api:
        return cast(list[Release], api.every(path))


def workers(
    endpoint: str,
    *,
    worker: str | None = None,
    release: str | None = None,
    url: str | None = None,
    key: str | None = None,
) -> list[WorkerRun]:
    """Which release each of an endpoint's workers ran and when, the latest first."""
    path = f"/endpoints/{segment(endpoint.strip())}/workers{query_of(worker=worker, release=release)}"
    with Api(url, key) as api:
        return cast(list[WorkerRun], api.every(path))
