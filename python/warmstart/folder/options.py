from typing import NamedTuple, TypedDict

from ..disk.filler import OnProgress
from ..errors import Note, log_note
from ..quantities import parse_size
from ..settings import first_given
from ..wire import MountedVersion


class Options(NamedTuple):
    include: list[str]
    exclude: list[str]
    release: str | None = None
    layout: str | None = None
    link: bool = False
    checks_digests: bool = False
    cache: str | None = None
    cache_size: int | None = None
    note: Note = log_note
    on_progress: OnProgress | None = None


class _ResultBase(TypedDict):
    release: str
    models: list[MountedVersion]
    files: int
    bytes: int
    bytesFetched: int
    seconds: float
    sources: dict[str, int]


class Result(_ResultBase, total=False):
    offline: bool


def cache_settings(cache: str | None, size: int | str | None) -> tuple[str | None, int | None]:
    root = first_given(cache, "WARMSTART_CACHE")
    cap = first_given(None if size is None else str(size), "WARMSTART_CACHE_SIZE")
    return root, parse_size(cap) if root and cap else None
