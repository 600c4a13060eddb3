"""A serverless worker on vLLM. The weights download while vLLM is imported, and its ranks share that download."""

import argparse
import json
import os

import warmstart


def handler(job):
    """Takes {"prompt": "…"}, and any of vLLM's sampling parameters."""
    options = dict(job["input"])
    (result,) = llm.generate(options.pop("prompt"), SamplingParams(**options), use_tqdm=False)
    return {"text": result.outputs[0].text}


def serve():
    try:
        import runpod
    except ImportError:
        parser = argparse.ArgumentParser(description=__doc__)
        parser.add_argument("--test_input", type=json.loads, required=True, help='a job, as {"input": {...}}')
        print(json.dumps(handler(parser.parse_args().test_input)))
    else:
        runpod.serverless.start({"handler": handler})


# The processes that vLLM starts may import this file again.
if __name__ == "__main__":
    warmstart.prefetch()

    from vllm import LLM, SamplingParams

    llm = LLM("warmstart://", **json.loads(os.environ.get("ENGINE_ARGS", "{}")))
    serve()
