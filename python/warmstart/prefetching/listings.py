"""Which release an endpoint or a model means in this process, and which files that has."""

import json
import math
import os
import threading
from contextlib import suppress

from ..api import Api
from ..disk_cache.index import CacheIndex
from ..errors import Note, Unreachable, WarmstartError
from ..folder.offline import OFFLINE_NOTE, PATIENCE_S, SavedPlan
from ..folder.state import Options
from ..plans import Origin, Plan, PlanService
from .choice import is_weights

# By target, the release that was resolved first. It is in the environment, so that child processes inherit it.
BINDINGS_VARIABLE = "WARMSTART_RELEASES"
# A listing is saved apart from a pull's plan, whose files are all in the cache. That plan serves if there is no other.
_SAVED_AS = [Options([], [], layout, False, None, False, None, None) for layout in ("listing", None)]
# A model's version, which stands in the place of a release, has none.
_RELEASE_PREFIX = "rel-"


def read_bindings() -> dict[str, str]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(os.environ.get(BINDINGS_VARIABLE, "{}")))
    return {}


class Listings:
    def __init__(self, cache: str | None, note: Note) -> None:
        self.bindings = read_bindings()
        self._cache = cache
        self._note = note
        self._plans: dict[tuple[str, str], Plan] = {}
        self._services: dict[str, PlanService] = {}
        # One for each service, so that a silent one holds up no other.
        self._locks: dict[str, threading.RLock] = {}

    def service_of(self, origin: Origin) -> PlanService:
        """Its connection stays open, for later requests and for the report."""
        name = json.dumps({**origin, "release": None}, sort_keys=True)
        if name not in self._services:
            api = Api(origin["url"], origin["key"])
            service = PlanService(api, origin["endpoint"], origin["model"], origin["region"], origin.get("layout"))
            self._services[name] = service
        return self._services[name]

    def get(self, origin: Origin, within: float = math.inf) -> Plan:
        """The files of the origin's release, or else of the bound one. The first answer binds."""
        service = self.service_of(origin)
        with self._locks.setdefault(service.api.url, threading.RLock()):
            release = origin["release"] or self.bindings.get(service.target)
            plan = self._plans.get((service.target, release or "")) or self._find(origin, release, within)
            self._plans[service.target, plan["release"]] = plan
            self.bindings.setdefault(service.target, plan["release"])
            return plan

    def save(self, origin: Origin, has_loaded_weights: bool) -> None:
        """Makes this the release that the host starts from while the service is away.

        A tokenizer alone does not displace a release whose weights are in the cache.
        """
        service = self.service_of(origin)
        if self._cache and (has_loaded_weights or not any(map(self._has_weights, self._recall(service)))):
            with suppress(OSError):
                index = CacheIndex(self._cache, None, lambda _: None)
                SavedPlan(service, _SAVED_AS[0]).save(index, self.get(origin))

    def _recall(self, service: PlanService) -> list[Plan]:
        cache = self._cache
        return [plan for options in _SAVED_AS if cache and (plan := SavedPlan(service, options).recall(cache))]

    def _has_weights(self, plan: Plan) -> bool:
        weights = filter(is_weights, plan["files"])
        return any(os.path.exists(f"{self._cache}/blobs/{file['digest']}") for file in weights)

    def _find(self, origin: Origin, release: str | None, within: float) -> Plan:
        service = self.service_of(origin)
        fitting = [plan for plan in self._recall(service) if release in (None, plan["release"])]
        saved = max(fitting, key=self._has_weights, default=None)
        within = PATIENCE_S if saved else within
        try:
            if not release and origin["model"]:
                release = self._mounted_version(origin, within)
            if not release and not origin["model"] and (plan := self._bound_by_other_name(service, within)):
                return plan
            return service.resolve(release=release, purpose="list", within=within)
        except Unreachable:
            if not saved:
                raise
            self._note(f"{OFFLINE_NOTE}: {saved['release']}.")
            return saved

    def _mounted_version(self, origin: Origin, within: float) -> str | None:
        """A model that the worker's endpoint mounts means the version in the bound release."""
        name, _, tag = (origin["model"] or "").strip().partition(":")
        try:
            mounts = self.get({**origin, "model": None}, within)["models"]
        except WarmstartError as error:
            if isinstance(error, Unreachable) or origin["endpoint"]:
                raise
            return None
        return next(
            (each["version"] for each in mounts if each["model"] == name and tag in ("", each.get("tag"))), None
        )

    def _bound_by_other_name(self, service: PlanService, within: float) -> Plan | None:
        """An endpoint can be named, or be the key's own. Only the service knows whether two callers mean the same."""
        for release in {each for each in list(self.bindings.values()) if each.startswith(_RELEASE_PREFIX)}:
            try:
                return service.resolve(release=release, purpose="list", within=within)
            except WarmstartError as error:
                if error.code != "gone":
                    raise
        return None
