"""The plan that a cache keeps, so that a worker can start while the service is unreachable."""

import hmac
import json
import os
from contextlib import suppress
from typing import cast

from ..api import given
from ..checksums import sha256_hex
from ..disk_cache.cache import is_shared
from ..disk_cache.index import CacheIndex
from ..errors import WarmstartError
from ..local.files import read_json, remove, stats_at
from ..plans import Plan, PlanService, check_files
from .state import Options

# How long a worker that could start from its disk waits for the service.
PATIENCE_S = 15.0
OFFLINE_NOTE = "The service is unreachable, so this is the last release that this disk has seen"


def _seal(key: str | None, text: str) -> str:
    return hmac.new((key or "").encode(), text.encode(), "sha256").hexdigest()


class SavedPlan:
    """Each key has its own, since two accounts can have endpoints of one name."""

    def __init__(self, service: PlanService, options: Options) -> None:
        asked = [service.target, options.include, options.exclude, options.layout or ""]
        self._id = sha256_hex(json.dumps(asked, separators=(",", ":"), ensure_ascii=False))
        self._key = service.api.key
        self._name = f"releases/{_seal(self._key, self._id)}.plan"
        # Version 0.1.0 kept one for all keys, with no seal.
        self._unsealed_name = f"releases/{self._id}.json"

    def save(self, index: CacheIndex, plan: Plan) -> None:
        """It is sealed, since its checksums are all that stands between a worker and what others put in the cache."""
        bare = {field: value for field, value in plan.items() if field not in ("warnings", "degraded")}
        files = [
            given(**{**file, "sources": [], "compact": None, "delta": None, "fill": None}) for file in plan["files"]
        ]
        text = json.dumps({**bare, "files": files})
        index.write(self._name, f"{_seal(self._key, self._id + text)}\n{text}")
        remove(f"{index.root}/{self._unsealed_name}")

    def recall(self, root: str) -> Plan | None:
        """The plan that a pull through this cache last followed, without its sources."""
        plan = cast(Plan, self._read(root))
        with suppress(WarmstartError, KeyError, TypeError, AttributeError):
            check_files(plan["files"], is_signed=False)
            return {"release": plan["release"], "models": plan["models"], "files": plan["files"]}
        return None

    def _read(self, root: str) -> object:
        with suppress(OSError, ValueError), open(f"{root}/{self._name}", encoding="utf-8") as file:
            seal, _, text = file.read().partition("\n")
            if seal == _seal(self._key, self._id + text):
                return json.loads(text)
        stats = stats_at(unsealed := f"{root}/{self._unsealed_name}")
        return read_json(unsealed) if stats and (stats.st_uid == os.geteuid() or not is_shared(root)) else None
