"""Model files and tensors for inference workers, fast and checked.

Every call that reaches the service takes `url` and `key`, else WARMSTART_URL and WARMSTART_KEY, else what
`warmstart login` saved. Notes go to the logger `warmstart`.

The public API is what `__all__` names. The modules inside the package may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import WarmstartError

__all__ = [
    "WarmstartError",
    "add_webhook",
    "compile_cache",
    "delete_webhook",
    "deploy",
    "events",
    "fetch",
    "follow",
    "from_pretrained",
    "is_current",
    "list_keys",
    "list_releases",
    "list_webhooks",
    "prefetch",
    "promote",
    "publish",
    "pull",
    "rename_model",
    "resolve",
    "retain",
    "retry_webhook",
    "rollback",
    "search",
    "status",
    "tag",
    "tensors",
    "upload",
    "usage",
    "volume_contents",
    "wait",
    "webhook_failures",
    "workers",
]

if TYPE_CHECKING:
    from .account import list_keys, search, usage, volume_contents
    from .endpoints.changes import deploy, promote, rollback, tag
    from .endpoints.history import list_releases, workers
    from .endpoints.waiting import status, wait
    from .engines.compile_caches.block import compile_cache
    from .engines.pretrained import from_pretrained
    from .folder.current import is_current
    from .folder.pull import pull
    from .followers.follow import follow
    from .library.fetch import fetch
    from .memory.stream import tensors
    from .models import rename_model, retain
    from .plans import resolve
    from .prefetching.start import prefetch
    from .webhooks import add_webhook, delete_webhook, events, list_webhooks, retry_webhook, webhook_failures
    from .writing.publish import publish
    from .writing.upload import upload
else:
    # Imports are part of a cold start, so a worker pays only for the calls that it makes.
    _HOMES = {
        "add_webhook": ".webhooks",
        "compile_cache": ".engines.compile_caches.block",
        "delete_webhook": ".webhooks",
        "deploy": ".endpoints.changes",
        "events": ".webhooks",
        "fetch": ".library.fetch",
        "follow": ".followers.follow",
        "from_pretrained": ".engines.pretrained",
        "is_current": ".folder.current",
        "list_keys": ".account",
        "list_releases": ".endpoints.history",
        "list_webhooks": ".webhooks",
        "prefetch": ".prefetching.start",
        "promote": ".endpoints.changes",
        "publish": ".writing.publish",
        "pull": ".folder.pull",
        "rename_model": ".models",
        "resolve": ".plans",
        "retain": ".models",
        "retry_webhook": ".webhooks",
        "rollback": ".endpoints.changes",
        "search": ".account",
        "status": ".endpoints.waiting",
        "tag": ".endpoints.changes",
        "tensors": ".memory.stream",
        "upload": ".writing.upload",
        "usage": ".account",
        "volume_contents": ".account",
        "wait": ".endpoints.waiting",
        "webhook_failures": ".webhooks",
        "workers": ".endpoints.history",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'warmstart' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name], __name__), name)

    def __dir__() -> list[str]:
        return __all__
