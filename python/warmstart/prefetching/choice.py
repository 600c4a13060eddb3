"""Which of a release's files a loader reads, by the names that transformers and diffusers give them."""

import re
from collections.abc import Callable, Iterator, Sequence
from posixpath import basename, dirname

from ..paths import as_folder
from ..plans import Plan, PlanFile

PIPELINE_INDEX = "model_index.json"
# The largest tokenizers have half as much.
_SMALL_BYTES = 64 * 2**20
_WEIGHTS = re.compile(
    r"\.(safetensors|gguf|ggml|onnx|onnx_data|pt|pth|ckpt|bin|h5|keras|msgpack|npz|ot|pb|tflite|nemo|engine|plan)$",
    re.I,
)
_TOKENIZER = re.compile(r"tokenizer|vocab|merges|spiece|sentencepiece|tekken", re.I)
# Pictures, recordings, data and logs, which no loader reads.
_EXTRAS = re.compile(
    r"\.(md|pdf|html|ipynb|png|jpe?g|gif|webp|svg|mp[34]|wav|flac|csv|jsonl|parquet|arrow|zip|tar|gz|log)$|tfevents",
    re.I,
)
# In the loaders' order of preference.
_CHECKPOINTS = (
    ("model", "safetensors"),
    ("diffusion_pytorch_model", "safetensors"),
    ("pytorch_model", "bin"),
    ("diffusion_pytorch_model", "bin"),
)
_ADAPTERS = (("adapter_model", "safetensors"), ("adapter_model", "bin"))
_VARIANT = re.compile(r"model\.([^.]+?)(?:-\d+-of-\d+)?\.(?:safetensors|bin)$")


def is_weights(file: PlanFile) -> bool:
    name = basename(file["path"])
    return bool(_WEIGHTS.search(name)) and not re.match(r"(tokenizer|vocab)\b.*\.bin$", name)


def is_tokenizers(file: PlanFile) -> bool:
    return bool(_TOKENIZER.search(basename(file["path"])))


def is_small(file: PlanFile) -> bool:
    return file["size"] <= _SMALL_BYTES and not is_weights(file)


class Folders:
    """A release's files by folder. A folder is named with its slash, and the top one is empty."""

    def __init__(self, plan: Plan, read_json: Callable[[PlanFile], object]) -> None:
        self.files = {file["path"]: file for file in plan["files"] if file.get("kind") not in ("pack", "folder")}
        self.mounts = list(dict.fromkeys(as_folder(mount["subdir"]) for mount in plan["models"]))
        self._read_json = read_json
        self._objects: dict[str, dict[str, object]] = {}
        self._by_folder: dict[str, list[PlanFile]] = {}
        for path, file in self.files.items():
            self._by_folder.setdefault(as_folder(dirname(path)), []).append(file)

    def files_in(self, folder: str) -> list[PlanFile]:
        return self._by_folder.get(folder, [])

    def under(self, folder: str) -> list[str]:
        """The folders that have files, from this one down."""
        return [each for each in self._by_folder if each.startswith(folder)]

    def find(self, subfolder: str | None) -> str:
        """A caller's subfolder, which may leave out the place of an endpoint's only mount."""
        folder = as_folder((subfolder or "").removeprefix("./").strip("/"))
        return self.mounts[0] + folder if len(self.mounts) == 1 and not self.files_in(folder) else folder

    def components(self, folder: str) -> list[str]:
        """The folders of a diffusers pipeline's parts."""
        index = self._object_in(folder + PIPELINE_INDEX)
        return [f"{folder}{name}/" for name, part in index.items() if isinstance(part, list) and any(part)]

    def small_files(self, folder: str) -> list[PlanFile]:
        """Configurations, tokenizers and code, also from subfolders that are no other model."""

        def is_part(each: str) -> bool:
            is_apart = each in self.mounts or any(map(is_weights, self.files_in(each)))
            return each == folder or (not is_apart and is_part(as_folder(dirname(each[:-1]))))

        files = [file for each in self.under(folder) if is_part(each) for file in self.files_in(each)]
        wanted = [file for file in files if is_small(file) or (is_tokenizers(file) and not is_weights(file))]
        return [file for file in wanted if not _EXTRAS.search(file["path"])]

    def weights(self, folder: str, variant: str | None = None, suffix: str | None = None) -> list[PlanFile]:
        """The checkpoint that a loader takes from a folder, and its adapter. `suffix` allows only one format."""
        found = (
            next((files for files in self._checkpoints(folder, kinds, each, suffix) if files), [])
            for kinds, each in ((_CHECKPOINTS, variant), (_ADAPTERS, None))
        )
        return [file for files in found for file in files]

    def shards_with(self, file: PlanFile) -> list[PlanFile]:
        """All the shards of the checkpoint that a file is one of."""
        folder = as_folder(dirname(file["path"]))
        indexes = [each for each in self.files_in(folder) if re.search(r"\.safetensors\..*json$", each["path"])]
        named = (self._named_by(index["path"]) for index in indexes)
        return next((shards for shards in named if file in shards), [file])

    def likely_files(self, subfolder: str | None, variant: str | None) -> list[PlanFile]:
        """What a prefetch takes before it knows the loader: small files, then one form of each model's weights."""
        roots = self.mounts if subfolder is None else [self.find(subfolder)]
        folders = [each for root in roots for each in (root, *self.components(root))]
        weights = [file for folder in folders for file in self._likely_weights(folder, variant)]
        if not weights:
            below = [each for root in roots for each in self.under(root)]
            others = [file for folder in below for file in self.files_in(folder) if is_weights(file)]
            weights = (
                [file for folder in below for file in self._likely_weights(folder, variant)]
                or [file for file in others if file["path"].endswith(".safetensors")]
                or (others if len(others) == 1 else [])
            )
        # A mount of other things, such as a library of LoRAs, is left alone.
        models = {as_folder(dirname(file["path"])): None for file in weights}
        libraries = [each for each in roots if any(map(is_weights, self.files_in(each))) and not self.components(each)]
        parts = [each for each in folders if each not in libraries]
        return [file for folder in dict.fromkeys([*parts, *models]) for file in self.small_files(folder)] + weights

    def _likely_weights(self, folder: str, variant: str | None) -> list[PlanFile]:
        variants = {match[1] for file in self.files_in(folder) if (match := _VARIANT.search(file["path"]))}
        for each in (variant, None, *(variants if len(variants) == 1 else ())):
            if any(self._checkpoints(folder, _CHECKPOINTS, each, None)):
                return self.weights(folder, each)
        return self.weights(folder)

    def _checkpoints(
        self, folder: str, kinds: Sequence[tuple[str, str]], variant: str | None, only: str | None
    ) -> Iterator[list[PlanFile]]:
        infix = f".{variant}" if variant else ""
        for stem, suffix in kinds:
            if only in (None, suffix):
                if single := self.files.get(f"{folder}{stem}{infix}.{suffix}"):
                    yield [single]
                yield self._named_by(f"{folder}{stem}.{suffix}.index{infix}.json")
                yield self._named_by(f"{folder}{stem}.{suffix}{infix}.index.json")

    def _named_by(self, index: str) -> list[PlanFile]:
        shards = self._object_in(index).get("weight_map")
        names = sorted(set(map(str, shards.values()))) if isinstance(shards, dict) else []
        return [file for name in names if (file := self.files.get(as_folder(dirname(index)) + name))]

    def _object_in(self, path: str) -> dict[str, object]:
        if path in self.files and path not in self._objects:
            self._objects[path] = found if isinstance(found := self._read_json(self.files[path]), dict) else {}
        return self._objects.get(path, {})
