"""The calls `deploy`, `tag`, `promote` and `rollback`. Each returns what its command prints with `--json`.

With `wait`, each returns once its releases are live, warm and in compact form, or are warm canaries.
It raises after `timeout`.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypedDict, cast

from ..api import Api, given, segment
from ..errors import WarmstartError, after
from ..globs import as_list
from ..observer import Observer
from ..quantities import parse_size
from .waiting import (
    Endpoint,
    Rollout,
    follow_rollouts,
    kept_out,
    newest_warmth,
    patience_of,
    rollout_failure,
    status_of,
)

if TYPE_CHECKING:
    from typing_extensions import NotRequired


class Deployment(TypedDict):
    changed: bool
    release: str
    notes: list[str]
    endpoint: Endpoint


class TagMove(TypedDict):
    model: str
    tag: str
    version: str
    previous: NotRequired[str]
    rollouts: list[Rollout]


# `from`, the release that was live, cannot be a class's field.
Rollback = TypedDict(
    "Rollback", {"release": str, "from": str, "cancelled": str, "endpoint": Endpoint, "notInStandby": str}, total=False
)
Promotion = TypedDict("Promotion", {"changed": bool, "release": str, "from": str, "endpoint": Endpoint}, total=False)


def deploy(
    endpoint: str,
    *,
    models: str | Sequence[str] | None = None,
    from_: str | None = None,
    canary: float | None = None,
    regions: str | Sequence[str] | None = None,
    volume_size: int | str | None = None,
    tier: str | None = None,
    lazy: bool | None = None,
    compact: bool | None = None,
    compile_cache: bool | None = None,
    pin: str | Sequence[str] | None = None,
    allow: str | Sequence[str] | None = None,
    now: bool = False,
    dry_run: bool = False,
    wait: bool = False,
    timeout: float | str | None = None,
    url: str | None = None,
    key: str | None = None,
) -> Deployment:
    """Creates or updates an endpoint. Each model is `REF` or `REF=SUBDIR`, and what is left out keeps its value.

    `from_` names another endpoint, whose live versions it takes in place of `models`.
    """
    request = given(
        models=None if models is None else as_list(models),
        regions=None if regions is None else split_at_commas(as_list(regions)),
        volumeSize=None if volume_size is None else parse_size(volume_size),
        tier=tier,
        lazy=lazy,
        compact=compact,
        compileCache=compile_cache,
        pin=None if pin is None else without_blanks(as_list(pin)),
        allow=None if allow is None else without_blanks(as_list(allow)),
        now=now or None,
        dryRun=dry_run or None,
        canary=canary,
        **{"from": from_},
    )
    patience = patience_of(wait, timeout)
    with Api(url, key) as api:
        return put_endpoint(api, endpoint, request, patience, Observer())


def tag(
    ref: str,
    tag: str,
    *,
    if_version: str | None = None,
    if_absent: bool = False,
    force: bool = False,
    wait: bool = False,
    timeout: float | str | None = None,
    url: str | None = None,
    key: str | None = None,
) -> TagMove:
    """Points a tag at the version that `ref` names.

    With `if_version`, only if the tag now names that one. With `if_absent`, only if there is no such tag yet.
    """
    patience = patience_of(wait, timeout)
    with Api(url, key) as api:
        move = move_tag(api, ref, tag, if_version, if_absent, force)
        with after(move):
            follow_rollouts(api, move["rollouts"], patience, Observer())
    return move


def promote(
    endpoint: str,
    *,
    release: str | None = None,
    wait: bool = False,
    timeout: float | str | None = None,
    url: str | None = None,
    key: str | None = None,
) -> Promotion:
    """Makes the canary the live release. With `release`, it raises unless that is the canary, or is live already."""
    patience = patience_of(wait, timeout)
    with Api(url, key) as api:
        return promote_canary(api, endpoint, release, patience, Observer())


def rollback(
    endpoint: str,
    *,
    to: str | None = None,
    if_releases: str | Sequence[str] | None = None,
    wait: bool = False,
    timeout: float | str | None = None,
    url: str | None = None,
    key: str | None = None,
) -> Rollback:
    """Ends a canary. Or cancels any rollout, and switches at once to the previous release, or to the one named."""
    patience = patience_of(wait, timeout)
    with Api(url, key) as api:
        return roll_back(api, endpoint, to, if_releases, patience, Observer())


def split_at_commas(lists: Sequence[str]) -> list[str]:
    return re.findall(r"[^,\s]+", ",".join(lists))


def without_blanks(globs: Sequence[str]) -> list[str]:
    """A blank glob adds nothing, and so clears a list that would otherwise be kept."""
    return [glob for glob in globs if glob.strip()]


def put_endpoint(
    api: Api, name: str, request: Mapping[str, object], patience: float | None, observer: Observer
) -> Deployment:
    deployment = cast(Deployment, api.call("PUT", f"/endpoints/{segment(name.strip())}", request))
    for note in deployment["notes"]:
        observer.note(note)
    if "dryRun" in request:
        _check_fits(deployment["endpoint"], is_dry_run=True)
        return deployment
    with after({"endpoint": name, "release": deployment["release"], "changed": deployment["changed"]}):
        _check_fits(deployment["endpoint"], is_dry_run=False)
        follow_rollouts(api, [{"endpoint": name, "release": deployment["release"]}], patience, observer)
        if patience is not None:
            endpoint = deployment["endpoint"] = status_of(api, name)
            if "models" in request and endpoint["rolledBack"]:
                raise kept_out(name, f"a version that {' or '.join(endpoint['models'])} names")
    return deployment


def _check_fits(endpoint: Endpoint, *, is_dry_run: bool) -> None:
    """A release that cannot fit will not get warm by waiting, so a pipeline should hear of it now."""
    regions = newest_warmth(endpoint)
    tight = [region for region, warmth in regions.items() if warmth.get("neededBytes")]
    if not tight:
        return
    tight.sort(key=lambda region: -regions[region]["neededBytes"])
    message = f'"{endpoint["name"]}" does not fit in {", ".join(tight)}. {regions[tight[0]]["problem"]}'
    if is_dry_run:
        raise WarmstartError("rollout_failed", message, "Nothing was changed.")
    if "next" in endpoint:
        meanwhile = f"The rollout is held until then, and {endpoint['live']['id']} keeps serving."
    else:
        meanwhile = "Until then, workers read what does not fit from the home volume."
    raise rollout_failure("held", message, meanwhile)


def move_tag(api: Api, ref: str, tag: str, if_version: str | None, if_absent: bool, force: bool) -> TagMove:
    body = given(tag=tag, ifVersion=if_version, ifAbsent=if_absent or None, force=force)
    return cast(TagMove, api.call("POST", f"/models/{segment(ref.strip())}/tags", body))


def promote_canary(api: Api, name: str, release: str | None, patience: float | None, observer: Observer) -> Promotion:
    path, body = f"/endpoints/{segment(name.strip())}/promote", given(release=release and release.strip())
    # By the time of a second try, the canary could be a newer one.
    result = cast(Promotion, api.call("POST", path, body, once=release is None))
    if patience is not None:
        rollout: Rollout = {"endpoint": name, "release": result["release"]}
        result["endpoint"] = follow_rollouts(api, [rollout], patience, observer)[0]
    return result


def roll_back(
    api: Api,
    name: str,
    to: str | None,
    if_releases: str | Sequence[str] | None,
    patience: float | None,
    observer: Observer,
) -> Rollback:
    path = f"/endpoints/{segment(name.strip())}/rollback"
    expected = None if if_releases is None else split_at_commas(as_list(if_releases))
    result = cast(Rollback, api.call("POST", path, given(to=to and to.strip(), ifReleases=expected), once=to is None))
    if "notInStandby" in result:
        observer.note(result["notInStandby"])
    if patience is not None:
        rollout: Rollout = {"endpoint": name, "release": result["release"]}
        result["endpoint"] = follow_rollouts(api, [rollout], patience, observer)[0]
    return result
