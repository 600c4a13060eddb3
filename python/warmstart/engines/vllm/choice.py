"""Which model vLLM has been asked for, and which of its files are the weights."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import PurePosixPath
from posixpath import basename
from typing import NamedTuple

from ...errors import WarmstartError, quoted
from ...paths import as_folder
from ...plans import PlanFile
from ...prefetching.start import prefetch
from ..model_files import ModelFiles

LOAD_FORMAT = "warmstart"
SCHEME = "warmstart://"
_URI = re.compile(rf"{SCHEME}(?:(endpoint|model)s/(.+?))?/*")
_VERSION = re.compile(r"[0-9a-f]{40}", re.I)
# What vLLM takes from a folder whose checkpoint has none of the usual names, in its order of preference.
_ANY_CHECKPOINT = ("*.safetensors", "*.bin", "*.pt")
_NOT_THE_MODELS = re.compile(r"adapter_model|training_args|optimizer|scheduler|scaler|tokenizer|\._")


class Choice(NamedTuple):
    """Each can be set in --model-loader-extra-config."""

    endpoint: str | None = None
    model: str | None = None
    subfolder: str | None = None
    release: str | None = None

    def files(self) -> ModelFiles:
        return ModelFiles(self.endpoint, self.model, self.subfolder, release=self.release)


def choice_of(name: str, revision: str | None, options: Mapping[str, object]) -> Choice:
    """A URI or a model's name says where the weights are. Beside a local folder, they are the endpoint's."""
    given = {field: options[field] for field in Choice._fields if options.get(field) is not None}
    texts = {field: value for field, value in given.items() if isinstance(value, str)}
    if wrong := given.keys() - texts.keys():
        raise WarmstartError("invalid", f"In --model-loader-extra-config, {quoted(min(wrong))} must be a string.")
    if name.startswith(SCHEME):
        if not (uri := _URI.fullmatch(name.strip())):
            hint = f"Write {SCHEME} for the key's own endpoint, {SCHEME}endpoints/NAME or {SCHEME}models/REF."
            raise WarmstartError("invalid", f"{quoted(name)} names no endpoint or model.", hint)
        return Choice(**({uri[1]: uri[2]} if uri[1] else {}) | texts)
    if os.path.isdir(name) or "endpoint" in texts or "model" in texts:
        return Choice(**texts)
    if name.startswith(("/", ".", "~")):
        raise WarmstartError("not_found", f"There is no folder {quoted(name)}.")
    # If vLLM has read the config through the Hub's routes, it knows of which version that was.
    revision = getattr(revision, "resolved", revision)
    suffix = (
        "" if revision in (None, "main") else f"@{revision}" if _VERSION.fullmatch(revision or "") else f":{revision}"
    )
    return Choice(model=name + suffix, **texts)


def weights_of(
    files: ModelFiles, subfolder: str | None = None, patterns: Sequence[str] | None = None
) -> list[PlanFile]:
    """The checkpoint. Some of vLLM's models ask for more, from a subfolder or by patterns."""
    folder = files.base + as_folder(subfolder or "")

    def is_the_models(file: PlanFile) -> bool:
        return bool(patterns) or not _NOT_THE_MODELS.match(basename(file["path"]))

    def matching(pattern: str) -> list[PlanFile]:
        inside = (file for each in files.folders.under(folder) for file in files.folders.files_in(each))
        return [file for file in inside if PurePosixPath("/", file["path"][len(folder) :]).match(f"/{pattern}")]

    usual = [] if patterns else [files.folders.weights(folder)]
    for found in chain(usual, map(matching, patterns or _ANY_CHECKPOINT)):
        if weights := list(filter(is_the_models, found)):
            return weights
    where = f"{files.name}/{subfolder}" if subfolder else files.name
    message = f"{where} has no weights that vLLM can load, in the release {files.release}."
    raise WarmstartError("not_found", message, f"It looked for {', '.join(patterns or _ANY_CHECKPOINT)}.")


def is_safetensors(file: PlanFile) -> bool:
    return file["path"].endswith(".safetensors")


def prefetch_weights(choice: Choice, files: ModelFiles) -> None:
    """The processes that this one starts from now on share the download."""
    prefetch(endpoint=choice.endpoint, model=choice.model, release=files.release, subfolder=files.base)
