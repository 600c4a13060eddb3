"""PyPI has only vLLM's CUDA build. This platform plugin runs its CPU engine, with PyTorch in place of the kernels."""


def platform():
    return "vllm_on_pytorch.cpu.PlainCpu"
