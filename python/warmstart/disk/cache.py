import functools
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import cast

from ..checksums import digest_at, sha256_hex
from ..errors import Note, WarmstartError, message_of
from ..plans import check_files, is_stored
from ..quantities import in_pages
from ..wire import Plan, PlanFile
from .blocks import wrong_blocks
from .files import is_plain, read_json, remove, room_for, stats_at, write_whole
from .filler import Filler, bytes_lacking, wanted_at
from .lock import LockLost, Locks
from .shelf import LOCKS_AT_ONCE, Record, Shelf

_FORMAT = 1


def release_id(target: str, include: Sequence[str], exclude: Sequence[str], layout: str | None) -> str:
    return sha256_hex(json.dumps([target, include, exclude, layout or ""], separators=(",", ":"), ensure_ascii=False))


def saved_plan(root: str, name: str) -> Plan | None:
    """The plan that a pull through this cache last followed, without its sources."""
    plan = cast(Plan, read_json(f"{root}/releases/{name}.json"))
    try:
        check_files(plan["files"], is_signed=False)
        return {"release": plan["release"], "models": plan["models"], "files": plan["files"]}
    except (WarmstartError, KeyError, TypeError, AttributeError):
        return None


class Cache:
    """Blobs by digest, shared by all workers on a host. docs/formats.md describes it."""

    def __init__(self, root: str, cap: int | None, note: Note) -> None:
        self._root = os.path.abspath(root)
        self._note = note
        self._has_waited = False
        try:
            self._check_format()
            os.makedirs(f"{self._root}/blobs", exist_ok=True)
            self._shelf = Shelf(self._root, cap, lambda digest: remove(self.blob(digest)))
        except OSError as error:
            raise WarmstartError("invalid", f"Cannot write to the cache {root}: {message_of(error)}") from None

    def blob(self, digest: str) -> str:
        return f"{self._root}/blobs/{digest}"

    @contextmanager
    def using(self, plan: Plan, is_linked: bool) -> Iterator[None]:
        """Keeps a plan's blobs from being evicted meanwhile, and then evicts down to the cap."""
        digests = {file["digest"] for file in plan["files"] if is_stored(file)}
        with self._shelf.leased(digests):
            for digest in digests:
                self._shelf.touch(digest)
            yield
        # What the folder links to is spared once more, so that a pull larger than the cap leaves no broken links.
        with self._shelf.leased(digests) if is_linked else nullcontext():
            self._shelf.evict()

    def save_plan(self, name: str, plan: Plan) -> None:
        bare = {key: value for key, value in plan.items() if key != "warnings"}
        files = [{**file, "sources": []} for file in plan["files"]]
        self._shelf.write(f"releases/{name}.json", {**bare, "files": files})

    def provide(self, files: Sequence[PlanFile], filler: Filler) -> None:
        """Afterwards each of these leased files is a blob, whole and checked."""

        # That reads every record, so it is done once and not for each page.
        @functools.cache
        def make_room() -> None:
            self._shelf.evict(sum(file["size"] for file in files if not stats_at(self.blob(file["digest"]))))

        for page in in_pages(sorted(files, key=lambda file: file["digest"]), LOCKS_AT_ONCE):
            while True:
                locks = None
                try:
                    with self._shelf.locked([file["digest"] for file in page], self._note_wait) as locks:
                        self._provide_locked(page, filler, locks, make_room)
                    break
                except LockLost:
                    # The lock that was lost may be the folder's, and that is for the pull to deal with.
                    if locks is None or not locks.is_lost:
                        raise

    def _provide_locked(
        self, files: Sequence[PlanFile], filler: Filler, locks: Locks, make_room: Callable[[], None]
    ) -> None:
        missing = [file for file in files if not self._check_blob(file, filler.checks_digests)]
        if not missing:
            return
        wanted = [wanted_at(self._shelf.partial(file["digest"]), file) for file in missing]
        make_room()
        with room_for([(self._root, bytes_lacking(wanted))]):
            filler.fill(wanted, locks.check, self._donors())
        locks.confirm()
        for file, location, _ in wanted:
            self._write_record(file)
            os.chmod(location, 0o444)
            os.rename(location, self.blob(file["digest"]))

    def _check_blob(self, file: PlanFile, checks_digest: bool) -> bool:
        """Removes one that is wrong."""
        digest, size, blob = file["digest"], file["size"], self.blob(file["digest"])
        is_right = is_plain(stats_at(blob), size) and not wrong_blocks(blob, file)
        if not is_right or (checks_digest and digest_at(blob, size) != digest):
            remove(blob)
            remove(f"{self._root}/records/{digest}")
            return False
        if not self._shelf.touch(digest):
            self._write_record(file)
        return True

    def _write_record(self, file: PlanFile) -> None:
        record: Record = {"size": file["size"], "path": file["path"]}
        if "chunks" in file:
            record["chunks"] = file["chunks"]
        self._shelf.write(f"records/{file['digest']}", record)

    def _donors(self) -> Iterator[tuple[str, str]]:
        for digest in self._shelf.listed():
            if (record := self._shelf.record(digest)) and "chunks" in record:
                yield self.blob(digest), record["chunks"]

    def _note_wait(self) -> None:
        if not self._has_waited:
            self._note(f"Waiting for another pull into the cache {self._root}.")
        self._has_waited = True

    def _check_format(self) -> None:
        found = read_json(f"{self._root}/format")
        if found is None:
            os.makedirs(self._root, exist_ok=True)
            write_whole(f"{self._root}/format", f"{_FORMAT}\n", self._root)
        elif found != _FORMAT:
            message = f"The cache {self._root} was made by a newer Warmstart."
            raise WarmstartError("conflict", message, "Upgrade this client, or use another folder.")
