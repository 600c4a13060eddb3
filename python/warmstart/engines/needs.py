"""Which of a model's files a class reads, given its arguments."""

import re
from collections.abc import Mapping, Sequence
from posixpath import basename
from typing import NamedTuple

from ..plans import PlanFile
from ..prefetching.choice import PIPELINE_INDEX, Folders, is_tokenizers, is_weights

# Their models read nothing small but configurations, indexes and code.
_KNOWN_LIBRARIES = ("transformers", "diffusers")
_CONFIGURATION = re.compile(r"config.*\.json$|\.py$")
_INDEX = re.compile(r"\.index\.(.+\.)?json$")


class Needs(NamedTuple):
    small: list[PlanFile]
    # Every safetensors file that it might open. Only those that it does are fetched.
    safetensors: list[PlanFile]
    # Those of them that it should open, by their names.
    likely: list[PlanFile]
    # Weights in other formats, which have to be whole before the load begins.
    whole: list[PlanFile]
    # All the weights of its folders, with those of a pipeline's parts that are not loaded.
    offered: Sequence[PlanFile] = ()


def needs_of(cls: type, folders: Folders, base: str, arguments: Mapping[str, object]) -> Needs:
    name, small = cls.__name__, folders.small_files(base)
    gguf = folders.files.get(f"{base}{arguments.get('gguf_file')}")
    if not any(each.__name__ == "Module" for each in cls.__mro__):
        if re.search(r"Config$|Scheduler", name):
            return Needs([file for file in small if _is(_CONFIGURATION, file)], [], [], [gguf] if gguf else [])
        if re.search(r"Tokenizer|Processor|FeatureExtractor", name):
            return Needs([file for file in small if not _is(_INDEX, file)], [], [], [gguf] if gguf else [])

    parts = all_parts = [base]
    if "Pipeline" in name and base + PIPELINE_INDEX in folders.files:
        all_parts = folders.components(base)
        # A part that is passed in, even as None, is not loaded.
        parts = [part for part in all_parts if part[len(base) : -1] not in arguments]
        top = [file for file in small if "/" not in file["path"][len(base) :]]
        small = top + [file for part in parts for file in folders.small_files(part)]
    elif cls.__module__.partition(".")[0] in _KNOWN_LIBRARIES and not arguments.get("trust_remote_code"):
        small = [file for file in small if (_is(_CONFIGURATION, file) or _is(_INDEX, file)) and not is_tokenizers(file)]
    beside = [file for part in parts for file in folders.files_in(part) if is_weights(file)]
    chosen = [gguf] if gguf else [file for part in parts for file in _checkpoint(folders, part, arguments)]
    if not chosen and cls.__module__.partition(".")[0] not in _KNOWN_LIBRARIES:
        chosen = beside
    others = [file for file in chosen if not _is_safetensors(file)]
    offered = [file for part in all_parts for file in folders.files_in(part) if is_weights(file)]
    return Needs(small, list(filter(_is_safetensors, beside)), list(filter(_is_safetensors, chosen)), others, offered)


def _checkpoint(folders: Folders, folder: str, arguments: Mapping[str, object]) -> list[PlanFile]:
    variant, use_safetensors = arguments.get("variant"), arguments.get("use_safetensors")
    suffix = None if use_safetensors is None else "safetensors" if use_safetensors else "bin"
    # A pipeline's part that lacks the variant gives its plain weights.
    choices = (variant if isinstance(variant, str) else None, None)
    return next(filter(None, (folders.weights(folder, each, suffix) for each in choices)), [])


def _is(kind: re.Pattern[str], file: PlanFile) -> bool:
    return bool(kind.search(basename(file["path"])))


def _is_safetensors(file: PlanFile) -> bool:
    return file["path"].endswith(".safetensors")
