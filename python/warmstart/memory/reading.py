"""Takes tensors out of a prefetch, each straight into its own memory or onto its device."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, cast

from ..errors import WarmstartError, quoted
from ..plans import PlanFile, PlanTensor
from ..prefetching.reader import Reader
from ..prefetching.spool import Want
from .buffers import allocate
from .device import Uploader
from .frameworks import wrapper_for

if TYPE_CHECKING:
    import torch  # type: ignore[import-not-found, unused-ignore]

_LENGTH_BYTES = 8
# The format's own limit.
_MOST_HEADER_BYTES = 100_000_000

_wrapper_for = cache(wrapper_for)


def ranges_of(files: Sequence[PlanFile]) -> list[Want]:
    """Of the tensors that a plan lists."""
    return [
        (file, [(each["offset"], each["offset"] + each["length"]) for each in file["tensors"] if each["length"]])
        for file in files
    ]


def read_tensor(reader: Reader, file: PlanFile, tensor: PlanTensor, framework: str, to: Uploader | None) -> object:
    wrap, memory = _wrapper_for(framework, tensor["dtype"]), allocate(tensor["length"])

    def fill(at: int, buffer: memoryview) -> None:
        reader.read_into(file, tensor["offset"] + at, buffer)

    if to and to.has_streams and to.device.type != "cpu":
        # Memory that is never written to costs nothing, and gives the tensor's shape and type.
        return to.upload(cast("torch.Tensor", wrap(memory, tensor["shape"])), fill)
    fill(0, memory)
    return to.move(cast("torch.Tensor", wrap(memory, tensor["shape"]))) if to else wrap(memory, tensor["shape"])


def read_header(reader: Reader, file: PlanFile) -> tuple[list[PlanTensor], dict[str, str] | None]:
    """A safetensors file's tensors, in the order of their bytes, and its metadata."""
    size = file["size"]
    try:
        length = int.from_bytes(reader.read(file, 0, _LENGTH_BYTES), "little") if size > _LENGTH_BYTES else size
        if length > min(_MOST_HEADER_BYTES, size - _LENGTH_BYTES):
            raise ValueError
        header, start, tensors = json.loads(reader.read(file, _LENGTH_BYTES, length)), _LENGTH_BYTES + length, []
        metadata = header.pop("__metadata__", None)
        for name, entry in header.items():
            first, end = entry["data_offsets"]
            if not 0 <= first <= end <= size - start:
                raise ValueError
            dtype, shape = entry["dtype"], entry["shape"]
            tensors.append(PlanTensor(name=name, dtype=dtype, shape=shape, offset=start + first, length=end - first))
    except (ValueError, TypeError, KeyError, AttributeError):
        message = f"{quoted(file['path'])} is not a whole safetensors file."
        raise WarmstartError("invalid", message, "Publish the model again, without --force.") from None
    return sorted(tensors, key=lambda tensor: tensor["offset"]), metadata
