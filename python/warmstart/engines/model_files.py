"""One model of the process's release, as engines take it: its small files in a folder, and its tensors."""

from __future__ import annotations

import atexit
import json
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from posixpath import dirname

from ..api import Api
from ..errors import WarmstartError, quoted
from ..local.files import new_token, writing_to
from ..paths import as_folder
from ..plans import PlanFile, PlanService
from ..prefetching.choice import Folders, is_weights
from ..prefetching.client import ask
from ..prefetching.reader import PIECE_BYTES, Reader
from ..prefetching.spool import whole
from .release import bound_listing

_MOST_LISTED = 8
_saving = threading.RLock()


@cache
def _top_folder(owner: int) -> str:
    """It lasts as long as the process, since a tokenizer goes back to its files when it is saved."""
    try:
        folder = tempfile.mkdtemp(prefix="warmstart-")
    except OSError:
        # A container's own disk may be read-only.
        with writing_to("/dev/shm"):
            folder = tempfile.mkdtemp(prefix="warmstart-", dir="/dev/shm")
    # A forked child leaves it to its parent.
    atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == owner else None)
    return folder


class ModelFiles:
    """Making one binds the process to its release. `subfolder` chooses among mounts, or a pipeline's parts."""

    def __init__(
        self,
        endpoint: str | None = None,
        model: str | None = None,
        subfolder: str | None = None,
        *,
        release: str | None = None,
        region: str | None = None,
        url: str | None = None,
        key: str | None = None,
    ) -> None:
        service = PlanService(Api(url, key), endpoint, model, region)
        self._plan = plan = bound_listing(service.origin(release))
        self.release = plan["release"]
        self.origin = service.origin(self.release)
        self.folders = Folders(plan, self._read_json)
        # The model's folder in the release.
        self.base = self.folders.find(subfolder)
        mounts = [each for each in plan["models"] if self.base.startswith(as_folder(each["subdir"]))]
        if not mounts or not self.folders.files_in(self.base):
            raise self._no_model(subfolder)
        mount = max(mounts, key=lambda each: len(each["subdir"]))
        inside = self.base.removeprefix(as_folder(mount["subdir"]))
        # What to call it in a message.
        self.name = f"{mount['model']}/{inside}".removesuffix("/")
        self.root = f"{_top_folder(os.getpid())}/{re.sub(r'[^0-9A-Za-z]', '_', self.release)}"

    def folder(self, files: Sequence[PlanFile] | None = None) -> str:
        """A local folder that has these files, by default the small ones, until the process ends."""
        with _saving:
            wanted = self.folders.small_files(self.base) if files is None else files
            lacking = [file for file in wanted if not os.path.lexists(self.location(file))]
            os.makedirs(f"{self.root}/{self.base}", exist_ok=True)
            self.copy(lacking, self._saved_at)
        return f"{self.root}/{self.base}".removesuffix("/")

    def location(self, file: PlanFile) -> str:
        return f"{self.root}/{file['path']}"

    def weights(self, variant: str | None = None, suffix: str | None = None) -> list[PlanFile]:
        """The files of the checkpoint that transformers would load."""
        return self.folders.weights(self.base, variant, suffix)

    @contextmanager
    def reader(self, files: Sequence[PlanFile], readers: int = 1) -> Iterator[Reader]:
        """Takes a checkpoint over from the prefetch, which then drops the other forms of the same weights too.

        `readers` is how many processes make this same call. They share the download of their parent's `prefetch`.
        """
        folders = {as_folder(dirname(file["path"])) for file in files if "adapter_model" not in file["path"]}
        beside = [file for folder in folders for file in self.folders.files_in(folder) if is_weights(file)]
        others = {file["digest"] for file in beside if "adapter_model" not in file["path"]}
        digests = {file["digest"] for file in files}
        with Reader(self.origin, whole(files), readers=readers) as reader:
            ask("drop", list(others - digests))
            yield reader
        ask("drop", list(digests))

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Around the load of weights: reports the cold start, and keeps the release for an offline one."""
        try:
            yield
        except WarmstartError:
            ask("report", self.release, {}, 0, True)
            raise
        ask("report", self.release, {}, 0, False)
        self.note_loaded(has_loaded_weights=True)

    def note_loaded(self, has_loaded_weights: bool) -> None:
        ask("note_loaded", self.origin, has_loaded_weights)

    def copy(self, files: Sequence[PlanFile], place: Callable[[PlanFile], AbstractContextManager[str]]) -> None:
        """Writes each file at the location that `place` gives."""
        if not files:
            return
        with self.reader(files) if any(map(is_weights, files)) else Reader(self.origin, whole(files)) as reader:
            for file in files:
                with place(file) as location, open(location, "wb") as writer:
                    for at in range(0, file["size"], PIECE_BYTES):
                        writer.write(reader.read(file, at, min(PIECE_BYTES, file["size"] - at)))

    @contextmanager
    def _saved_at(self, file: PlanFile) -> Iterator[str]:
        os.makedirs(dirname(self.location(file)), exist_ok=True)
        yield (draft := f"{self.root}.{new_token()}")
        os.rename(draft, self.location(file))

    def _read_json(self, file: PlanFile) -> object:
        self.folder([file])
        with suppress(ValueError), open(self.location(file), "rb") as reader:
            return json.load(reader)
        return None

    def _no_model(self, subfolder: str | None) -> WarmstartError:
        where = f"in the subfolder {quoted(subfolder)}" if subfolder else "at its top"
        choices = ", ".join(quoted(each[:-1]) for each in sorted(self.folders.under(""), key=len)[:_MOST_LISTED])
        if any(file.get("kind") == "pack" for file in self._plan["files"]):
            choices += ". A pack, and what is in it, comes only with a pull"
        hint = f"Choose a model with `model`, or give `subfolder` as one of: {choices}."
        return WarmstartError("not_found", f"The release {self.release} has no files {where}.", hint)
