"""Brings an open publish or write to its end."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypedDict, cast

from ..api import Api
from ..errors import WarmstartError
from ..observer import Observer
from ..plans import PAGE_FILES
from .parts import Part, send_files
from .patches import Unchanged, send_patch
from .scan import LocalFile, check_unchanged, in_batches
from .small_files import send_small_files

# So that a page of very large files still fits in a request.
_PAGE_SUM_BYTES = 4 * 2**20
# Polls slow down as the wait grows, since each takes processor time from the check that it waits for.
_POLL_SHARE, _LEAST_POLL_S, _LONGEST_POLL_S = 1 / 12, 0.015, 1.0
# A poll about a hundred thousand files takes the service a while, so a slow one lengthens the pause in proportion.
_PAUSE_PER_POLL = 4
_NOT_BEGUN_AFTER_S = 30.0
_NOT_BEGUN = (
    "The service has not begun on the files. If it runs with --no-jobs, or this is an import on the edge runtime,"
    " it needs a `warmstart work`."
)
# How often a blob that the service found damaged is sent again.
_MAX_RESENDS = 2
# The errors after which the same call again would not resume anything.
_FINAL_CODES = ("volume_full", "precondition_failed", "bad_source", "conflict")


class _Upload(TypedDict):
    digest: str
    parts: list[Part]


class _Commit(TypedDict, total=False):
    state: str
    bytesUnchecked: int
    missing: list[str]
    problem: str


def manifest_pages(files: Sequence[LocalFile]) -> Iterator[list[LocalFile]]:
    return in_batches(files, lambda file: len(file.chunk_sums), PAGE_FILES, _PAGE_SUM_BYTES)


@contextmanager
def abandoned_if_refused(api: Api, route: str) -> Iterator[None]:
    """A publish or a write that is refused for good is given up, so that it holds no room."""
    try:
        yield
    except WarmstartError as error:
        if error.code in _FINAL_CODES:
            with suppress(WarmstartError):
                api.call("DELETE", route, once=True)
        raise


def deliver(
    api: Api,
    route: str,
    observer: Observer,
    files: Sequence[LocalFile] = (),
    missing: Sequence[str] = (),
    body: Mapping[str, object] | None = None,
    task: str = "checking",
    unchanged: Unchanged | None = None,
) -> tuple[dict[str, object], int]:
    """Sends the `missing` digests, and commits until all is checked. Gives the answer and the bytes sent."""
    by_digest = {file.digest: file for file in files}
    sends: Counter[str] = Counter()
    sent, to_check, since, has_noted = 0, 0, time.monotonic(), False
    while True:
        if to_send := [by_digest[digest] for digest in dict.fromkeys(missing) if digest in by_digest]:
            for file in to_send:
                _count_send(sends, file)
            try:
                sent += _send(api, route, to_send, unchanged or {}, observer)
            finally:
                check_unchanged(files)
            to_check, since = sum(file.size for file in to_send), time.monotonic()

        asked_at = time.monotonic()
        commit = cast(_Commit, api.call("POST", f"{route}/commit", body))
        unchecked = commit.get("bytesUnchecked", 0)
        to_check = max(to_check, unchecked)
        observer.progress(task, to_check - unchecked, to_check)
        if commit["state"] != "pending":
            return dict(commit), sent
        if "problem" in commit:
            message = f"The service cannot get on with the files. {commit['problem']}"
            raise WarmstartError("unavailable", message, "It keeps trying. Run the command again to go on from here.")

        missing, waited = commit["missing"], time.monotonic() - since
        if unchecked == to_check and waited > _NOT_BEGUN_AFTER_S and not has_noted:
            has_noted = True
            observer.note(_NOT_BEGUN)
        poll = 0.0 if 0 < len(files) <= PAGE_FILES else time.monotonic() - asked_at
        usual = min(max(waited * _POLL_SHARE, _LEAST_POLL_S), _LONGEST_POLL_S)
        time.sleep(usual + max(0.0, _PAUSE_PER_POLL * poll - _LONGEST_POLL_S))


def _send(api: Api, route: str, files: list[LocalFile], unchanged: Unchanged, observer: Observer) -> int:
    by_digest = {file.digest: file for file in files}

    def ask(some: list[LocalFile]) -> list[tuple[LocalFile, list[Part]]]:
        reply = api.call("POST", f"{route}/uploads", {"digests": [file.digest for file in some]})
        return [(by_digest[each["digest"]], each["parts"]) for each in cast(dict[str, list[_Upload]], reply)["uploads"]]

    total = sum(file.size for file in files)
    advance = observer.track("uploading", total)
    in_parts = send_small_files(api, route, files, advance)
    patch = partial(send_patch, api, route, unchanged)
    sent = total - sum(file.size for file in in_parts) + send_files(api.pool, in_parts, ask, advance, patch)
    # The store had the rest already.
    advance(total)
    return sent


def _count_send(sends: Counter[str], file: LocalFile) -> None:
    if sends[file.digest] > _MAX_RESENDS:
        raise WarmstartError(
            "transfer_failed",
            f"{file.location} failed the service's check {sends[file.digest]} times, so nothing was made.",
            "Something between here and the store, or the store itself, changes the bytes.",
        )
    sends[file.digest] += 1
