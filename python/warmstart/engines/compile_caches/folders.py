"""Where the libraries keep what they compile, and which files there are worth carrying.

The folders are found by the libraries' own rules, and never moved, so the order of imports does not matter.
"""

import getpass
import os
import re
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from ...paths import STATE_FOLDER

# The rest of vLLM's folder has downloads, and facts about one host.
_OF_VLLM = ("torch_compile_cache", "torch_aot_compile", "deep_gemm", "modelinfos")
# Locks, files that are about to be renamed, and what Python makes again in no time.
_TRANSIENT = re.compile(rf"locks|__pycache__|.*\.(lock|tmp)|tmp\.pid_.*|{re.escape(STATE_FOLDER)}.*")


class Listed(NamedTuple):
    # In the archive. It starts with the name of its cache folder.
    path: str
    location: str
    inode: int
    size: int
    modified_ns: int


def _user() -> str:
    try:
        return re.sub(r'[\\/:*?"<>|]', "_", getpass.getuser())
    except (KeyError, OSError):
        # A container may run as a user that has no name.
        return f"uid_{os.getuid()}"


def cache_folders() -> dict[str, str]:
    """By the names that they have in an archive."""
    variable, home = os.environ.get, os.path.expanduser("~")
    usual = os.path.join(tempfile.gettempdir(), f"torchinductor_{_user()}")
    vllm = os.path.expanduser(variable("VLLM_CACHE_ROOT") or f"{variable('XDG_CACHE_HOME') or f'{home}/.cache'}/vllm")
    folders = {
        "inductor": variable("TORCHINDUCTOR_CACHE_DIR") or usual,
        # Inductor keeps these here whatever its variable says, and builds them even when it has all its kernels.
        "inductor-headers": os.path.join(usual, "precompiled_headers"),
        "triton": variable("TRITON_CACHE_DIR") or os.path.join(variable("TRITON_HOME") or home, ".triton", "cache"),
        **{f"vllm-{name}": os.path.join(vllm, name) for name in _OF_VLLM},
    }
    return {name: os.path.abspath(location) for name, location in folders.items()}


def list_files(folders: Mapping[str, str]) -> Iterator[Listed]:
    """Links are not followed. Where one cache folder is inside another, a file belongs to the inner one."""
    for name, top in folders.items():
        for parent, children, files in os.walk(top):
            children[:] = [
                child
                for child in children
                if not _TRANSIENT.fullmatch(child) and os.path.join(parent, child) not in folders.values()
            ]
            for location in (os.path.join(parent, file) for file in files if not _TRANSIENT.fullmatch(file)):
                with suppress(FileNotFoundError):
                    stats = os.lstat(location)
                    if stat.S_ISREG(stats.st_mode):
                        path = name + location.removeprefix(top)
                        yield Listed(path, location, stats.st_ino, stats.st_size, stats.st_mtime_ns)
