"""One rank of an engine, started as torchrun starts it. It loads its releases in turn, and writes the outcomes."""

import gc
import json
import sys
from pathlib import Path

import vllm.v1.worker.cpu.shm  # noqa: F401 (vLLM's CPU worker imports it, to stand in for an accelerator's calls)
from vllm import EngineArgs
from vllm.config import set_current_vllm_config
from vllm.distributed import ensure_model_parallel_initialized, init_distributed_environment
from vllm.model_executor.model_loader import get_model
from warmstart import WarmstartError

output, meeting_file, rank, *releases = sys.argv[1:]
outcomes = []
for release in releases:
    config = EngineArgs(
        model="warmstart://",
        model_loader_extra_config={"release": release},
        tensor_parallel_size=2,
        distributed_executor_backend="external_launcher",
        enforce_eager=True,
        max_model_len=64,
    ).create_engine_config()
    gc.freeze()
    with set_current_vllm_config(config):
        init_distributed_environment(2, int(rank), f"file://{meeting_file}", int(rank), "gloo")
        ensure_model_parallel_initialized(2, 1)
        try:
            outcomes.append(get_model(vllm_config=config).lm_head.weight[0, :4].tolist())
        except WarmstartError as error:
            outcomes.append(error.message)
Path(output).write_text(json.dumps(outcomes))
