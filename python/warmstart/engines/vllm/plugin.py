"""The entry point, which vLLM calls in each of its processes. A vLLM too old for these imports goes on without it."""

# mypy: disable-error-code="import-not-found"

import os
from functools import cache, wraps

from vllm.config import VllmConfig
from vllm.engine import arg_utils
from vllm.engine.arg_utils import EngineArgs
from vllm.lora.resolver import LoRAResolverRegistry
from vllm.model_executor.model_loader import register_model_loader

from ...errors import WarmstartError, quoted
from .choice import LOAD_FORMAT, SCHEME, choice_of, prefetch_weights
from .folder import home, make_folder
from .loader import FOLDER, READERS, WarmstartLoader
from .resolver import WarmstartResolver

# Their ranks are not this process's children, so the first on each host starts the prefetch.
_LAUNCHERS = ("ray", "external_launcher")


@cache
def register() -> None:
    register_model_loader(LOAD_FORMAT)(WarmstartLoader)
    LoRAResolverRegistry.register_resolver(LOAD_FORMAT, WarmstartResolver(f"{home()}/adapters"))
    _prepare_before_configuring()


def _prepare_before_configuring() -> None:
    """vLLM reads the config and the tokenizer long before it makes a loader, and has no hook for their source."""
    create_config, find_offline = EngineArgs.create_engine_config, arg_utils.get_model_path

    @wraps(create_config)
    def create_engine_config(arguments: EngineArgs, *args: object, **kwargs: object) -> VllmConfig:
        if str(arguments.model).startswith(SCHEME) and arguments.load_format == "auto":
            arguments.load_format = LOAD_FORMAT
        if str(arguments.load_format).lower() == LOAD_FORMAT or str(arguments.model).startswith(SCHEME):
            _prepare(arguments)
        return create_config(arguments, *args, **kwargs)

    def get_model_path(model: object, *args: object, **kwargs: object) -> object:
        """With HF_HUB_OFFLINE, vLLM would look for the URI in the Hub's cache."""
        return model if str(model).startswith(SCHEME) else find_offline(model, *args, **kwargs)

    EngineArgs.create_engine_config, arg_utils.get_model_path = create_engine_config, get_model_path


def _prepare(arguments: EngineArgs) -> None:
    """Starts the download, and turns the model's name into a folder and a release, which every rank is then told."""
    name, options = str(arguments.model), dict(arguments.model_loader_extra_config)
    if options.get(FOLDER) == name:
        return
    if str(arguments.load_format).lower() != LOAD_FORMAT:
        hint = f"Leave out --load-format, or give {LOAD_FORMAT}."
        raise WarmstartError("invalid", f"The load format {arguments.load_format} cannot read {quoted(name)}.", hint)
    choice = choice_of(name, arguments.revision, options)
    files = choice.files()
    if arguments.distributed_executor_backend not in _LAUNCHERS:
        prefetch_weights(choice, files)
        options[READERS] = _ranks_on_one_host(arguments)
    folder = make_folder(files, name if os.path.isdir(name) else None)
    arguments.model_loader_extra_config = {**options, **choice._asdict(), "release": files.release, FOLDER: folder}
    arguments.served_model_name = arguments.served_model_name or name
    arguments.tokenizer = None if arguments.tokenizer == name else arguments.tokenizer
    arguments.model, arguments.revision = folder, None


def _ranks_on_one_host(arguments: EngineArgs) -> int:
    """The replicas of data parallelism may never meet, so they are counted here. Other ranks count themselves."""
    replicas = arguments.data_parallel_size_local or arguments.data_parallel_size
    is_one_of_many = arguments.data_parallel_rank is not None or getattr(arguments, "nnodes", 1) > 1
    return 1 if is_one_of_many else int(replicas * arguments.tensor_parallel_size * arguments.pipeline_parallel_size)
