"""The call `publish`, from a folder, a volume or the Hub."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypedDict, cast

from ..api import Api, given, segment
from ..endpoints.waiting import Rollout, follow_rollouts, patience_of
from ..errors import WarmstartError, after, bad_source
from ..globs import as_list
from ..names import parse_hub_address, parse_ref
from ..observer import Observer
from ..settings import first_given
from .deliver import abandoned_if_refused, deliver
from .draft import Delivered, Draft, open_base, send_folder, send_place
from .from_folder import scan_folder
from .from_volume import Place
from .source import Source, describe_credentials

_KEY = re.compile("ws_?[0-9a-f]{48}")


class Options(NamedTuple):
    base: str | None
    volume: str | None
    include: list[str]
    exclude: list[str]
    pack: list[str]
    labels: Mapping[str, str]
    force: bool
    hub_token: str | None = None


class Published(TypedDict, total=False):
    model: str
    tag: str
    version: str
    files: int
    bytes: int
    rollouts: list[Rollout]
    bytesImported: int
    bytesUploaded: int


def publish(
    source: str | os.PathLike[str],
    model: str,
    *,
    from_: str | None = None,
    volume: str | None = None,
    include: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    pack: str | Sequence[str] | None = None,
    labels: Mapping[str, object] | None = None,
    force: bool = False,
    hub_token: str | None = None,
    wait: bool = False,
    timeout: float | str | None = None,
    url: str | None = None,
    key: str | None = None,
) -> str:
    """Makes a version, points the tag of `model` (`NAME` or `NAME:TAG`) at it, and returns its id.

    The source is a folder or a file, `vol://VOLUME/PATH` or `hf://ORG/REPO[@REV]`. With `from_`, the version has that
    one's files too. With `wait`, it returns once the endpoints that follow the tag have switched.
    """
    texts = {name: str(value) for name, value in (labels or {}).items()}
    options = Options(from_, volume, as_list(include), as_list(exclude), as_list(pack), texts, force, hub_token)
    patience = patience_of(wait, timeout)
    with Api(url, key) as api:
        published = make_version(api, os.fspath(source), model, options, Observer())
        with after(published):
            follow_rollouts(api, published["rollouts"], patience, Observer())
    return published["version"]


def make_version(api: Api, source: str, target: str, options: Options, observer: Observer) -> Published:
    """Returns once the version is visible and its tag has moved."""
    model, tag, _ = parse_ref(target)
    if tag is None:
        message = f"Cannot publish to {target}: a version's id comes from its files."
        raise WarmstartError("invalid", message, "Name MODEL or MODEL:TAG.")
    origin, send = _open_source(api, source, options)
    # Opened before the hashing, so that a wrong key fails at once, and the tag is noted as it was at the start.
    body = given(model=model, tag=tag, volume=options.volume, labels=dict(options.labels), force=options.force)
    opened = cast(dict[str, str], api.call("POST", "/publishes", body | origin | given(**{"from": options.base})))
    route = f"/publishes/{segment(opened['id'])}"
    with abandoned_if_refused(api, route):
        base = open_base(api, None if "hub" in origin else opened.get("from"))
        commit, sent = send(Draft(api, route, base, options.force, observer, bool(opened.get("hasBases"))))
    warnings, credentials = (cast(list[str], commit.pop(name, [])) for name in ("warnings", "credentials"))
    for note in warnings + describe_credentials(credentials):
        observer.note(note)
    del commit["state"]
    return cast(Published, commit | {"bytesUploaded": sent})


def _open_source(api: Api, typed: str, options: Options) -> tuple[dict[str, object], Callable[[Draft], Delivered]]:
    """Where the service is to take the files from, if they are not uploaded, and the call that adds them."""
    scheme = re.match(r"\s*(hf|vol)://", typed.lower())
    if scheme and options.pack:
        raise bad_source("--pack needs a folder on this machine.")
    if scheme and scheme[1] == "hf":
        repo, revision = parse_hub_address(typed)
        token = _hub_token(api, options.hub_token)
        hub = given(repo=repo, revision=revision, token=token, include=options.include, exclude=options.exclude)
        return {"hub": hub}, lambda draft: deliver(api, draft.route, draft.observer, task="importing")
    source = Source(typed, options.include, options.exclude)
    if scheme:
        place = Place(api, source)
        source.check_not_empty(has_base=options.base is not None)
        return {"source": place.volume}, partial(send_place, source, place)
    scan_folder(source, options.pack)
    source.check_not_empty(has_base=options.base is not None)
    return {}, partial(send_folder, source)


def _hub_token(api: Api, typed: str | None) -> str | None:
    """`HF_TOKEN` also gives the Hub's clients a Warmstart key, which must not go to the Hub."""
    token = first_given(typed, "HF_TOKEN") or ""
    is_ours = _KEY.search(token) or re.sub("^(hf_)+", "", token) == re.sub("^(hf_)+", "", api.key or "")
    return None if is_ours else token or None
