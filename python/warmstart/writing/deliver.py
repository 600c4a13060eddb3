"""The two ways in which a volume takes files. Each gives the count of unchanged files and the bytes sent."""

import time
from binascii import b2a_base64
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypedDict, cast

from ..api import Api, given, segment
from ..errors import WarmstartError, log_note
from ..wire import PAGE_FILES
from .parts import Part, send_files
from .scan import LocalFile, check_unchanged

# So that a page of very large files still fits in a request.
_PAGE_SUM_BYTES = 4 * 2**20
# Each look takes processor time from the check that it waits for.
_POLL_SHARE, _LEAST_POLL_S, _LONGEST_POLL_S = 1 / 12, 0.015, 1.0
_WONDER_AFTER_S = 30.0
# How often a blob that the service found damaged is sent again.
_MAX_RESENDS = 2
# After these, the same call again would not resume anything.
_FINAL = ("volume_full", "precondition_failed", "bad_source", "conflict")
_BUCKET_CALLS_AT_ONCE = 4


class _Upload(TypedDict):
    digest: str
    parts: list[Part]


class _Reply(TypedDict, total=False):
    """The fields of the replies to a write's requests."""

    id: str
    state: str
    missing: list[str]
    unchanged: list[str]
    problem: str
    uploads: list[_Upload]
    uploadId: str
    parts: list[Part]


def _post(api: Api, path: str, body: Mapping[str, object] | None = None) -> _Reply:
    return cast(_Reply, api.call("POST", path, body))


def _pages(files: list[LocalFile]) -> Iterator[list[LocalFile]]:
    page: list[LocalFile] = []
    weight = 0
    for file in files:
        if page and (len(page) == PAGE_FILES or weight + len(file.chunk_sums) > _PAGE_SUM_BYTES):
            yield page
            page, weight = [], 0
        page.append(file)
        weight += len(file.chunk_sums)
    yield page


def _entry(file: LocalFile, terms: Mapping[str, object], **more: object) -> dict[str, object]:
    return given(path=file.path, size=file.size, digest=file.digest, **terms, **more)


def write_to_volume(api: Api, volume: str, files: list[LocalFile], terms: Mapping[str, object]) -> tuple[int, int]:
    unchanged = sent = 0
    for page in _pages(files):
        manifest = [_entry(file, terms, chunks=b2a_base64(file.chunk_sums, newline=False).decode()) for file in page]
        opened = _post(api, f"/volumes/{segment(volume)}/writes", {"files": manifest})
        route = f"/writes/{segment(opened['id'])}"
        try:
            page_unchanged, page_sent = _deliver(api, route, page, opened["missing"])
        except WarmstartError as error:
            # A write that is refused for good is given up, so that it holds no room.
            if error.code in _FINAL:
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
    sent, since, has_wondered = 0, time.monotonic(), False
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
            sent += send_files(api.pool, to_send, ask)
            since = time.monotonic()
        commit = _post(api, f"{route}/commit")
        if commit["state"] != "pending":
            return len(commit["unchanged"]), sent
        if "problem" in commit:
            message = f"The service cannot get on with the files. {commit['problem']}"
            raise WarmstartError("unavailable", message, "It keeps trying. Upload again to go on from here.")
        missing, waited = commit["missing"], time.monotonic() - since
        if waited > _WONDER_AFTER_S and not has_wondered:
            has_wondered = True
            log_note("The service has not finished with the files. With --no-jobs, it needs a `warmstart work`.")
        time.sleep(min(max(waited * _POLL_SHARE, _LEAST_POLL_S), _LONGEST_POLL_S))


def write_to_bucket(api: Api, volume: str, files: list[LocalFile], terms: Mapping[str, object]) -> tuple[int, int]:
    replies: dict[str, _Reply] = {}

    def ask_about(file: LocalFile) -> _Reply:
        # Nobody checks a bucket's bytes afterwards, so this is the last chance to notice.
        check_unchanged([file])
        upload_id = replies[file.path].get("uploadId") if file.path in replies else None
        replies[file.path] = _post(api, f"/volumes/{segment(volume)}/uploads", _entry(file, terms, uploadId=upload_id))
        return replies[file.path]

    def ask(some: list[LocalFile]) -> list[tuple[LocalFile, list[Part]]]:
        with ThreadPoolExecutor(_BUCKET_CALLS_AT_ONCE) as callers:
            answers = zip(some, callers.map(ask_about, some), strict=True)
            return [(file, reply["parts"]) for file, reply in answers if reply["state"] == "sending"]

    sent = send_files(api.pool, files, ask)
    return sum(reply["state"] == "unchanged" for reply in replies.values()), sent
