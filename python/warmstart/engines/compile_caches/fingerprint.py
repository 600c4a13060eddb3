"""What compiled code depends on, besides the release.

It imports no library and opens no device, since that takes seconds, and a process that has used CUDA cannot fork.
"""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from glob import glob
from importlib import metadata

from ...checksums import sha256_hex
from ...errors import WarmstartError

# Raised when the archive's layout changes, so that no client gets one that it cannot read.
_FORMAT = 1
_LIBRARIES = ("torch", "triton", "pytorch-triton", "pytorch-triton-rocm", "vllm", "transformers", "diffusers")
# It takes about a second on a host whose GPUs are idle.
_NVIDIA_SMI_S = 5.0


def fingerprint(name: str) -> str:
    facts = {
        "format": _FORMAT,
        "name": name,
        "python": [sys.implementation.name, platform.python_version()],
        "system": [sys.platform, platform.machine(), *platform.libc_ver()],
        "processor": sorted(set(_fields("/proc/cpuinfo", "flags|Features"))) or platform.processor(),
        "nvidia": _nvidia_devices(),
        "amd": _amd_devices(),
        "libraries": {library: _build_of(library) for library in _LIBRARIES},
    }
    return sha256_hex(json.dumps(facts))


def _text_of(location: str) -> str:
    try:
        with open(location, errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _fields(location: str, names: str) -> list[str]:
    return re.findall(rf"^(?:{names})\b.*", _text_of(location), re.MULTILINE)


def _nvidia_devices() -> object:
    if not (program := shutil.which("nvidia-smi")):
        models = sorted(_fields(gpu, "Model") for gpu in glob("/proc/driver/nvidia/gpus/*/information"))
        return [models, _text_of("/proc/driver/nvidia/version")]
    query = [program, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_NVIDIA_SMI_S)
    # It also fails on a host that has no GPU, which is a kind of worker like any other.
    if answer.returncode != 0 and os.path.exists("/dev/nvidiactl"):
        raise WarmstartError("unavailable", f"The GPU is unknown, since nvidia-smi ended with {answer.returncode}.")
    devices, visible = answer.stdout.splitlines(), os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None or len(set(devices)) > 1:
        return [devices, visible]
    # Among equal devices it matters only how many the process has.
    return [devices[: len(re.findall(r"[^,\s]+", visible))], None]


def _amd_devices() -> object:
    nodes = glob("/sys/class/kfd/kfd/topology/nodes/*/properties")
    return [
        sorted(_fields(node, "gfx_target_version|device_id") for node in nodes),
        _text_of("/sys/module/amdgpu/version"),
    ]


def _build_of(library: str) -> list[str]:
    try:
        found = metadata.distribution(library)
    except metadata.PackageNotFoundError:
        return []
    # One version of torch has builds for several versions of CUDA, which only this file tells apart.
    return [found.version, _text_of(str(found.locate_file(f"{library}/version.py")))]
