"""Wraps the functions through which ComfyUI lists model files, finds them and runs a prompt."""

import asyncio
import os
import posixpath
import threading
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import cache, partial, partialmethod
from importlib import import_module
from typing import Protocol
from weakref import WeakKeyDictionary

from ...quantities import parse_size
from ...settings import first_given
from .library import Library, Prompt
from .listing import ReleaseFiles

# ComfyUI tries these after the name in `embedding:NAME`, in this order.
_EMBEDDING_SUFFIXES = ("", ".safetensors", ".pt", ".bin")

_folder_paths = import_module("folder_paths")
_prompt: ContextVar[Prompt | None] = ContextVar("warmstart_prompt", default=None)


class _Executor(Protocol):
    def reset(self) -> None: ...


# What each executor's cached results were made from.
_loaded: WeakKeyDictionary[_Executor, set[tuple[str, str | None]]] = WeakKeyDictionary()


@cache
def extend_folders() -> None:
    """Runs before ComfyUI imports PyTorch or any node. So the listing overlaps that, and every node sees the hooks."""
    _library()
    _wrap(_folder_paths, "get_filename_list", _list_names)
    _wrap(_folder_paths, "get_full_path", _find_file)


@cache
def extend_execution() -> None:
    extend_folders()
    executor = import_module("execution").PromptExecutor
    executor.execute_async = partialmethod(_run_prompt, executor.execute_async)
    _wrap(import_module("comfy.sd1_clip"), "load_embed", _load_embedding)


def _wrap(module: object, name: str, wrapper: Callable[..., object]) -> None:
    setattr(module, name, partial(wrapper, getattr(module, name)))


@cache
def _library() -> Library:
    dir = first_given(None, "WARMSTART_LIBRARY") or os.path.join(_folder_paths.models_dir, "warmstart")
    size = first_given(None, "WARMSTART_LIBRARY_SIZE")
    return Library(dir, parse_size(size) if size else None)


def _files() -> ReleaseFiles:
    prompt = _prompt.get()
    return prompt.files if prompt else _library().listing.files()


def _folders_for(kind: str) -> list[str]:
    """The release's folders for one kind of model: those that ComfyUI searches under `models`, and the kind's name."""
    if (kind := _folder_paths.map_legacy(kind)) not in _folder_paths.folder_names_and_paths:
        return []
    searched = [os.path.relpath(each, _folder_paths.models_dir) for each in _folder_paths.get_folder_paths(kind)]
    return [*searched, kind]


def _list_names(list_local: Callable[[str], list[str]], folder_name: str) -> list[str]:
    local, files = list_local(folder_name), _files()
    names = {name for folder in _folders_for(folder_name) for name in files.names_in(folder)}
    extensions = _folder_paths.folder_names_and_paths[_folder_paths.map_legacy(folder_name)][1]
    return sorted({*local, *_folder_paths.filter_files_extensions(names, extensions)})


def _find_file(find_local: Callable[[str, str], str | None], folder_name: str, filename: str) -> str | None:
    return find_local(folder_name, filename) or _find_in_release(folder_name, filename)


def _find_in_release(kind: str, name: str) -> str | None:
    """Only a loader gets a download. Validation, pickers and the asset scanner may ask for every path."""
    files, prompt = _files(), _prompt.get()
    inside = posixpath.normpath(f"/{name}").lstrip("/")
    paths = (f"{folder}/{inside}" for folder in _folders_for(kind))
    if not (path := next((each for each in paths if each in files.digests), None)):
        return None
    if prompt and import_module("comfy_execution.utils").get_executing_context():
        return prompt.fetch(path)
    if _is_script():
        return _library().lease_while_referenced(path)
    return _library().peek(path, files.digests[path])


def _is_script() -> bool:
    """A script calls nodes itself, on its main thread. In ComfyUI's server, that thread runs an event loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return threading.current_thread() is threading.main_thread()
    return False


async def _run_prompt(
    executor: _Executor, run: Callable[..., Awaitable[object]], *args: object, **kwargs: object
) -> object:
    loaded = _loaded.setdefault(executor, set())
    prompt = Prompt(_library(), loaded)
    # ComfyUI caches a loader's result by the file's name, and would go on using the old weights.
    if prompt.follows_a_change():
        executor.reset()
        loaded.clear()
    with prompt.leases:
        prompt.leases.callback(_prompt.reset, _prompt.set(prompt))
        return await run(executor, *args, **kwargs)


def _load_embedding(
    load: Callable[..., object], embedding_name: str, embedding_directory: object, *args: object, **kwargs: object
) -> object:
    """The text encoder searches folders by itself, and leaves an embedding out of the prompt if it finds none."""
    if (local := load(embedding_name, embedding_directory, *args, **kwargs)) is not None:
        return local
    for suffix in _EMBEDDING_SUFFIXES:
        if location := _find_in_release("embeddings", embedding_name + suffix):
            return load(os.path.basename(location), os.path.dirname(location), *args, **kwargs)
    return None
