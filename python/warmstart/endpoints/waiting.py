"""An endpoint's status, and the wait for a rollout, as in client/library/wait.ts."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypedDict, cast, overload

from ..api import Api, segment
from ..errors import WarmstartError, after
from ..observer import Observer
from ..plans import MountedVersion
from ..quantities import parse_duration

if TYPE_CHECKING:
    from typing_extensions import NotRequired

_POLL_SHARE, _LEAST_POLL_S, _LONGEST_POLL_S = 1 / 20, 0.04, 1.0
# A store that has just come back is still listed as down until its next probe.
_RECOVERY_S = 5.0


class Rollout(TypedDict):
    endpoint: str
    release: str
    rolledBackFrom: NotRequired[str]


# Who did what. `from`, the endpoint whose versions a deploy took, cannot be a class's field.
Cause = TypedDict(
    "Cause", {"action": str, "tag": str, "from": str, "keyId": str, "keyName": str, "at": str}, total=False
)


class Release(TypedDict):
    id: str
    state: str
    models: list[MountedVersion]
    files: int
    bytes: int
    createdAt: str
    cause: NotRequired[Cause]
    switchedBy: NotRequired[Cause]
    canaryAt: NotRequired[str]
    liveAt: NotRequired[str]


class Warmth(TypedDict):
    bytes: int
    readyBytes: int
    pinnedBytes: int
    pinnedCopiedBytes: int
    warm: bool
    problem: NotRequired[str]
    neededBytes: NotRequired[int]
    waiting: NotRequired[str]


class Region(TypedDict):
    region: str
    volume: str
    size: int
    usedBytes: int
    live: Warmth
    next: NotRequired[Warmth]


class _CompactForms(TypedDict):
    readyBytes: int
    pendingBytes: int


class SideFigures(TypedDict):
    count: int
    updates: int
    failures: int
    medianSeconds: NotRequired[float]
    p95Seconds: NotRequired[float]


class Comparison(TypedDict):
    span: str
    live: SideFigures
    canary: SideFigures


class Endpoint(TypedDict):
    """The fields that this client reads. docs/reference/api.md has the others."""

    name: str
    models: list[str]
    lazy: bool
    canary: float
    comparison: NotRequired[Comparison]
    rolledBack: bool
    live: Release
    next: NotRequired[Release]
    previous: NotRequired[Release]
    regions: list[Region]
    followers: dict[str, int]
    compactForms: list[_CompactForms]
    warnings: list[str]


@overload
def status(endpoint: str, *, url: str | None = None, key: str | None = None) -> Endpoint: ...
@overload
def status(endpoint: None = None, *, url: str | None = None, key: str | None = None) -> list[Endpoint]: ...
def status(endpoint: str | None = None, *, url: str | None = None, key: str | None = None) -> Endpoint | list[Endpoint]:
    """An endpoint's releases and how warm each region is, or a list of that for every endpoint."""
    with Api(url, key) as api:
        return cast(list[Endpoint], api.every("/endpoints")) if endpoint is None else status_of(api, endpoint)


def wait(
    endpoint: str,
    release: str | None = None,
    *,
    timeout: float | str | None = None,
    url: str | None = None,
    key: str | None = None,
) -> Endpoint:
    """Waits until a release is live, warm and in compact form, or is a warm canary, and returns the endpoint's status.

    The release is by default the one that is warming, else the live one. If it is superseded, cannot be warmed or
    takes longer than `timeout`, the error has the code `rollout_failed`.
    """
    patience = patience_of(True, timeout)
    with Api(url, key) as api:
        if release is None:
            now = status_of(api, endpoint)
            release = now.get("next", now["live"])["id"]
        return follow_rollouts(api, [{"endpoint": endpoint, "release": release}], patience, Observer())[0]


def status_of(api: Api, name: str, query: str = "") -> Endpoint:
    return cast(Endpoint, api.call("GET", f"/endpoints/{segment(name.strip())}{query}"))


def patience_of(wait: bool, timeout: float | str | None) -> float | None:
    """The seconds to wait for rollouts at most, or None for no wait."""
    seconds = math.inf if timeout is None else parse_duration(timeout)
    return seconds if wait else None


def newest_warmth(endpoint: Endpoint) -> dict[str, Warmth]:
    """Of the release that is warming, else of the live one, by region."""
    return {each["region"]: each.get("next", each["live"]) for each in endpoint["regions"]}


def warmth_of(endpoint: Endpoint, release: str) -> dict[str, Warmth]:
    is_live = endpoint["live"]["id"] == release
    return {each["region"]: each["live"] for each in endpoint["regions"]} if is_live else newest_warmth(endpoint)


def rollout_failure(state: str, message: str, hint: str | None = None) -> WarmstartError:
    """A script goes by `done["state"]`, since only a rollout that is `held` or `warming` can still succeed."""
    error = WarmstartError("rollout_failed", message, hint)
    error.done = {"state": state}
    return error


