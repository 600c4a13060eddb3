"""The release that this process is bound to: the first that it resolved, whatever has gone live since.

Child processes inherit it, however they are started.
"""

import json
import os
import threading
from typing import cast

from ..plans import Origin, Plan, PlanService
from ..prefetching.client import ask
from ..prefetching.listings import BINDINGS_VARIABLE, read_bindings

_binding = threading.Lock()


def bound_listing(origin: Origin) -> Plan:
    """The files of the origin's release, or else of the bound one, without their sources."""
    with _binding:
        plan, bindings = cast(tuple[Plan, dict[str, str]], ask("listing", origin, read_bindings()))
        if bindings != read_bindings():
            os.environ[BINDINGS_VARIABLE] = json.dumps(bindings)
        return plan


def bound_release(service: PlanService) -> str:
    """This process's release of an endpoint, or its version of a model. Only the first call may ask the service."""
    return read_bindings().get(service.target) or bound_listing(service.origin(None))["release"]
