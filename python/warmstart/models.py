"""The calls `rename_model` and `retain`. Each gives what its command prints with `--json`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypedDict, cast

from .api import Api, given, segment
from .errors import WarmstartError
from .globs import as_list

if TYPE_CHECKING:
    from typing_extensions import NotRequired

# `from`, the old name, cannot be a class's field.
ModelRename = TypedDict("ModelRename", {"model": str, "from": str, "endpoints": list[str], "keys": list[str]})


class ModelChange(TypedDict):
    model: str
    versions: list[str]
    tags: list[str]
    # The versions that the rule spares for now, and deletes within about `delete_after`.
    later: NotRequired[list[str]]
    restorableUntil: NotRequired[str]


def rename_model(model: str, name: str, *, url: str | None = None, key: str | None = None) -> ModelRename:
    """Its versions, tags and settings go with it, and endpoints go on serving it."""
    path = f"/models/{segment(model.strip())}/rename"
    with Api(url, key) as api:
        return cast(ModelRename, api.call("POST", path, {"name": name.strip()}, once=True))


def retain(
    model: str,
    *,
    keep: int | None = None,
    tags: str | Sequence[str] | None = None,
    off: bool = False,
    dry_run: bool = False,
    url: str | None = None,
    key: str | None = None,
) -> ModelChange:
    """Sets the rule by which old versions are deleted, and gives those that it deletes now.

    The newest `keep` stay, and those with a tag that `tags` does not match. `off` keeps them all again.
    `dry_run` only says what would go.
    """
    if off and (keep is not None or tags):
        raise WarmstartError("invalid", "`off` cannot be used with `keep` or `tags`.")
    if keep is None and not off:
        raise WarmstartError("invalid", "Give `keep`, or `off=True`.")
    path = f"/models/{segment(model.strip())}/retention"
    with Api(url, key) as api:
        if off and not dry_run:
            return cast(ModelChange, api.call("DELETE", path))
        # A service of release 0.1 refuses a dry run's body. It would take a DELETE for a real one.
        body = {"keep": keep, **given(tags=as_list(tags) or None, dryRun=dry_run or None)}
        return cast(ModelChange, api.call("PUT", path, body))
