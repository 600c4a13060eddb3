"""The call `upload`, and the two ways in which a volume takes files."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict, cast

from ..api import Api, given, segment
from ..errors import bad_source
from ..names import parse_place
from ..observer import Observer
from ..paths import as_folder
from .deliver import abandoned_if_refused, deliver, manifest_pages
from .parts import Part, send_files
from .scan import LocalFile, check_unchanged, in_base64, scan, with_sums

_BUCKET_CALLS_AT_ONCE = 4


class _Reply(TypedDict, total=False):
    """The fields of the replies to a write's requests."""

    volumeKind: str
    isFolder: bool
    id: str
    state: str
    missing: list[str]
    unchanged: list[str]
    uploadId: str
    parts: list[Part]


class Uploaded(TypedDict):
    files: int
    bytes: int
    unchanged: int
    bytesTransferred: int


def upload(
    source: str | os.PathLike[str],
    destination: str,
    *,
    if_absent: bool = False,
    if_etag: str | None = None,
    content_type: str | None = None,
    url: str | None = None,
    key: str | None = None,
) -> Uploaded:
    """Writes a file, or all that is in a folder, to `vol://VOLUME/PATH`.

    A file goes into the destination if that is a folder or ends in a slash, and otherwise takes its name. With
    `if_absent` or `if_etag`, a path that is taken or has changed fails with the code `precondition_failed`.
    """
    location = os.fspath(source)
    volume, path = parse_place(destination)
    with Api(url, key) as api:
        place = cast(_Reply, api.call("GET", f"/volumes/{segment(volume)}/path?path={segment(path)}"))
        if not os.path.isdir(location) and (place["isFolder"] or destination.endswith("/") or not path):
            path = as_folder(path) + os.path.basename(location)
        files = with_sums(list(scan(location, path)), Observer())
        if not files:
            raise bad_source(f"{location} has no files.")
        write = _write_to_bucket if place["volumeKind"] == "external" else _write_to_volume
        fields = given(ifAbsent=if_absent or None, ifEtag=if_etag, contentType=content_type)
        unchanged, sent = write(api, volume, files, fields)
    size = sum(file.size for file in files)
    return {"files": len(files), "bytes": size, "unchanged": unchanged, "bytesTransferred": sent}


def _post(api: Api, path: str, body: Mapping[str, object] | None = None) -> _Reply:
    return cast(_Reply, api.call("POST", path, body))


def _entry(file: LocalFile, fields: Mapping[str, object], **more: object) -> dict[str, object]:
    return given(path=file.path, size=file.size, digest=file.digest, **fields, **more)


def _write_to_volume(api: Api, volume: str, files: list[LocalFile], fields: Mapping[str, object]) -> tuple[int, int]:
    """Gives the count of unchanged files and the bytes sent, as `_write_to_bucket` does."""
    unchanged = sent = 0
    for page in manifest_pages(files):
        manifest = [_entry(file, fields, chunks=in_base64(file.chunk_sums)) for file in page]
        opened = _post(api, f"/volumes/{segment(volume)}/writes", {"files": manifest})
        route = f"/writes/{segment(opened['id'])}"
        with abandoned_if_refused(api, route):
            written, page_sent = deliver(api, route, Observer(), page, opened["missing"])
        unchanged, sent = unchanged + len(cast(_Reply, written)["unchanged"]), sent + page_sent
    return unchanged, sent


def _write_to_bucket(api: Api, volume: str, files: list[LocalFile], fields: Mapping[str, object]) -> tuple[int, int]:
    replies: dict[str, _Reply] = {}

    def ask_about(file: LocalFile) -> _Reply:
        # Nobody checks a bucket's bytes afterwards, so this is the last chance to notice.
        check_unchanged([file])
        upload_id = replies[file.path].get("uploadId") if file.path in replies else None
        replies[file.path] = _post(api, f"/volumes/{segment(volume)}/uploads", _entry(file, fields, uploadId=upload_id))
        return replies[file.path]

    def ask(some: list[LocalFile]) -> list[tuple[LocalFile, list[Part]]]:
        with ThreadPoolExecutor(_BUCKET_CALLS_AT_ONCE) as callers:
            answers = zip(some, callers.map(ask_about, some), strict=True)
            return [(file, reply["parts"]) for file, reply in answers if reply["state"] == "sending"]

    sent = send_files(api.pool, files, ask)
    return sum(reply["state"] == "unchanged" for reply in replies.values()), sent
