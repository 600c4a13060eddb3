"""Answers `safetensors.safe_open` for files that are still on their way.

Loaders do all their own work on a folder in which such a file is empty. So one that reads it in another way fails
loudly, and is never given wrong weights.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from os import PathLike, fspath
from os.path import normpath
from typing import cast

from ..memory.device import Uploader
from ..memory.reading import read_header, read_tensor
from ..plans import PlanFile, PlanTensor
from ..prefetching.reader import Reader

_NUMPY = ("np", "numpy")


class ArrivingFile:
    """What outlives each `safe_open` of a file. `uploader` takes the tensors that are read through slices."""

    def __init__(self, reader: Reader, file: PlanFile, uploader: Uploader | None) -> None:
        self.reader, self.file, self.uploader = reader, file, uploader
        tensors, self.metadata = read_header(reader, file)
        self.tensors = {tensor["name"]: tensor for tensor in tensors}
        # Each thread's last tensor that it took a part of, since a loader may come back for another part.
        self.last = threading.local()


class _Handle:
    """The methods of what `safe_open` gives."""

    def __init__(self, source: ArrivingFile, framework: str, device: str | int | None) -> None:
        self._source = source
        self._framework = "numpy" if framework in _NUMPY else "torch"
        self._uploader = None if device in (None, "cpu") else Uploader(cast(str, device))

    def __enter__(self) -> _Handle:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def keys(self) -> list[str]:
        return sorted(self._source.tensors)

    def offset_keys(self) -> list[str]:
        return list(self._source.tensors)

    def metadata(self) -> dict[str, str] | None:
        return self._source.metadata

    def get_tensor(self, name: str) -> object:
        return self._read(self._source.tensors[name], self._uploader)

    def get_tensors(self) -> dict[str, object]:
        return {name: self.get_tensor(name) for name in self._source.tensors}

    def get_slice(self, name: str) -> _Slice:
        return _Slice(self._source.tensors[name], self._read_part)

    def _read(self, tensor: PlanTensor, uploader: Uploader | None) -> object:
        return read_tensor(self._source.reader, self._source.file, tensor, self._framework, uploader)

    def _read_part(self, tensor: PlanTensor, index: object) -> object:
        if index is Ellipsis:
            return self._read(tensor, self._uploader or self._source.uploader)
        last = self._source.last
        if vars(last).get("tensor") is not tensor:
            last.value, last.tensor = self._read(tensor, self._uploader), tensor
        # A copy, so that a rank's share does not keep the whole tensor alive.
        return last.value[index].clone() if self._framework == "torch" else last.value[index].copy()


class _Slice:
    def __init__(self, tensor: PlanTensor, read: Callable[[PlanTensor, object], object]) -> None:
        self._tensor = tensor
        self._read = read

    def get_shape(self) -> list[int]:
        return list(self._tensor["shape"])

    def get_dtype(self) -> str:
        return self._tensor["dtype"]

    def __getitem__(self, index: object) -> object:
        return self._read(self._tensor, index)


@contextmanager
def answering_for(files: Mapping[str, Callable[[], ArrivingFile]]) -> Iterator[None]:
    """Takes the files by location. Any other goes to safetensors itself."""
    original = import_module("safetensors").safe_open

    class SafeOpen:
        """A class, as the original is, since modules name it in their annotations."""

        def __new__(  # type: ignore[misc]
            cls, filename: str | PathLike[str], framework: str, device: str | int | None = "cpu", **options: object
        ) -> object:
            if open_file := files.get(normpath(fspath(filename))):
                return _Handle(open_file(), framework, device)
            return original(filename, framework, device, **options)

    _rebind(original, SafeOpen)
    try:
        yield
    finally:
        _rebind(SafeOpen, original)


def _rebind(old: object, new: object) -> None:
    """In every module, since each loader has imported the name for itself."""
    for module in list(sys.modules.values()):
        # Not by `getattr`, which would make a lazy module import things.
        names = object.__getattribute__(module, "__dict__") if isinstance(module, type(sys)) else {}
        if names.get("safe_open") is old:
            names["safe_open"] = new
