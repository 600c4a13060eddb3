import functools
import hmac
import json
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain
from typing import cast

from ..checksums import digest_at, sha256_hex
from ..errors import Note, WarmstartError, message_of, quoted
from ..plans import check_files, is_stored
from ..quantities import in_pages
from ..wire import Plan, PlanFile
from .blocks import wrong_blocks
from .files import clone, create, is_plain, read_json, remove, room_for, stats_at, try_rename
from .filler import Filler, bytes_lacking, wanted_at
from .lock import LockLost, Locks
from .sharing import make_folder, shared_mode
from .shelf import LOCKS_AT_ONCE, Record, Shelf

_FORMAT = 1


def release_id(target: str, include: Sequence[str], exclude: Sequence[str], layout: str | None) -> str:
    return sha256_hex(json.dumps([target, include, exclude, layout or ""], separators=(",", ":"), ensure_ascii=False))


def _seal(key: str | None, text: str) -> str:
    return hmac.new((key or "").encode(), text.encode(), "sha256").hexdigest()


def _is_shared(root: str) -> bool:
    """Whether another user could change what is in it."""
    top = os.stat(root)
    return shared_mode(top) is not None or top.st_uid != os.geteuid()


def _read_plan(root: str, name: str, key: str | None) -> object:
    """Two accounts can have endpoints of one name, so each key has its own plan. Version 0.1.0 kept one for all."""
    with suppress(OSError, ValueError), open(f"{root}/releases/{_seal(key, name)}.plan", encoding="utf-8") as file:
        seal, _, text = file.read().partition("\n")
        if seal == _seal(key, name + text):
            return json.loads(text)
    stats = stats_at(old := f"{root}/releases/{name}.json")
    return read_json(old) if stats and (stats.st_uid == os.geteuid() or not _is_shared(root)) else None


def saved_plan(root: str, name: str, key: str | None) -> Plan | None:
    """The plan that a pull through this cache last followed, without its sources."""
    plan = cast(Plan, _read_plan(root, name, key))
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
        # The inode of each blob that this pull has checked or made.
        self._checked: dict[str, int] = {}
        try:
            if (found := read_json(f"{self._root}/format")) not in (None, _FORMAT):
                message = f"The cache {self._root} was made by a newer Warmstart."
                raise WarmstartError("conflict", message, "Upgrade this client, or use another folder.")
            self._shelf = Shelf(self._root, cap, lambda digest: remove(self.blob(digest)))
            make_folder(f"{self._root}/blobs", os.stat(self._root))
            self._is_shared = _is_shared(self._root)
            # In a sticky folder, that fails if another user has just written it.
            with suppress(PermissionError):
                if found is None:
                    self._shelf.write_text("format", f"{_FORMAT}\n")
        except OSError as error:
            raise self._cannot_write(error) from None

    def _cannot_write(self, error: OSError) -> WarmstartError:
        return WarmstartError(
            "invalid",
            f"Cannot write to the cache {self._root}: {message_of(error)}",
            "To share it between users, give it mode 777, or 2770 and a group that they are all in. "
            "Then its owner's next pull opens up what is in it.",
        )

    def blob(self, digest: str) -> str:
        return f"{self._root}/blobs/{digest}"

    @contextmanager
    def using(self, plan: Plan, is_linked: bool) -> Iterator[None]:
        """Keeps a plan's blobs from being evicted meanwhile, and then evicts down to the cap."""
        digests = {file["digest"] for file in plan["files"] if is_stored(file)}
        try:
            with self._shelf.leased(digests):
                for digest in digests:
                    self._shelf.touch(digest)
                yield
            # What the folder links to is spared once more, so that a pull larger than the cap leaves no broken links.
            with self._shelf.leased(digests) if is_linked else nullcontext():
                self._shelf.evict()
        except PermissionError as error:
            if str(error.filename).startswith(f"{self._root}/"):
                raise self._cannot_write(error) from None
            raise

    def save_plan(self, name: str, key: str | None, plan: Plan) -> None:
        """It is sealed, since its checksums are all that stands between a worker and what others put in the cache."""
        bare = {field: value for field, value in plan.items() if field != "warnings"}
        text = json.dumps({**bare, "files": [{**file, "sources": []} for file in plan["files"]]})
        self._shelf.write_text(f"releases/{_seal(key, name)}.plan", f"{_seal(key, name + text)}\n{text}")
        remove(f"{self._root}/releases/{name}.json")

    def take(self, file: PlanFile, location: str, is_linked: bool) -> None:
        """Another user can change a blob of theirs at any time. So that is not linked to, and its copy is checked."""
        digest, size, blob = file["digest"], file["size"], self.blob(file["digest"])

        def is_checked(stats: os.stat_result) -> bool:
            return self._shelf.is_own(stats) and (not self._is_shared or stats.st_ino == self._checked.get(digest))

        before = os.lstat(blob)
        if is_linked and is_checked(before):
            try:
                os.link(blob, location)
            except OSError:
                os.symlink(blob, location)
            is_same = is_checked(os.stat(location))
        else:
            clone(blob, location)
            # A swap that is undone again moves the change time.
            is_same = (
                is_checked(before) and is_checked(after := os.lstat(blob)) and after.st_ctime_ns == before.st_ctime_ns
            )
        if not is_same and (os.path.getsize(location) != size or digest_at(location, size) != digest):
            remove(location)
            message = f"{quoted(file['path'])} was changed in the cache {self._root} while it was being read."
            hint = "Pull again. If it goes on, use a cache that other users cannot write to."
            raise WarmstartError("transfer_failed", message, hint)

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
        folders = {os.path.basename(os.path.dirname(lock.folder)): lock.folder for lock in locks.held}
        left = [donor for file in missing for donor in self._open_partial(file, folders[file["digest"]])]
        wanted = [wanted_at(self._shelf.partial(file["digest"]), file) for file in missing]
        make_room()
        with room_for([(self._root, bytes_lacking(wanted))]):
            filler.fill(wanted, locks.check, chain(left, self._donors()), self._is_shared)
        locks.confirm()
        for file, location, _ in wanted:
            self._write_record(file)
            os.chmod(location, 0o444)
            self._checked[file["digest"]] = os.lstat(location).st_ino
            os.rename(location, self.blob(file["digest"]))

    def _open_partial(self, file: PlanFile, lock_folder: str) -> list[tuple[str, str]]:
        """Another user's download gives its right chunks to a new one, as a donor, and goes with the lock."""
        location, aside = self._shelf.partial(file["digest"]), f"{lock_folder}/partial"
        stats = stats_at(location)
        if stats and stat.S_ISREG(stats.st_mode) and stats.st_nlink == 1 and self._shelf.is_own(stats):
            os.chmod(location, 0o644)
            return []
        try_rename(location, aside)
        create(location, "", is_shared=self._shelf.mode is not None)
        return [(aside, file["chunks"])] if "chunks" in file and os.path.isfile(aside) else []

    def _check_blob(self, file: PlanFile, checks_digest: bool) -> bool:
        """Removes one that is wrong."""
        digest, size, blob = file["digest"], file["size"], self.blob(file["digest"])
        stats, is_right = stats_at(blob), False
        if stats and is_plain(stats, size):
            self._checked[digest] = stats.st_ino
            # CRC32s catch accidents, and another user could make them fit.
            needs_proof = checks_digest or not self._shelf.is_own(stats)
            is_right = digest_at(blob, size) == digest if needs_proof else not wrong_blocks(blob, file)
        if not is_right:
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
