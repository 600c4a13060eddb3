"""Plans: their JSON as far as this client reads it, how they are asked for, and how they are checked."""

from __future__ import annotations

import math
import os
import re
from binascii import a2b_base64
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from typing import TYPE_CHECKING, TypedDict, cast
from urllib.parse import urlsplit

from .api import Api, given, segment
from .checksums import block_count, sha256_hex
from .compact.block_index import COMPACT_FORMAT, DELTA_FORMAT
from .errors import Unreachable, WarmstartError, quoted
from .globs import as_list
from .paths import TOP_PACK, check_path, collision_in
from .quantities import MAX_SAFE_INTEGER
from .settings import DEFAULT_PORTS, first_given, fixed_form

if TYPE_CHECKING:
    from typing_extensions import NotRequired

# The most paths that one request may name.
PAGE_FILES = 1000
# Stands for the endpoint that the key belongs to.
_OWN_ENDPOINT = "-"


class Source(TypedDict):
    kind: str
    url: str
    region: NotRequired[str]
    headers: NotRequired[dict[str, str]]
    object: NotRequired[str]
    copy: NotRequired[str]
    file: NotRequired[str]


class CompactForm(TypedDict):
    format: int
    index: str
    source: Source


class Segment(TypedDict):
    offset: int
    length: int
    base: int
    baseOffset: int


class DeltaForm(CompactForm):
    bases: list[str]
    map: list[Segment]


class PlanTensor(TypedDict):
    name: str
    dtype: str
    shape: list[int]
    offset: int
    length: int


class PlanFile(TypedDict):
    path: str
    size: int
    digest: str
    crc32: str
    sources: list[Source]
    compact: NotRequired[CompactForm]
    delta: NotRequired[DeltaForm]
    kind: NotRequired[str]
    filling: NotRequired[bool]
    fill: NotRequired[str]
    chunks: NotRequired[str]
    inline: NotRequired[str]
    tensors: NotRequired[list[PlanTensor]]
    ranges: NotRequired[list[dict[str, int]]]


class MountedVersion(TypedDict):
    model: str
    version: str
    subdir: str
    tag: NotRequired[str]


class Plan(TypedDict):
    release: str
    models: list[MountedVersion]
    files: list[PlanFile]
    expiresAt: NotRequired[str]
    unchanged: NotRequired[bool]
    degraded: NotRequired[bool]
    warnings: NotRequired[list[str]]
    cursor: NotRequired[str]


class Origin(TypedDict):
    """What another process needs to get the same plans."""

    url: str | None
    key: str | None
    endpoint: str | None
    model: str | None
    region: str | None
    release: str | None
    layout: NotRequired[str]


def target_id(url: str, route: str, key: str | None) -> str:
    """Names what a worker follows. The key is part of that only where it is what chooses the endpoint."""
    return sha256_hex(f"{url}\n{route}\n{(key or '') if route == f'endpoint {_OWN_ENDPOINT}' else ''}")


class PlanService:
    """Gets the plans of one endpoint or model."""

    def __init__(
        self, api: Api, endpoint: str | None, model: str | None, region: str | None, layout: str | None = None
    ) -> None:
        self.api = api
        self.region = first_given(region, "WARMSTART_REGION", "RUNPOD_DC_ID")
        worker = first_given(None, "WARMSTART_WORKER", "RUNPOD_POD_ID") or os.uname().nodename
        # It decides which side of a canary the worker is on, so bytes that are not UTF-8 are read as Node reads them.
        self.worker = worker.encode(errors="surrogateescape").decode(errors="replace")
        self._layout = layout
        self._endpoint, self._model = first_given(endpoint, "WARMSTART_ENDPOINT"), model
        # A model's pulls belong to no endpoint, and are not reported.
        self.reports_path: str | None = None
        if model is not None:
            self._base, self._query = f"/models/{segment(model.strip())}", ""
            route = f"model {model.strip()}"
        else:
            name = self._endpoint
            fallback = None if name else first_given(None, "RUNPOD_ENDPOINT_ID")
            self._base = f"/endpoints/{segment(name or _OWN_ENDPOINT)}"
            self._query = f"?default={segment(fallback)}" if fallback else ""
            self.reports_path = self.path_of("reports")
            route = f"endpoint {name or _OWN_ENDPOINT}"
        self._path = self.path_of("resolve")
        self.target = target_id(api.url, route, api.key)

    def path_of(self, action: str) -> str:
        """The API's path for something that is asked of this endpoint or model."""
        return f"{self._base}/{action}{self._query}"

    def origin(self, release: str | None) -> Origin:
        url, key, region = self.api.url, self.api.key, self.region
        origin = Origin(url=url, key=key, endpoint=self._endpoint, model=self._model, region=region, release=release)
        return {**origin, "layout": self._layout} if self._layout else origin

    def resolve(
        self, *, within: float = math.inf, most_tries: int | None = None, has_bases: bool = False, **request: object
    ) -> Plan:
        """A whole plan, all pages of it. `within` and `most_tries` bound the wait for the first.

        It has deltas only with `has_bases`, since they are of no use without earlier files.
        """
        is_signed = request.get("purpose") != "list"
        forms = [COMPACT_FORMAT, DELTA_FORMAT] if has_bases else [COMPACT_FORMAT]
        request.setdefault("forms", forms if is_signed and fixed_form() != "plain" else None)
        body = given(**request, region=self.region, worker=self.worker, layout=self._layout)
        plan = cast(Plan, self.api.call("POST", self._path, body, within=within, most_tries=most_tries))
        if "release" not in plan:
            raise Unreachable("unavailable", f"{self.api.url} answered 200, and not as Warmstart does.")
        plan["models"], plan["files"] = plan.get("models", []), plan.get("files", [])
        cursor = plan.pop("cursor", None)
        while cursor:
            page = cast(Plan, self.api.call("POST", self._path, {**body, "cursor": cursor}))
            if page["release"] != plan["release"] or page.get("cursor") == cursor:
                raise bad_plan("its pages do not follow one another")
            plan["files"] += page["files"]
            if page.get("degraded") and not plan.get("degraded"):
                plan["degraded"], plan["warnings"] = True, page.get("warnings", [])
            cursor = page.get("cursor")
        check_files(plan["files"], is_signed=is_signed)
        return plan

    def apart(self) -> PlanService:
        """The same, with connections of its own."""
        other = copy(self)
        other.api = Api(self.api.url, self.api.key)
        return other

    def watch(self, within: float, **request: object) -> str | None:
        """Waits for news of the endpoint, in one try. Gives the release to run, if that has changed."""
        body = given(**request, region=self.region, worker=self.worker)
        answer = self.api.call("POST", self.path_of("watch"), body, within=within, most_tries=1)
        return cast(dict[str, str], answer).get("release")


