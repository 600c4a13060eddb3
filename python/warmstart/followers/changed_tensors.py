"""Reads from a release's folder the tensors that differ from those in an earlier one."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, cast

from ..checksums import sha256_hex
from ..errors import WarmstartError, quoted
from ..local.files import compact_json, read_json, write_whole
from ..memory.buffers import allocate
from ..memory.device import Uploader
from ..memory.frameworks import wrapper_for
from ..paths import STATE_FOLDER
from ..plans import PlanService, PlanTensor

if TYPE_CHECKING:
    import torch  # type: ignore[import-not-found, unused-ignore]

_COMPARED_AT_ONCE = 2**20


class ReleaseFolder(NamedTuple):
    release: str
    path: str


class _Listed(PlanTensor):
    path: str
    digest: str


def changed_tensors(
    service: PlanService,
    now: ReleaseFolder,
    before: ReleaseFolder | None,
    request: Mapping[str, object],
    framework: str,
    device: str | int | torch.device | None,
) -> Generator[tuple[str, object], None, None]:
    wanted = _list_tensors(service, now, request)
    earlier: dict[str, _Listed] = {}
    try:
        earlier = {each["name"]: each for each in _list_tensors(service, before, request)} if before else {}
    except WarmstartError as error:
        # If the earlier release had no such tensors, or the service has forgotten it, all count as changed.
        if error.code not in ("not_found", "conflict", "gone"):
            raise
    wrappers = {dtype: wrapper_for(framework, dtype) for dtype in {tensor["dtype"] for tensor in wanted}}
    uploader = None if device is None else Uploader(device)
    for tensor in wanted:
        old = earlier.get(tensor["name"])
        if old and (old["dtype"], old["shape"]) != (tensor["dtype"], tensor["shape"]):
            old = None
        if old and (old["digest"], old["offset"]) == (tensor["digest"], tensor["offset"]):
            continue
        memory = _read(now, tensor)
        if not (before and old and _holds(before, old, memory)):
            value = wrappers[tensor["dtype"]](memory, tensor["shape"])
            yield tensor["name"], uploader.move(cast("torch.Tensor", value)) if uploader else value


def _list_tensors(service: PlanService, folder: ReleaseFolder, request: Mapping[str, object]) -> list[_Listed]:
    """The service chooses, as for any read of tensors. Its answer is kept in the folder, for a restart without it."""
    own = f"{folder.path}/{STATE_FOLDER}"
    kept = f"{own}/tensors.{sha256_hex(compact_json([folder.release, request]))}.json"
    if isinstance(known := read_json(kept), list):
        return known
    include, exclude, tensors = request["include"], request["exclude"], request["tensors"]
    plan = service.resolve(release=folder.release, purpose="list", include=include, exclude=exclude, tensors=tensors)
    listed = [
        cast(_Listed, {**tensor, "path": file["path"], "digest": file["digest"]})
        for file in plan["files"]
        for tensor in file.get("tensors", [])
    ]
    with suppress(FileNotFoundError):
        write_whole(kept, compact_json(listed), own)
    return listed


def _read(folder: ReleaseFolder, tensor: _Listed) -> memoryview:
    memory = allocate(tensor["length"])
    with suppress(FileNotFoundError), open(f"{folder.path}/{tensor['path']}", "rb") as file:
        file.seek(tensor["offset"])
        if file.readinto(memory) == tensor["length"]:
            return memory
    hint = "Read an update's tensors before asking for the next, and only from the files that are followed."
    raise WarmstartError("not_found", f"{folder.path} does not hold all of {quoted(tensor['path'])}.", hint)


def _holds(folder: ReleaseFolder, tensor: _Listed, memory: memoryview) -> bool:
    """Whether an earlier tensor has these bytes. It is read only as far as the first difference."""
    with suppress(FileNotFoundError), open(f"{folder.path}/{tensor['path']}", "rb") as file:
        file.seek(tensor["offset"])
        # As bytes, since views are compared one element at a time.
        pieces = (bytes(memory[at : at + _COMPARED_AT_ONCE]) for at in range(0, len(memory), _COMPARED_AT_ONCE))
        return all(file.read(len(piece)) == piece for piece in pieces)
    return False
