"""The requests about one compile cache."""

import math
from collections.abc import Mapping
from typing import NamedTuple, TypedDict, cast

from ...api import Api
from ...plans import Plan, PlanFile, PlanService, check_files

# For one request, with all its tries. A cache is worth far less than a start that waits for a service in trouble.
PATIENCE_S = 5.0


class CacheKey(NamedTuple):
    release: str
    fingerprint: str


class Found(TypedDict, total=False):
    state: str
    file: PlanFile


class Write(TypedDict):
    id: str
    missing: list[str]


class CacheService(PlanService):
    """Its plans have the archive as their one file, so that the usual download can fetch it and renew its URL."""

    def __init__(self, api: Api, endpoint: str | None, key: CacheKey) -> None:
        super().__init__(api, endpoint, None, None)
        self.key = key

    def find(self) -> Found:
        path = self.path_of("compile-caches/resolve")
        return cast(Found, self.api.call("POST", path, self.key._asdict(), within=PATIENCE_S))

    def resolve(self, *, within: float = math.inf, most_tries: int | None = None, **request: object) -> Plan:
        files = [found["file"]] if "file" in (found := self.find()) else []
        check_files(files, is_signed=True)
        return {"release": self.key.release, "models": [], "files": files}

    def open(self, sums: Mapping[str, object]) -> Write | None:
        """None if another worker was first."""
        reply = self.api.call("POST", self.path_of("compile-caches"), {**self.key._asdict(), **sums}, within=PATIENCE_S)
        return cast(dict[str, Write], reply).get("write")
