"""LoRA adapters on this host's disk. Each version has a folder of its own, so a path always means the same weights."""

import re
import threading
import time
from contextlib import ExitStack
from typing import NamedTuple

from ...api import Api
from ...errors import WarmstartError
from ...library.fetch import fetch
from ...plans import PlanService
from ...settings import read_settings

_CONFIG = "adapter_config.json"
# In vLLM's order of preference.
_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
# The name comes from whoever sends a request to vLLM. The service knows the exact rules.
_PLAUSIBLE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_./:@-]{0,255}")
_REFUSALS = ("not_found", "gone", "forbidden", "invalid")
# vLLM reads an adapter again whenever it schedules a request after dropping it from memory, and its engine dies if the
# files have gone. So they are safe from eviction for longer than a request is likely to wait and run.
_HOLD_S = 900.0
# A request for an adapter that vLLM already has waits this long for the service.
_PATIENCE_S = 1.5


class Adapter(NamedTuple):
    reference: str
    folder: str


class _Hold(NamedTuple):
    lease: ExitStack
    until: float


class Adapters:
    """Threads may share it."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._holds: dict[str, _Hold] = {}
        self._guard = threading.Lock()

    def provide(self, name: str, *, is_loaded: bool) -> Adapter | None:
        """The version that the name means now, on the disk. None if it is no adapter, or the key may not read it."""
        listing = _list(name, is_loaded)
        if listing is None:
            return None
        reference, paths = listing
        adapter = Adapter(reference, f"{self._root}/{reference}")
        if not self.keep(adapter.folder):
            self._release_unused()
            with ExitStack() as lease:
                lease.enter_context(fetch(paths, self._root, model=reference, max_age=_HOLD_S))
                with self._guard:
                    if adapter.folder not in self._holds:
                        self._holds[adapter.folder] = _Hold(lease.pop_all(), time.monotonic() + _HOLD_S)
        return adapter

    def keep(self, folder: str) -> bool:
        """Holds a folder for longer. False if it has been released, so that its files may be gone."""
        with self._guard:
            if hold := self._holds.get(folder):
                self._holds[folder] = hold._replace(until=time.monotonic() + _HOLD_S)
            return hold is not None

    def _release_unused(self) -> None:
        with ExitStack() as released, self._guard:
            for folder in [folder for folder, hold in self._holds.items() if hold.until < time.monotonic()]:
                released.push(self._holds.pop(folder).lease)


def _list(name: str, is_loaded: bool) -> tuple[str, list[str]] | None:
    """The adapter as MODEL@VERSION, and the files that vLLM reads."""
    # With no key, this vLLM merely has the package installed.
    if not _PLAUSIBLE_NAME.fullmatch(name) or read_settings(None, None)[1] is None:
        return None
    with Api(None, None) as api:
        service, paths = PlanService(api, None, name, None), [_CONFIG, *_WEIGHTS]
        try:
            if is_loaded:
                plan = service.resolve(paths=paths, purpose="list", within=_PATIENCE_S, most_tries=1)
            else:
                plan = service.resolve(paths=paths, purpose="list")
        except WarmstartError as error:
            # A revoked key loses what it has loaded. The next request then shows why.
            if error.code in _REFUSALS or (is_loaded and error.code == "unauthorized"):
                return None
            raise
    present = {file["path"] for file in plan["files"]}
    weights = [path for path in _WEIGHTS if path in present]
    if _CONFIG not in present or not weights:
        return None
    return f"{plan['models'][0]['model']}@{plan['release']}", [_CONFIG, weights[0]]
