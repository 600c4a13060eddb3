"""The service's JSON, as far as this client reads it. Each `_Base` holds the fields that are always there."""

from typing import TypedDict

PAGE_FILES = 1000


class _SourceBase(TypedDict):
    kind: str
    url: str


class Source(_SourceBase, total=False):
    region: str
    headers: dict[str, str]
    object: str
    copy: str
    file: str


class ByteRange(TypedDict):
    offset: int
    length: int


class PlanTensor(ByteRange):
    name: str
    dtype: str
    shape: list[int]


class _PlanFileBase(TypedDict):
    path: str
    size: int
    digest: str
    crc32: str
    sources: list[Source]


class PlanFile(_PlanFileBase, total=False):
    kind: str
    filling: bool
    chunks: str
    inline: str
    tensors: list[PlanTensor]
    ranges: list[ByteRange]


class _MountedVersionBase(TypedDict):
    model: str
    version: str
    subdir: str


class MountedVersion(_MountedVersionBase, total=False):
    tag: str


class _PlanBase(TypedDict):
    release: str
    models: list[MountedVersion]
    files: list[PlanFile]


class Plan(_PlanBase, total=False):
    expiresAt: str
    unchanged: bool
    warnings: list[str]
    cursor: str
