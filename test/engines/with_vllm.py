"""Runs the example worker on a real model, and then has vLLM build each case's model. Writes what came of it."""

import gc
import hashlib
import json
import os
import runpy
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

output, real_model, cases = Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
PROMPT = "The capital of France is"


def logits_of(llm):
    from vllm import SamplingParams

    (result,) = llm.generate(PROMPT, SamplingParams(temperature=0, max_tokens=2, logprobs=-1), use_tqdm=False)
    logits = [[step[token].logprob for token in sorted(step)] for step in result.outputs[0].logprobs]
    return {"count": sum(map(len, logits)), "hash": hashlib.sha256(json.dumps(logits).encode()).hexdigest()}


def weights_of(key, is_loader_alone=False, draft=None, **arguments):
    """A hash of the parameters that vLLM ends up with."""
    from vllm import EngineArgs
    from vllm.config import ModelConfig, set_current_vllm_config
    from vllm.config.load import LoadConfig
    from vllm.model_executor.model_loader import get_model

    os.environ["WARMSTART_KEY"] = key
    config = EngineArgs(enforce_eager=True, max_model_len=64, **arguments).create_engine_config()
    if is_loader_alone:
        config.load_config = LoadConfig(load_format="warmstart")
    if draft:
        config.model_config = ModelConfig(draft, enforce_eager=True, max_model_len=64)
    with set_current_vllm_config(config):
        model = get_model(vllm_config=config)
    digest = hashlib.sha256()
    for name, parameter in sorted(model.named_parameters()):
        digest.update(f"{name} {parameter.dtype}".encode() + parameter.detach().float().numpy().tobytes())
    return digest.hexdigest()


def outcome_of(case):
    from warmstart import WarmstartError

    try:
        return weights_of(**case)
    except WarmstartError as error:
        return f"{error.code}: {error}"


sys.argv[1:] = ["--test_input", json.dumps({"input": {"prompt": PROMPT, "temperature": 0, "max_tokens": 1}})]
with redirect_stdout(StringIO()) as printed:
    worker = runpy.run_path("examples/vllm_worker.py", run_name="__main__")
found = {"printed": printed.getvalue().splitlines()[-1], "byPlugin": logits_of(worker["llm"])}
local = worker["LLM"](real_model, **json.loads(os.environ["ENGINE_ARGS"]))
found["fromFolder"] = logits_of(local)
# vLLM collects garbage twice in each load, which takes seconds with all of this to look through.
gc.freeze()
output.write_text(json.dumps({**found, "cases": {name: outcome_of(case) for name, case in cases.items()}}))
