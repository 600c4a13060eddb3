"""Gives vLLM the adapter that a request names, and replaces it when its tag has moved."""

# mypy: disable-error-code="import-not-found, misc"

import asyncio
import inspect
import sys
import time
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Protocol

import vllm
from vllm.lora.request import LoRARequest
from vllm.lora.resolver import LoRAResolver
from vllm.utils.counter import AtomicCounter

from ...checksums import sha256_hex
from ...errors import WarmstartError, log_note, message_of
from ...library.live import MAX_AGE_S
from .adapters import Adapters

# Before this, vLLM's prefix cache told adapters apart by their names alone, so each version needs its own.
_CACHES_BY_PATH_SINCE = (0, 32)


class _Engine(Protocol):
    async def add_lora(self, request: LoRARequest, /) -> bool: ...


class _Models(Protocol):
    """vLLM's OpenAIServingModels, which holds the loaded adapters by name."""

    engine_client: _Engine
    lora_requests: dict[str, LoRARequest]
    lora_resolver_lock: dict[str, asyncio.Lock]
    lora_id_counter: AtomicCounter


class _Handler(Protocol):
    models: _Models


class _Request(Protocol):
    model: str


_Check = Callable[[_Handler, _Request], Awaitable[object]]


class WarmstartResolver(LoRAResolver):
    def __init__(self, root: str) -> None:
        self._adapters = Adapters(root)
        # When the service last confirmed that a name means a folder.
        self._checked_at: dict[tuple[str, str], float] = {}
        self._is_following = False

    async def resolve_lora(self, base_model_name: str, lora_name: str) -> LoRARequest | None:
        request = await self._resolve(lora_name, is_loaded=False)
        if request and not self._is_following:
            self._is_following = True
            self._refresh_before_requests()
        return request

    async def _resolve(self, name: str, *, is_loaded: bool) -> LoRARequest | None:
        asked_at = time.monotonic()
        adapter = await asyncio.to_thread(self._adapters.provide, name, is_loaded=is_loaded)
        if adapter is None:
            return None
        self._checked_at[name, adapter.folder] = asked_at
        known_as = name if vllm.__version_tuple__[:2] >= _CACHES_BY_PATH_SINCE else adapter.reference
        # vLLM's server replaces the id. Other callers get one that follows the version, and fits its 32-bit tables.
        number = 1 + int(sha256_hex(adapter.reference)[:7], 16)
        return LoRARequest(lora_name=known_as, lora_int_id=number, lora_path=adapter.folder)

    def _refresh_before_requests(self) -> None:
        """vLLM never asks again about a name that it has loaded, so this wraps the check that begins each request."""

        def with_refresh(check: _Check) -> _Check:
            @wraps(check)
            async def refresh_and_check(handler: _Handler, request: _Request) -> object:
                await self._refresh(handler.models, request.model)
                return await check(handler, request)

            return refresh_and_check

        for handler in _handler_classes():
            handler._check_model = with_refresh(handler._check_model)  # type: ignore[attr-defined]

    def _stale(self, models: _Models, name: str) -> LoRARequest | None:
        """The adapter that vLLM has under this name, if it came from here and is due for a check."""
        loaded = models.lora_requests.get(name)
        checked_at = self._checked_at.get((name, loaded.lora_path)) if loaded else None
        return loaded if checked_at is not None and time.monotonic() - checked_at >= MAX_AGE_S else None

    async def _refresh(self, models: _Models, name: str) -> None:
        """Requests that are under way look the name up again, so a new version takes the old one's place in one step.

        A name that is dropped goes through vLLM's own path next, which answers with the reason.
        """
        if not self._stale(models, name):
            return
        async with models.lora_resolver_lock[name]:
            if not (loaded := self._stale(models, name)):
                return
            try:
                latest = await self._resolve(name, is_loaded=True)
            except WarmstartError as error:
                log_note(f"The adapter {name} cannot be brought up to date: {message_of(error)}")
                self._checked_at[name, loaded.lora_path] = time.monotonic()
                latest = loaded if self._adapters.keep(loaded.lora_path) else None
            if latest and latest.lora_path == loaded.lora_path:
                return
            if latest and await _load(models, latest):
                models.lora_requests[name] = latest
            else:
                del models.lora_requests[name]
            del self._checked_at[name, loaded.lora_path]


def _handler_classes() -> list[type]:
    """They move from one version of vLLM to the next. A WebSocket's check has the same name, and takes no adapters."""
    modules = [(name, module) for name, module in list(sys.modules.items()) if name.startswith("vllm.entrypoints.")]
    classes = {
        each
        for name, module in modules
        for each in vars(module).values()
        if isinstance(each, type) and each.__module__ == name
    }
    return [each for each in classes if inspect.iscoroutinefunction(vars(each).get("_check_model"))]


async def _load(models: _Models, request: LoRARequest) -> bool:
    """Under a new id, so that requests which have begun end with the weights that they began with."""
    request.lora_int_id = models.lora_id_counter.inc(1)
    try:
        return await models.engine_client.add_lora(request)
    except Exception as error:
        log_note(f"vLLM cannot load the adapter in {request.lora_path}: {message_of(error)}")
        return False
