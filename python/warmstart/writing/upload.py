"""The call `upload`, and the two ways in which a volume takes files."""

import os
import re
import time
from binascii import b2a_base64
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypedDict, cast

from ..api import Api, given, segment
from ..errors import WarmstartError, log_note, quoted
from ..paths import as_folder, check_path
from ..plans import PAGE_FILES
from .parts import Part, send_files
from .scan import LocalFile, check_unchanged, in_batches, scan, summed
from .small_files import send_small_files

# So that a page of very large files still fits in a request.
_PAGE_SUM_BYTES = 4 * 2**20
# Polls slow down as the wait grows, since each takes processor time from the check that it waits for.
_POLL_SHARE, _LEAST_POLL_S, _LONGEST_POLL_S = 1 / 12, 0.015, 1.0
_WARN_AFTER_S = 30.0
# How often a blob that the service found damaged is sent again.
_MAX_RESENDS = 2
# The errors after which the same call again would not resume anything.
_FINAL_CODES = ("volume_full", "precondition_failed", "bad_source", "conflict")
_BUCKET_CALLS_AT_ONCE = 4


class _Upload(TypedDict):
    digest: str
    parts: list[Part]


class _Reply(TypedDict, total=False):
    """The fields of the replies to a write's requests."""

    volumeKind: str
    isFolder: bool
    id: str
    state: str
    missing: list[str]
    unchanged: list[str]
    problem: str
    uploads: list[_Upload]
    uploadId: str
    parts: list[Part]


class Uploaded(TypedDict):
    files: int
    bytes: int
    unchanged: int
    bytesTransferred: int


def parse_place(text: str) -> tuple[str, str]:
    """Reads `vol://VOLUME/PATH`. Slashes around the path mean nothing, and all else in it is as typed."""
    match = re.fullmatch(r"\s*vol://([^/]*)(.*)", text, re.I | re.S)
    if not match or not match[1].strip():
        hint = "Write it like vol://global/some/path."
        raise WarmstartError("invalid", f"{quoted(text)} is not a place on a volume.", hint)
    if path := match[2].strip("/"):
        check_path(path)
    return match[1].strip(), path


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
        files = [summed(file) for file in list(scan(location, path))]
        if not files:
            raise WarmstartError("bad_source", f"{location} has no files.")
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
    for page in in_batches(files, lambda file: len(file.chunk_sums), PAGE_FILES, _PAGE_SUM_BYTES):
        manifest = [_entry(file, fields, chunks=b2a_base64(file.chunk_sums, newline=False).decode()) for file in page]
        opened = _post(api, f"/volumes/{segment(volume)}/writes", {"files": manifest})
        route = f"/writes/{segment(opened['id'])}"
        try:
            page_unchanged, page_sent = _deliver(api, route, page, opened["missing"])
        except WarmstartError as error:
            # A write that is refused for good is given up, so that it holds no room.
            if error.code in _FINAL_CODES:
                with suppress(WarmstartError):
                    api.call("DELETE", route, once=True)
            raise
        unchanged, sent = unchanged + page_unchanged, sent + page_sent
    return unchanged, sent


def _deliver(api: Api, route: str, files: list[LocalFile], missing: list[str]) -> tuple[int, int]:
    """Sends what is missing, and commits until the service has checked it all."""
    by_digest = {file.digest: file for file in files}

    def ask(some: list[LocalFile]) -> list[tuple[LocalFile, list[Part]]]:
        uploads = _post(api, f"{route}/uploads", {"digests": [file.digest for file in some]})["uploads"]
        return [(by_digest[upload["digest"]], upload["parts"]) for upload in uploads]

    sends: Counter[str] = Counter()
    sent, since, has_warned = 0, time.monotonic(), False
    while True:
        if to_send := [by_digest[digest] for digest in dict.fromkeys(missing)]:
            for file in to_send:
                if sends[file.digest] > _MAX_RESENDS:
                    raise WarmstartError(
                        "transfer_failed",
                        f"{file.location} failed the service's check {sends[file.digest]} times, so nothing was made.",
                        "Something between here and the store, or the store itself, changes the bytes.",
                    )
                sends[file.digest] += 1
            in_parts = send_small_files(api, route, to_send)
            sent += sum(file.size for file in to_send) - sum(file.size for file in in_parts)
            sent += send_files(api.pool, in_parts, ask)
            since = time.monotonic()
        commit = _post(api, f"{route}/commit")
        if commit["state"] != "pending":
            return len(commit["unchanged"]), sent
        if "problem" in commit:
            message = f"The service cannot get on with the files. {commit['problem']}"
            raise WarmstartError("unavailable", message, "It keeps trying. Upload again to go on from here.")
        missing, waited = commit["missing"], time.monotonic() - since
        if waited > _WARN_AFTER_S and not has_warned:
            has_warned = True
            log_note("The service has not finished with the files. With --no-jobs, it needs a `warmstart work`.")
        time.sleep(min(max(waited * _POLL_SHARE, _LEAST_POLL_S), _LONGEST_POLL_S))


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
