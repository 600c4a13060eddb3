"""Adds the files to a publish that is open, and sees it through."""

import shutil
import tempfile
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple, TypedDict, cast

from ..api import Api, given, segment
from ..checksums import digest_of, sha256_hex
from ..local.process import at_exit, cleaning_up_on_signals
from ..observer import Observer
from ..paths import folders_in
from ..plans import PAGE_FILES, Plan, PlanFile
from ..quantities import in_pages
from .deliver import deliver, manifest_pages
from .from_volume import Place
from .inspection import Base, inspect
from .packs import write_pack
from .scan import LocalFile, in_base64, read, with_sums
from .source import Source
from .stored import Unreadable, stored_reader
from .unchanged import find_unchanged

_VERSION_DIGITS = 40


class _VersionFile(TypedDict):
    path: str
    kind: str
    size: int
    digest: str


class Draft(NamedTuple):
    """A publish that is open at the service, and is having its files added."""

    api: Api
    route: str
    base: Base
    force: bool
    observer: Observer
    # Whether there is an earlier version to take unchanged tensors from.
    has_bases: bool


# The last answer to the commit, and the bytes sent.
Delivered = tuple[dict[str, object], int]


def open_base(api: Api, ref: str | None) -> Base:
    """`ref` is `NAME@VERSION`. With none, the base has no files."""
    route = f"/models/{segment(ref or '')}"

    def sign(paths: list[str]) -> dict[str, PlanFile]:
        # A renewal is not counted as a pull.
        plans = (api.call("POST", f"{route}/resolve", {"paths": [path], "purpose": "renew"}) for path in paths)
        return {file["path"]: file for plan in plans for file in cast(Plan, plan)["files"]}

    listed = cast(list[_VersionFile], api.every(f"{route}/files")) if ref else []
    files = [
        LocalFile(each["path"], "", each["size"], None, digest=each["digest"], kind=each["kind"]) for each in listed
    ]
    problem = f"{ref} could not be read from here, to check the index against its shards"
    return Base(f"{ref}/" if ref else "", files, stored_reader(api, sign, problem))


def send_place(source: Source, place: Place, draft: Draft) -> Delivered:
    api, route, base, force, observer, _ = draft
    try:
        place.leave_out_private_keys()
    except Unreadable as error:
        if not force:
            raise
        observer.note(error.message)
    source.check_not_empty(has_base=bool(base.files))
    inspect(api, source, place.read, base, observer.note, force=force)
    for note in source.notes():
        observer.note(note)
    for page in in_pages(place.held(), PAGE_FILES):
        api.call("POST", f"{route}/snapshot", {"files": page})
    _add_files(draft, _empty_folders(source, base))
    return deliver(api, route, observer)


def send_folder(source: Source, draft: Draft) -> Delivered:
    api, route, base, force, observer, has_bases = draft
    inspect(api, source, lambda ranges: [read(*each) for each in ranges], base, observer.note, force=force)
    for note in source.notes():
        observer.note(note)
    with ExitStack() as stack:
        tars = []
        for path, entries in source.packs.items():
            stack.enter_context(cleaning_up_on_signals())
            folder = tempfile.mkdtemp(prefix="warmstart-")
            stack.enter_context(at_exit(partial(shutil.rmtree, folder, ignore_errors=True)))
            tars.append(write_pack(path, entries, f"{folder}/pack.tar"))
        files, folders = with_sums(source.files + tars, observer), _empty_folders(source, base)
        missing = _add_files(draft, files + folders)
        unchanged = find_unchanged(api, route, files, missing, observer) if has_bases else None
        # The commit names the version that this client expects, so that no other can be made of these files.
        commit = {"version": _version_id(base.files + files + folders)}
        return deliver(api, route, observer, files, missing, commit, unchanged=unchanged)


def _add_files(draft: Draft, files: list[LocalFile]) -> list[str]:
    """Gives the digests that the service lacks."""
    missing: list[str] = []
    for page in manifest_pages(files):
        manifest = [
            given(path=file.path, kind=file.kind, size=file.size, digest=file.digest, chunks=in_base64(file.chunk_sums))
            for file in page
        ]
        reply = draft.api.call("POST", f"{draft.route}/files", {"files": manifest})
        missing += cast(dict[str, list[str]], reply)["missing"]
    return missing


def _empty_folders(source: Source, base: Base) -> list[LocalFile]:
    """Those that the base has not filled, since one at a pack's path would replace it."""
    filled, digest = _filled_folders(base.files), digest_of(0, b"")
    paths = [path for path in source.empty_folders if path not in filled]
    return [LocalFile(path, source.prefix + path, 0, None, digest=digest, kind="folder") for path in paths]


def _filled_folders(files: list[LocalFile]) -> set[str]:
    return {*folders_in(file.path for file in files), *(file.path for file in files if file.kind == "pack")}


def _version_id(files: list[LocalFile]) -> str:
    """A later file replaces an earlier one at its path."""
    merged = sorted({file.path: file for file in files}.values())
    filled = _filled_folders(merged)
    staying = [file for file in merged if file.kind != "folder" or file.path not in filled]
    return sha256_hex("".join(f"{file.path}\0{file.kind}\0{file.digest}\n" for file in staying))[:_VERSION_DIGITS]
