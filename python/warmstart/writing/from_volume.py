"""Lists what a publish takes from a volume, as client/library/publish/from-volume.ts does."""

import os
from typing import TypedDict, cast

from ..api import Api, segment
from ..errors import WarmstartError
from ..globs import matches
from ..names import parse_place
from ..paths import as_folder, check_path, flaw_of, folders_in
from ..plans import PlanFile
from .left_out import KEY_HEADER_BYTES, KEY_SIZES, clutter_on, credential_on, globs_naming, is_private_key
from .scan import LocalFile
from .source import Source
from .stored import stored_reader


class _Entry(TypedDict):
    kind: str
    path: str
    size: int
    etag: str


class _PathInfo(TypedDict, total=False):
    file: _Entry
    isFolder: bool


class Place:
    """A folder or a file on a volume. The stamps of its files are their etags."""

    def __init__(self, api: Api, source: Source) -> None:
        """Fills `source`, going by the names."""
        self._api, self._source = api, source
        self.volume, path = parse_place(source.name)
        self._route = f"/volumes/{segment(self.volume)}"
        # A user's bucket can have a file and a folder of one name.
        prefer = "folder" if source.name.endswith("/") else "file"
        source.name = f"vol://{self.volume}/{path}"
        info = cast(_PathInfo, api.call("GET", f"{self._route}/path?path={segment(path)}&prefer={prefer}"))
        if "file" in info:
            path, entries = os.path.dirname(path), [info["file"]]
        elif info["isFolder"]:
            entries = cast(list[_Entry], api.every(f"{self._route}/files?folder={segment(path)}&recursive=true"))
        else:
            message = f"There is no file or folder {source.name}."
            raise WarmstartError("not_found", message, "`warmstart ls` shows what there is.")
        self._folder = as_folder(path)
        source.prefix = f"vol://{self.volume}/{self._folder}"
        problem = "The files could not be read from here, to look for damage and private keys"
        self.read = stored_reader(api, self._sign, problem)
        self._sort({entry["path"].removeprefix(self._folder): entry for entry in entries})

    def _sort(self, entries: dict[str, _Entry]) -> None:
        source = self._source
        files = {path: entry for path, entry in entries.items() if entry["kind"] == "file"}

        def credential_of(path: str) -> str | None:
            credential = credential_on(path, files.__contains__)
            if credential is None or not (globs := globs_naming(credential, source.include)):
                return credential
            return None if matches(path, globs) else path

        for path, entry in files.items():
            if clutter := clutter_on(path):
                source.clutter.append(clutter)
            elif not source.selects(path):
                source.deselected.append(path)
            elif credential := credential_of(path):
                source.credentials.append(credential)
            else:
                check_path(path)
                source.files.append(LocalFile(path, source.prefix + path, entry["size"], entry["etag"]))
        # A bucket may mark the place itself, or a folder with no name.
        marked = {path[:-1] for path in entries if path not in files and not flaw_of(path[:-1])}
        for path in sorted(marked.difference(folders_in([*files, *marked]))):
            if source.selects(path) and not clutter_on(path) and not credential_of(f"{path}/"):
                source.empty_folders.append(path)

    def _sign(self, paths: list[str]) -> dict[str, PlanFile]:
        reply = self._api.call("POST", f"{self._route}/reads", {"paths": [self._folder + path for path in paths]})
        return {
            file["path"].removeprefix(self._folder): file for file in cast(dict[str, list[PlanFile]], reply)["files"]
        }

    def leave_out_private_keys(self) -> None:
        """They can have any name."""
        source = self._source

        def is_asked_for(path: str) -> bool:
            return matches(path, globs_naming(credential_on(path, lambda _: False) or path, source.include))

        suspects = [file for file in source.files if file.size in KEY_SIZES and not is_asked_for(file.path)]
        starts = self.read([(file, 0, min(file.size, KEY_HEADER_BYTES)) for file in suspects])
        keys = {file.path for file, start in zip(suspects, starts, strict=True) if is_private_key(start)}
        source.files = [file for file in source.files if file.path not in keys]
        source.credentials += keys

    def held(self) -> list[dict[str, object]]:
        """The files, as a snapshot names them."""
        return [
            {"path": file.path, "from": self._folder + file.path, "size": file.size, "etag": file.stamp}
            for file in self._source.files
        ]
