"""The service's JSON, as far as this client reads it."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypedDict

if TYPE_CHECKING:
    from typing_extensions import NotRequired

PAGE_FILES = 1000


class Source(TypedDict):
    kind: str
    url: str
    region: NotRequired[str]
    headers: NotRequired[dict[str, str]]
    object: NotRequired[str]
    copy: NotRequired[str]
    file: NotRequired[str]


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
    kind: NotRequired[str]
    filling: NotRequired[bool]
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
    warnings: NotRequired[list[str]]
    cursor: NotRequired[str]
