"""The call `from_pretrained`: runs a class's own method on a folder whose weights arrive as it reads them."""

import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Protocol, TypeVar

from ..errors import WarmstartError
from ..memory.device import Uploader
from ..memory.system import MemoryFile
from ..plans import PlanFile
from ..prefetching.join import pass_over_rest
from ..prefetching.reader import Reader
from .model_files import ModelFiles
from .needs import Needs, needs_of
from .safetensors_hook import ArrivingFile, answering_for

Loaded = TypeVar("Loaded", covariant=True)
_AUTOMATIC_MAPS = ("auto", "balanced", "balanced_low_0", "sequential")
# Loads of weights take turns, since they share the folder and the hook. The libraries change global state too.
_loading = threading.RLock()


class _Pretrained(Protocol[Loaded]):
    @property
    def from_pretrained(self) -> Callable[..., Loaded]: ...


def from_pretrained(
    cls: _Pretrained[Loaded],
    /,
    *args: object,
    endpoint: str | None = None,
    model: str | None = None,
    subfolder: str | None = None,
    release: str | None = None,
    region: str | None = None,
    url: str | None = None,
    key: str | None = None,
    **kwargs: object,
) -> Loaded:
    """Gives a model, tokenizer, processor, configuration or pipeline from the release that this process is bound to.

    `model` or `subfolder` chooses among an endpoint's mounts. All other arguments are the class's own, and work as
    they do with a local folder. Only the files that the class needs are fetched, and weights need no disk.
    """
    if not isinstance(cls, type) or not hasattr(cls, "from_pretrained"):
        hint = "Pass a class, as in warmstart.from_pretrained(AutoTokenizer). `model` names a model."
        raise WarmstartError("invalid", f"{cls!r} is not a class with a from_pretrained method.", hint)
    method = cls.from_pretrained
    files = ModelFiles(endpoint, model, subfolder, release=release, region=region, url=url, key=key)

    def load() -> Loaded:
        folder = files.folder([])
        # PEFT's models take the base model first.
        is_second = next(iter(inspect.signature(method).parameters), None) == "model"
        return method(*args[:is_second], folder, *args[is_second:], **kwargs)

    needs = needs_of(cls, files.folders, files.base, kwargs)
    if needs.safetensors or needs.whole:
        with files.loading(), _naming_the_model(files), _loading:
            files.folder(needs.small)
            loaded = _load_weights(files, needs, load, kwargs.get("device_map"))
        pass_over_rest(files.release, needs.offered)
        return loaded
    files.folder(needs.small)
    with _naming_the_model(files):
        loaded = load()
    files.note_loaded(has_loaded_weights=False)
    return loaded


def _load_weights(files: ModelFiles, needs: Needs, load: Callable[[], Loaded], device_map: object) -> Loaded:
    opened: list[PlanFile] = []
    earlier = sys.exc_info()[1]
    with _in_memory(files, needs.whole):
        try:
            with _arriving(files, needs.safetensors, _uploader_for(device_map), opened):
                loaded = load()
        except Exception as error:
            if not any("header too small" in str(each) for each in _causes(error, earlier)):
                raise
            # The loader has read an empty file past the hook, as transformers does with `disable_mmap`.
            with _in_memory(files, needs.likely or needs.safetensors):
                return load()
    # A model that is offloaded to the disk reads its checkpoint whenever it runs.
    if "disk" in (getattr(loaded, "hf_device_map", None) or {}).values():
        files.folder(opened)
    return loaded


@contextmanager
def _arriving(
    files: ModelFiles, safetensors: Sequence[PlanFile], uploader: Uploader | None, opened: list[PlanFile]
) -> Iterator[None]:
    readers: dict[str, Reader] = {}
    opening = threading.Lock()

    @cache
    def open_file(path: str) -> ArrivingFile:
        opened.append(file := files.folders.files[path])
        if path not in readers:
            shards = files.folders.shards_with(file)
            readers.update(dict.fromkeys([each["path"] for each in shards], stack.enter_context(files.reader(shards))))
        return ArrivingFile(readers[path], file, uploader)

    def open_once(path: str) -> ArrivingFile:
        with opening:
            return open_file(path)

    absent = {files.location(file): file for file in safetensors if not os.path.lexists(files.location(file))}
    with ExitStack() as stack:
        for location in map(Path, absent):
            location.parent.mkdir(parents=True, exist_ok=True)
            location.touch()
            stack.callback(location.unlink)
        if absent:
            stack.enter_context(answering_for({at: partial(open_once, file["path"]) for at, file in absent.items()}))
        yield


@contextmanager
def _in_memory(files: ModelFiles, whole: Sequence[PlanFile]) -> Iterator[None]:
    """Links each file into the folder. Afterwards its memory lasts for as long as the loader has it mapped."""

    @contextmanager
    def place(file: PlanFile) -> Iterator[str]:
        memory, location = stack.enter_context(closing(MemoryFile())), Path(files.location(file))
        yield memory.path
        location.parent.mkdir(parents=True, exist_ok=True)
        location.symlink_to(memory.path)
        stack.callback(location.unlink)

    with ExitStack() as stack:
        files.copy([file for file in whole if not os.path.lexists(files.location(file))], place)
        yield


def _uploader_for(device_map: object) -> Uploader | None:
    """For the first accelerator in the map. The loader moves a tensor on if its place is elsewhere."""
    if device_map is None:
        return None
    torch = import_module("torch")
    if not torch.cuda.is_available():
        return None
    places = device_map.values() if isinstance(device_map, Mapping) else [device_map]
    devices = (torch.device("cuda" if each in _AUTOMATIC_MAPS else each) for each in places if each != "disk")
    return next((Uploader(device) for device in devices if device.type == "cuda"), None)


def _causes(error: BaseException | None, earlier: BaseException | None) -> Iterator[BaseException]:
    """Without the error that the caller was handling when it made the call."""
    while error and error is not earlier:
        yield error
        error = error.__cause__ or error.__context__


@contextmanager
def _naming_the_model(files: ModelFiles) -> Iterator[None]:
    """A loader's error keeps its type, and names the model in place of the folder. It may hide an error of ours."""

    def renamed(text: object) -> object:
        folder = f"{files.root}/{files.base}".removesuffix("/")
        return text.replace(folder, files.name).replace(f"{files.root}/", "") if isinstance(text, str) else text

    earlier = sys.exc_info()[1]
    try:
        yield
    except Exception as error:
        for each in _causes(error, earlier):
            if isinstance(each, WarmstartError):
                raise each from None
            each.args = tuple(map(renamed, each.args))
            if isinstance(each, OSError) and each.filename:
                each.filename = renamed(each.filename)
        raise
