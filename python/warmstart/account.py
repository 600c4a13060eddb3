"""The calls that look at what an account has and uses. Each gives what its command prints with `--json`.

The types have the main fields. docs/reference/api.md has the others.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, TypedDict, cast

from .api import Api, query_of, segment

if TYPE_CHECKING:
    from typing_extensions import NotRequired


class Match(TypedDict):
    kind: str
    name: str
    volume: NotRequired[str]
    model: NotRequired[str]
    version: NotRequired[str]


class Matches(TypedDict):
    items: list[Match]
    more: bool


class Figures(TypedDict):
    readRequests: int
    writeRequests: int
    plannedBytes: int
    cost: float


class EndpointUsage(Figures):
    # Left out for the rest: storage, publishes, files and pulls of models.
    endpoint: NotRequired[str]


class UsageDay(Figures):
    day: str
    volume: str
    storedBytes: int


class TotalUsage(Figures):
    storedBytes: int
    peakStoredBytes: int


class VolumeUsage(TotalUsage):
    volume: str


class Usage(TypedDict):
    account: str
    currency: NotRequired[str]
    days: list[UsageDay]
    volumes: list[VolumeUsage]
    endpoints: list[EndpointUsage]
    total: TotalUsage
    estimates: dict[str, str]


class ModelShare(TypedDict):
    model: str
    usedBytes: int


class EndpointShare(TypedDict):
    endpoint: str
    replicaBytes: int
    compactBytes: int


class VolumeContents(TypedDict):
    volume: str
    size: NotRequired[int]
    usedBytes: int
    fileBytes: int
    compactBytes: int
    awaitingDeletionBytes: int
    models: list[ModelShare]
    endpoints: list[EndpointShare]


class Key(TypedDict):
    id: str
    name: str
    role: str
    state: str
    endpoint: NotRequired[str]
    createdAt: str
    lastUsedAt: NotRequired[str]
    expiresAt: NotRequired[str]


def search(text: str, *, limit: int | None = None, url: str | None = None, key: str | None = None) -> Matches:
    """Models, endpoints, volumes and files that have this text in their names, up to `limit` of each kind."""
    with Api(url, key) as api:
        return cast(Matches, api.call("GET", f"/search{query_of(search=text, limit=limit)}"))


def usage(
    *, days: int | None = None, account: str | None = None, url: str | None = None, key: str | None = None
) -> Usage:
    """Requests, bytes and cost by day, by volume and by endpoint, for the last 30 days or so many."""
    with Api(url, key) as api:
        return cast(Usage, api.call("GET", f"/usage{query_of(days=days, account=account)}"))


def volume_contents(volume: str, *, url: str | None = None, key: str | None = None) -> VolumeContents:
    """What fills a volume, by model and by endpoint."""
    with Api(url, key) as api:
        return cast(VolumeContents, api.call("GET", f"/volumes/{segment(volume.strip())}/contents"))


def list_keys(
    *,
    all: bool = False,
    search: str | None = None,
    account: str | None = None,
    url: str | None = None,
    key: str | None = None,
) -> list[Key]:
    """The keys that work or, with `all`, every one, each with when it was last used."""
    query = query_of(all="true" if all else None, search=search, account=account)
    with Api(url, key) as api:
        return cast(list[Key], api.every(f"/keys{query}"))
