"""The release that this process is bound to: the first that it resolved, whatever has gone live since.

It is kept in the environment, so that child processes inherit it, however they are started.
"""

import json
import os
import threading
from contextlib import suppress

from ..plans import PlanService

_VARIABLE = "WARMSTART_RELEASES"
_binding = threading.Lock()


def _bindings() -> dict[str, str]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(os.environ.get(_VARIABLE, "{}")))
    return {}


def bound_release(service: PlanService) -> str:
    """This process's release of an endpoint, or its version of a model. Only the first call may ask the service."""
    with _binding:
        bindings = _bindings()
        if service.target not in bindings:
            bindings[service.target] = service.resolve(paths=[], purpose="list")["release"]
            os.environ[_VARIABLE] = json.dumps(bindings)
        return bindings[service.target]
