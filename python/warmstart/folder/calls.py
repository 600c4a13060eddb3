import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from ..api import Api
from ..errors import WarmstartError, quoted
from ..globs import as_list
from ..plans import Resolver, target_id
from .hub_cache import is_whole
from .options import Options, cache_settings
from .state import State, pulls_in, read_state
from .update import Update


def pull(
    dir: str | os.PathLike[str],
    *,
    endpoint: str | None = None,
    model: str | None = None,
    region: str | None = None,
    release: str | None = None,
    include: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    cache: str | os.PathLike[str] | None = None,
    cache_size: int | str | None = None,
    link: bool = False,
    layout: Literal["hf"] | None = None,
    verify: Literal["crc32", "sha256"] = "crc32",
    url: str | None = None,
    key: str | None = None,
) -> Path:
    """Brings a folder to an endpoint's live release, or to a model's version, and gives its path.

    A file appears under its name when it is whole and checked. The arguments are the flags of `warmstart pull`.
    """
    if not os.fspath(dir):
        raise WarmstartError("invalid", "The folder's name is empty.")
    if verify not in ("crc32", "sha256"):
        raise WarmstartError("invalid", f"There is no check {quoted(verify)}.", "Use crc32 or sha256.")
    if layout not in (None, "hf"):
        raise WarmstartError("invalid", f"There is no layout {quoted(str(layout))}.", "Use hf, or leave it out.")
    root, cap = cache_settings(None if cache is None else os.fspath(cache), cache_size)
    options = Options(as_list(include), as_list(exclude), release, layout, bool(link), verify == "sha256", root, cap)
    with Api(url, key) as api:
        Update(os.fspath(dir), Resolver(api, endpoint, model, region, layout), options).run()
    return Path(dir)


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
    pulls = pulls_in(read_state(os.fspath(dir)))
    if not (whole := [state for state in pulls if is_whole(os.fspath(dir), state)]):
        return False
    with Api(url, key) as api:
        if endpoint is None and model is None:
            usual = Resolver(api, None, None, region).target
            if all(state.get("target") != usual for state in pulls):
                model = _model_followed(pulls[0], api.url)
        resolver = Resolver(api, endpoint, model, region)
        state = next((state for state in pulls if state.get("target") == resolver.target), pulls[0])
        if state not in whole:
            return False
        plan = resolver.resolve(have=state["release"], paths=[], purpose="list")
    return plan["release"] == state["release"]


def _model_followed(state: State, url: str) -> str | None:
    """The state has only a hash of what was asked for, but there are few ways to name its model."""
    for mount in state["models"]:
        name = mount["model"]
        for ref in (name, f"{name}:{mount.get('tag')}", f"{name}@{mount['version']}"):
            if target_id(url, f"model {ref}", None) == state.get("target"):
                return ref
    return None
