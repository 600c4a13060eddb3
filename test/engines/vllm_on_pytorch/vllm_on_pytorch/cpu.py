import torch
from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import CpuArchEnum

from . import kernels


class PlainCpu(CpuPlatform):
    @classmethod
    def get_cpu_architecture(cls):
        # On x86, vLLM insists on a Triton for CPUs. Elsewhere it has a model runner that needs none.
        return CpuArchEnum.OTHER

    @classmethod
    def import_kernels(cls):
        for name, kernel in kernels.BY_NAME.items():
            setattr(torch.ops._C, name, kernel)

    @classmethod
    def check_and_update_config(cls, vllm_config):
        super().check_and_update_config(vllm_config)
        # Norms, activations and rotary embeddings then use vLLM's own PyTorch code.
        vllm_config.compilation_config.custom_ops = ["none"]
