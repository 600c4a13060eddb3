"""The folder that vLLM takes for the model: its config and tokenizer, and the headers of its weights.

vLLM reads those headers to learn the dtype, which layers are quantised, and whether the embeddings are really tied. The
files end after them, so whatever reads weights there fails, and is never given wrong ones.
"""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ...api import Api
from ...checksums import BLOCK_BYTES, sha256_hex
from ...errors import WarmstartError
from ...local.files import new_token, remove, writing_to
from ...memory.reading import read_header
from ...plans import PlanFile, PlanService, PlanTensor
from ...prefetching.choice import is_weights
from ...prefetching.reader import Reader
from ..model_files import ModelFiles
from .choice import is_safetensors, weights_of

# As sentence-transformers names a model's last stages, such as 2_Dense/. vLLM reads their small weights by itself.
_STAGE = re.compile(r"\d+_\w+/")
_WEIGHTS = re.compile(r"\.(safetensors|bin|pt)$")
# A service that takes longer over the headers is taken to be away.
_PATIENCE_S = 5.0


def home() -> str:
    """The same at every start, because vLLM's compile cache is keyed by the model's path."""
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "warmstart", "vllm")


def make_folder(files: ModelFiles, own: str | None) -> str:
    """`own` is the user's folder, whose files stand in for the release's small ones.

    Each file is replaced in one step and at every start, so servers can share the folder, and none trusts an old one.
    """
    own = own and os.path.abspath(own)
    folder = f"{home()}/models/{sha256_hex(json.dumps([files.release, files.base, own]))[:16]}"

    @contextmanager
    def replacing(path: str) -> Iterator[str]:
        location, draft = f"{folder}/{path}", f"{folder}.{new_token()}"
        os.makedirs(os.path.dirname(location), exist_ok=True)
        try:
            yield draft
            os.replace(draft, location)
        finally:
            remove(draft)

    weights = list(filter(is_safetensors, weights_of(files)))
    with writing_to(home()):
        if own:
            for name in os.listdir(own):
                if not _WEIGHTS.search(name):
                    with replacing(name) as draft:
                        os.symlink(f"{own}/{name}", draft)
        else:
            # Apart, or the prefetch would take a stage's weights for the checkpoint, and drop the real one.
            for group in (files.folders.small_files(files.base), _stages_with_weights(files)):
                files.copy(group, lambda file: replacing(file["path"].removeprefix(files.base)))
        for path, tensors in headers_of(files, weights).items():
            # A shard in a subfolder would be written through a link, into the user's own folder.
            if "/" not in (name := path.removeprefix(files.base)):
                with replacing(name) as draft:
                    Path(draft).write_bytes(_header(tensors))
    return folder


def headers_of(files: ModelFiles, weights: Sequence[PlanFile]) -> dict[str, list[PlanTensor]]:
    """By path. The service knows them at once, while a disk cache gives a file only when all of it has arrived."""
    if not weights:
        return {}
    origin = files.origin
    with suppress(WarmstartError), Api(origin["url"], origin["key"]) as api:
        plan = PlanService(api, origin["endpoint"], origin["model"], origin["region"]).resolve(
            release=files.release,
            paths=[file["path"] for file in weights],
            tensors={},
            purpose="list",
            within=_PATIENCE_S,
            most_tries=2,
        )
        return {file["path"]: file["tensors"] for file in plan["files"]}
    with Reader(origin, [(file, [(0, min(file["size"], BLOCK_BYTES))]) for file in weights]) as reader:
        return {file["path"]: read_header(reader, file)[0] for file in weights}


def _stages_with_weights(files: ModelFiles) -> list[PlanFile]:
    stages = [each for each in files.folders.under(files.base) if _STAGE.fullmatch(each.removeprefix(files.base))]
    with_weights = [inside for inside in map(files.folders.files_in, stages) if any(map(is_weights, inside))]
    return [file for inside in with_weights for file in inside]


def _header(tensors: Sequence[PlanTensor]) -> bytes:
    start = min((each["offset"] for each in tensors), default=0)
    entries = {
        each["name"]: {
            "dtype": each["dtype"],
            "shape": each["shape"],
            "data_offsets": [each["offset"] - start, each["offset"] - start + each["length"]],
        }
        for each in tensors
    }
    text = json.dumps(entries).encode()
    return len(text).to_bytes(8, "little") + text
