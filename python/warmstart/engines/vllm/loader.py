"""The loader behind --load-format warmstart. All but the source of the tensors is vLLM's default loader."""

# mypy: disable-error-code="import-not-found, misc"

import copy
import io
import time
from collections.abc import Iterator, Sequence
from typing import cast

import torch
from vllm.config import ModelConfig
from vllm.config.load import LoadConfig
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader

from ...errors import WarmstartError
from ...memory.device import Uploader
from ...memory.reading import read_header, read_tensor
from ...plans import PlanFile
from ..model_files import ModelFiles
from .choice import Choice, choice_of, is_safetensors, prefetch_weights, weights_of
from .folder import headers_of
from .ranks import meet

# What the plugin adds to the loader's options: the folder that it has made, and how many ranks it expects on the host.
FOLDER, READERS = "warmstart_folder", "warmstart_readers"
# A larger tensor may be a table that the model keeps on the host, and may not fit on the device beside its parameter.
_MOST_UPLOADED_BYTES = 2**31

_Tensors = Iterator[tuple[str, torch.Tensor]]


class WarmstartLoader(DefaultModelLoader):
    def __init__(self, load_config: LoadConfig) -> None:
        self._options = dict(load_config.model_loader_extra_config)
        # What is not in the release, such as a draft model from the Hub, is loaded as it would be without the plugin.
        usual, ours = copy.copy(load_config), (*Choice._fields, FOLDER, READERS)
        usual.load_format = "auto"
        usual.model_loader_extra_config = {name: value for name, value in self._options.items() if name not in ours}
        super().__init__(usual)
        self._name: str | None = self._options.get(FOLDER)

    def download_model(self, model_config: ModelConfig) -> None:
        if self._name not in (None, model_config.model):
            super().download_model(model_config)
        else:
            choice = choice_of(model_config.model, model_config.revision, self._options)
            prefetch_weights(choice, choice.files())

    def get_all_weights(self, model_config: ModelConfig, model: torch.nn.Module) -> _Tensors:
        self._name = self._options.get(FOLDER, model_config.model)
        yield from super().get_all_weights(model_config, model)

    def _get_weights_iterator(self, source: DefaultModelLoader.Source) -> _Tensors:
        if self._name not in (None, source.model_or_path):
            yield from super()._get_weights_iterator(source)
            return
        if self.load_config.safetensors_load_strategy == "torchao":
            hint = "Run `warmstart pull`, and give vLLM the folder."
            raise WarmstartError("invalid", "The load format warmstart cannot read torchao's checkpoints.", hint)
        # vLLM's log of how long the load took counts from here.
        self.counter_before_loading_weights = time.perf_counter()
        choice = choice_of(source.model_or_path, source.revision, self._options)
        release, ranks = meet(choice)
        files = choice._replace(release=release).files()
        readers = max(ranks, self._options.get(READERS, 1))
        for name, tensor in _read(files, _weights_for(source, files), readers):
            yield source.prefix + name, tensor


def _weights_for(source: DefaultModelLoader.Source, files: ModelFiles) -> list[PlanFile]:
    # Older versions of vLLM lack these two fields.
    subfolder, is_unused = getattr(source, "subfolder", None), getattr(source, "is_unused_weight", None)
    weights = weights_of(files, subfolder, source.allow_patterns_overrides)
    if not is_unused or not all(map(is_safetensors, weights)):
        return weights
    # A draft model's layers are in a few shards of its target's checkpoint.
    headers = headers_of(files, weights)
    return [file for file in weights if not all(is_unused(each["name"]) for each in headers.get(file["path"], []))]


def _read(files: ModelFiles, weights: Sequence[PlanFile], readers: int) -> _Tensors:
    """Every rank reads every tensor, in the order of the download. vLLM may keep one, so each has its own memory."""
    # A rank among several sends only its own share of a tensor to its device, and vLLM cuts that.
    is_alone = not torch.distributed.is_initialized() or torch.distributed.get_world_size() == 1
    uploader = Uploader(torch.cuda.current_device()) if is_alone and torch.cuda.is_initialized() else None
    with files.loading(), files.reader(weights, readers) as reader:
        for file in weights:
            if is_safetensors(file):
                for tensor in read_header(reader, file)[0]:
                    to = uploader if tensor["length"] <= _MOST_UPLOADED_BYTES else None
                    yield tensor["name"], cast(torch.Tensor, read_tensor(reader, file, tensor, "torch", to))
            else:
                with io.BytesIO(reader.read(file, 0, file["size"])) as pickled:
                    state = torch.load(pickled, map_location="cpu", weights_only=True)
                yield from ((name, state.pop(name)) for name in list(state))