def kept_out(name: str, what: str) -> WarmstartError:
    """The error for whoever waits for a version that a rollback keeps out."""
    hint = (
        "Publish a fixed version, or move the tag back. To serve it after all, deploy it as NAME@VERSION,"
        f" or run: warmstart rollback {name} --to RELEASE"
    )
    return rollout_failure("rolled_back", f'"{name}" was rolled back from {what}, and does not serve it.', hint)


def follow_rollouts(
    api: Api, rollouts: Sequence[Rollout], patience: float | None, observer: Observer
) -> list[Endpoint]:
    """Waits for them, unless `patience` is None. Gives each one's endpoint, and notes what holds it up."""
    deadline, endpoints = time.monotonic() + (patience or 0), []
    for rollout in rollouts:
        name = rollout["endpoint"]
        with after({"endpoint": name, "release": rollout["release"]}):
            endpoint = status_of(api, name) if patience is None else _wait_for(api, rollout, deadline, observer)
        for region, warmth in newest_warmth(endpoint).items():
            if "problem" in warmth:
                observer.note(f'"{name}" cannot be warmed in {region}. {warmth["problem"]}')
            elif "waiting" in warmth:
                observer.note(f'"{name}" waits its turn in {region}. {warmth["waiting"]}')
        if "rolledBackFrom" in rollout:
            observer.note(kept_out(name, rollout["rolledBackFrom"]).message)
        endpoints.append(endpoint)
    return endpoints


def _wait_for(api: Api, rollout: Rollout, deadline: float, observer: Observer) -> Endpoint:
    name, release, started_at = rollout["endpoint"], rollout["release"], time.monotonic()
    if "rolledBackFrom" in rollout:
        raise kept_out(name, rollout["rolledBackFrom"])
    while True:
        endpoint = status_of(api, name, "?poll=true")
        live, newest = endpoint["live"]["id"], endpoint.get("next", endpoint["live"])
        if release not in (live, newest["id"]):
            if endpoint["rolledBack"] and "next" not in endpoint:
                raise kept_out(name, release)
            state = "the canary" if newest["state"] == "canary" else newest["state"]
            message = f'The rollout of {release} on "{name}" was superseded: {newest["id"]} is {state}.'
            raise rollout_failure("superseded", message)
        regions = warmth_of(endpoint, release)
        for region, warmth in regions.items():
            observer.progress(f"warming {region}", warmth["pinnedCopiedBytes"], warmth["pinnedBytes"])
        cold = {region: warmth for region, warmth in regions.items() if not warmth["warm"]}
        if release == live and not cold:
            return _wait_for_forms(api, endpoint, started_at, deadline, observer)
        now = time.monotonic()
        if newest["state"] == "canary" and not cold and (now >= deadline or not _is_live_filling(endpoint)):
            return endpoint

        meanwhile = f"{live} keeps serving, and the rollout goes on by itself. Watch it with: warmstart status {name}"
        stuck = [region for region, warmth in cold.items() if warmth.get("neededBytes")]
        if now >= deadline or now - started_at > _RECOVERY_S:
            stuck += [region for region, warmth in cold.items() if "problem" in warmth]
        if stuck:
            message = f'"{name}" cannot be warmed in {stuck[0]}. {cold[stuck[0]]["problem"]}'
            raise rollout_failure("held", message, meanwhile)
        if now >= deadline:
            where = f"warm in {', '.join(cold)}" if cold else "served"
            raise rollout_failure("warming", f'Timed out: {release} on "{name}" is not yet {where}.', meanwhile)
        _pause(started_at)


def _is_live_filling(endpoint: Endpoint) -> bool:
    """Most of a new region's workers get the live release. But one that is stuck must not hold up a canary."""
    sides = [each["live"] for each in endpoint["regions"]]
    return any(not live["warm"] and "problem" not in live and "waiting" not in live for live in sides)


def _wait_for_forms(api: Api, endpoint: Endpoint, started_at: float, deadline: float, observer: Observer) -> Endpoint:
    """Waits while jobs make compact forms. The rollout has succeeded, so whatever else happens only ends the wait."""
    while True:
        forms = endpoint["compactForms"]
        done, pending = sum(each["readyBytes"] for each in forms), sum(each["pendingBytes"] for each in forms)
        observer.progress("making the compact form", done, done + pending)
        if pending == 0 or time.monotonic() >= deadline:
            return endpoint
        _pause(started_at)
        try:
            later = status_of(api, endpoint["name"], "?poll=true")
        except WarmstartError:
            return endpoint
        if later["live"]["id"] != endpoint["live"]["id"]:
            return endpoint
        endpoint = later


def _pause(started_at: float) -> None:
    time.sleep(min(max((time.monotonic() - started_at) * _POLL_SHARE, _LEAST_POLL_S), _LONGEST_POLL_S))
