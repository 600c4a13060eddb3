"""The call `is_current`."""

import os

from ..api import Api
from ..plans import PlanService, target_id
from .hub_cache import is_whole
from .state import FolderState, pulls_in, read_state


def is_current(
    dir: str | os.PathLike[str],
    *,
    endpoint: str | None = None,
    model: str | None = None,
    region: str | None = None,
    url: str | None = None,
    key: str | None = None,
) -> bool:
    """Whether a folder holds the live release, untouched. It takes one request at most, and nothing is signed.

    A folder that was pulled with `model` is compared with that model. An endpoint is found as `pull` finds it.
    """
    pulls = pulls_in(read_state(dir := os.fspath(dir)))
    if not (whole := [state for state in pulls if is_whole(dir, state)]):
        return False
    with Api(url, key) as api:
        if endpoint is None and model is None:
            usual = PlanService(api, None, None, region).target
            if all(state.get("target") != usual for state in pulls):
                model = _model_followed(pulls[0], api.url)
        service = PlanService(api, endpoint, model, region)
        state = next((state for state in pulls if state.get("target") == service.target), pulls[0])
        if state not in whole:
            return False
        plan = service.resolve(have=state["release"], paths=[], purpose="list")
    return plan["release"] == state["release"]


def _model_followed(state: FolderState, url: str) -> str | None:
    """The state has only a hash of what was asked for, but there are few ways to name its model."""
    for mount in state["models"]:
        name = mount["model"]
        for ref in (name, f"{name}:{mount.get('tag')}", f"{name}@{mount['version']}"):
            if target_id(url, f"model {ref}", None) == state.get("target"):
                return ref
    return None
