"""Has the service look for damage in the files of a publish, before their upload.

The rules are in protocol/formats/, and this client has none of them. It only sends the ranges that they ask for.
"""

import os
import stat
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypedDict, cast

from ..api import Api
from ..errors import Note
from ..plans import PAGE_FILES
from .scan import LocalFile, in_base64, in_batches
from .source import Source
from .stored import ReadRanges

# Of the ranges in one request, unless a single file's are larger.
_BATCH_BYTES = 700 * 1024


class Base(NamedTuple):
    """The version that `--from` names. It is read only to see that the new files fit it."""

    prefix: str
    files: list[LocalFile]
    read: ReadRanges


class _Inspected(TypedDict, total=False):
    needs: dict[str, int]
    summary: str
    note: str


def inspect(api: Api, source: Source, read: ReadRanges, base: Base, note: Note, *, force: bool) -> None:
    """Raises if a worker could not load the model, unless `force`, and passes on the service's hints."""
    packed = [entry for entries in source.packs.values() for entry in entries if stat.S_ISREG(entry.mode)]
    summaries = {} if force else _summarise(api, source.files + packed, read, note, source=source.prefix)
    folders = set(map(os.path.dirname, summaries))
    request = {
        "source": source.prefix,
        "files": _listing(source.files),
        "packed": _listing(entry for entry in packed if os.path.dirname(entry.path) in folders),
        "base": base.prefix,
        "inherited": _listing(base.files),
        "summaries": summaries,
        "include": source.include,
        "exclude": source.exclude,
        "force": force,
    }
    while (reply := cast(dict[str, list[str]], api.call("POST", "/inspections/listing", request)))["needs"]:
        needed = set(reply["needs"])
        files = [file for file in base.files if file.path in needed]
        summaries.update(_summarise(api, files, base.read, note, source=base.prefix, inherited=True))
    for each in reply["notes"]:
        note(each)


def _listing(files: Iterable[LocalFile]) -> str:
    return "".join(f"{file.size} {file.path}\0" for file in files)


def _summarise(api: Api, files: Sequence[LocalFile], read: ReadRanges, note: Note, **request: object) -> dict[str, str]:
    summaries: dict[str, str] = {}
    # The files that the service has not finished with, each with the length that it wants at each offset.
    waiting: list[tuple[LocalFile, dict[int, int]]] = [(file, {}) for file in files]
    while waiting:
        batches = list(in_batches(waiting, lambda each: sum(each[1].values()), PAGE_FILES, _BATCH_BYTES))
        waiting = []
        for batch in batches:
            contents = map(in_base64, read([(file, *each) for file, ranges in batch for each in ranges.items()]))
            request["files"] = [
                {
                    "path": file.path,
                    "size": file.size,
                    "pieces": [{"offset": at, "content": next(contents)} for at in ranges],
                }
                for file, ranges in batch
            ]
            reply = cast(dict[str, list[_Inspected]], api.call("POST", "/inspections/files", request))
            for (file, ranges), inspected in zip(batch, reply["files"], strict=True):
                if needs := inspected.get("needs"):
                    waiting.append((file, {**ranges, needs["offset"]: needs["length"]}))
                if "summary" in inspected:
                    summaries[file.path] = inspected["summary"]
                if "note" in inspected:
                    note(inspected["note"])
    return summaries