def bad_plan(flaw: str) -> WarmstartError:
    return WarmstartError("invalid", f"The service sent a plan that cannot be followed: {flaw}.")


def needs_bytes(file: PlanFile) -> bool:
    """Whether its bytes are in a store, and not in the plan itself."""
    return file["size"] > 0 and "inline" not in file


def check_files(files: Sequence[PlanFile], *, is_signed: bool) -> None:
    """A plan decides what is written where, so it is checked even though it comes from the service."""
    for file in files:
        path = file["path"]
        if file.get("kind") != "pack" or path != TOP_PACK:
            check_path(path)
        if not _has_sums(file):
            raise bad_plan(f"{quoted(path)} lacks its size or checksums")
        sources = file["sources"] = file.get("sources", [])
        if is_signed and needs_bytes(file) and not (sources and all(is_url(each["url"]) for each in sources)):
            raise bad_plan(f"{quoted(path)} has no usable source")
        # The plain form serves without it.
        if "compact" in file and not _is_usable(file["compact"], COMPACT_FORMAT):
            del file["compact"]
        if "delta" in file and not _is_usable_delta(file["delta"], file["size"]):
            del file["delta"]
    if collision := collision_in([file["path"] for file in files]):
        raise bad_plan(collision)


def _has_sums(file: PlanFile) -> bool:
    try:
        size = file["size"]
        return (
            isinstance(size, int)
            and 0 <= size <= MAX_SAFE_INTEGER
            and re.fullmatch("[0-9a-f]{64}", file["digest"]) is not None
            and len(a2b_base64(file.get("crc32", ""))) == 4 * block_count(size)
        )
    except (KeyError, TypeError, ValueError):
        return False


def _is_usable_delta(delta: DeltaForm, size: int) -> bool:
    with suppress(KeyError, TypeError):
        has_bases = all(re.fullmatch("[0-9a-f]{64}", digest) for digest in delta["bases"])
        return has_bases and _is_usable(delta, DELTA_FORMAT) and _is_sound_map(delta["map"], size, len(delta["bases"]))
    return False


def _is_sound_map(segments: Sequence[Segment], size: int, bases: int) -> bool:
    """Whether they are in order, do not overlap, lie in a file of this size, and each name one of its bases."""
    end = 0
    for each in segments:
        counts = (each["offset"], each["length"], each["base"], each["baseOffset"])
        has_counts = all(type(count) is int and 0 <= count <= MAX_SAFE_INTEGER for count in counts)
        if not has_counts or each["offset"] < end or each["base"] >= bases:
            return False
        end = each["offset"] + each["length"]
    return end <= size


def _is_usable(compact: CompactForm, format: int) -> bool:
    with suppress(KeyError, TypeError, AttributeError):
        return compact["format"] == format and isinstance(compact["index"], str) and is_url(compact["source"]["url"])
    return False


def is_url(text: str) -> bool:
    with suppress(ValueError):
        url = urlsplit(text)
        return url.scheme in DEFAULT_PORTS and bool(url.hostname) and url.port != 0
    return False


def resolve(
    endpoint: str | None = None,
    *,
    model: str | None = None,
    region: str | None = None,
    release: str | None = None,
    paths: Sequence[str] | None = None,
    include: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    url: str | None = None,
    key: str | None = None,
) -> Plan:
    """This worker's release and its files, with signed URLs. With `paths=[]` it is the release alone."""
    with Api(url, key) as api:
        return PlanService(api, endpoint, model, region).resolve(
            release=release,
            paths=None if paths is None else as_list(paths),
            include=as_list(include) or None,
            exclude=as_list(exclude) or None,
            purpose="list" if paths is not None and not paths else None,
            forms=None,
        )
