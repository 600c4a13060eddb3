"""Blobs by digest. docs/reference/formats.md describes the folder."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from itertools import chain

from ..api import given
from ..checksums import digest_at
from ..download.deltas import bases_of
from ..download.fetch import Fetcher, PartialFile
from ..download.reuse import ChunkSource
from ..download.sinks import wrong_blocks
from ..errors import Note, WarmstartError, message_of, quoted
from ..local.files import clone, create, has_content, is_plain, read_json, remove, room_for, stats_at, try_rename
from ..local.lock import Locks
from ..plans import Plan, PlanFile, needs_bytes
from .index import CacheIndex, make_folder, shared_mode

_FORMAT = 1


def is_shared(root: str) -> bool:
    """Whether another user could change what is in it."""
    top = os.stat(root)
    return shared_mode(top) is not None or top.st_uid != os.geteuid()


def has_blobs(root: str) -> bool:
    with suppress(OSError), os.scandir(f"{root}/blobs") as blobs:
        return any(blobs)
    return False


class DiskCache:
    def __init__(self, root: str, cap: int | None, note: Note) -> None:
        self.root = os.path.abspath(root)
        # Said once, however many locks are waited for.
        self._note_wait = cache(lambda: note(f"Waiting for another pull into the cache {self.root}."))
        # The inode of each blob that this pull has checked or made.
        self._checked: dict[str, int] = {}
        try:
            if (found := read_json(f"{self.root}/format")) not in (None, _FORMAT):
                message = f"The cache {self.root} was made by a newer Warmstart."
                raise WarmstartError("conflict", message, "Upgrade this client, or use another folder.")
            self.index = CacheIndex(self.root, cap, lambda digest: remove(self.blob(digest)))
            make_folder(f"{self.root}/blobs", os.stat(self.root))
            self._is_shared = is_shared(self.root)
            # In a sticky folder, that fails if another user has just written it.
            with suppress(PermissionError):
                if found is None:
                    self.index.write("format", f"{_FORMAT}\n")
        except OSError as error:
            raise self._cannot_write(error) from None

    def _cannot_write(self, error: OSError) -> WarmstartError:
        return WarmstartError(
            "invalid",
            f"Cannot write to the cache {self.root}: {message_of(error)}",
            "To share it between users, give it mode 777, or 2770 and a group that they are all in. "
            "Then its owner's next pull opens up what is in it.",
        )

    def blob(self, digest: str) -> str:
        return f"{self.root}/blobs/{digest}"

    @contextmanager
    def using(self, plan: Plan, is_linked: bool) -> Iterator[None]:
        """Keeps a plan's blobs from being evicted meanwhile, and then evicts down to the cap."""
        digests = {file["digest"] for file in plan["files"] if needs_bytes(file)}
        try:
            with self.index.leased(digests):
                for digest in digests:
                    self.index.touch(digest)
                yield
            # What the folder links to is spared once more, so that a pull larger than the cap leaves no broken links.
            with self.index.leased(digests) if is_linked else nullcontext():
                self.index.trim()
        except PermissionError as error:
            if str(error.filename).startswith(f"{self.root}/"):
                raise self._cannot_write(error) from None
            raise

    def take(self, file: PlanFile, location: str, is_linked: bool) -> None:
        """Links or copies a blob. One that another user owns could change, so it is copied and then checked."""
        digest, size, blob = file["digest"], file["size"], self.blob(file["digest"])

        def is_checked(stats: os.stat_result) -> bool:
            return self.index.is_own(stats) and (not self._is_shared or stats.st_ino == self._checked.get(digest))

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
        if not is_same and not has_content(location, size, digest, follow=True):
            remove(location)
            message = f"{quoted(file['path'])} was changed in the cache {self.root} while it was being read."
            hint = "Pull again. If it goes on, use a cache that other users cannot write to."
            raise WarmstartError("transfer_failed", message, hint)

    def fill(self, files: Sequence[PlanFile], fetcher: Fetcher) -> None:
        """Afterwards each of these leased files is a blob, whole and checked."""

        # Trimming reads every entry, so it is done once and not for each page.
        @cache
        def make_room() -> None:
            # Bases go last, but they do go if the cap leaves no room for both versions. Those that stay are leased.
            for digest in bases_of(files):
                self.index.touch(digest)
            self.index.trim(sum(file["size"] for file in files if not stats_at(self.blob(file["digest"]))))

        def fill_page(page: list[PlanFile], locks: Locks) -> None:
            if missing := [file for file in page if not self._has_right_blob(file, fetcher.checks_digests)]:
                make_room()
                self._download(missing, fetcher, locks)

        in_order = sorted(files, key=lambda file: file["digest"])
        self.index.in_locked_pages(in_order, lambda file: file["digest"], fill_page, self._note_wait)

    def _download(self, files: Sequence[PlanFile], fetcher: Fetcher, locks: Locks) -> None:
        def check() -> None:
            fetcher.check()
            locks.check()

        of_others = [source for file in files for source in self._claim_partial(file, locks)]
        partials = [PartialFile(self.index.partial(file["digest"]), file) for file in files]
        sources = chain(fetcher.chunk_sources, of_others, self._chunk_sources())
        wanted = bases_of(files)
        bases = {**fetcher.bases, **{digest: self.blob(digest) for digest in wanted if stats_at(self.blob(digest))}}
        into_cache = fetcher._replace(check=check, chunk_sources=sources, bases=bases, cache=self.root)
        room = room_for([(self.root, sum(each.bytes_lacking for each in partials))])
        with room, self.index.leased(wanted) if wanted else nullcontext():
            into_cache.fetch(partials, needs_proof=self._is_shared)
        locks.confirm()
        for each in partials:
            self._write_entry(each.file)
            os.chmod(each.location, 0o444)
            self._checked[each.file["digest"]] = os.lstat(each.location).st_ino
            os.rename(each.location, self.blob(each.file["digest"]))

    def _claim_partial(self, file: PlanFile, locks: Locks) -> list[ChunkSource]:
        """Makes the partial file this user's. Another user's is moved into the lock, as a source of chunks."""
        location = self.index.partial(file["digest"])
        stats = stats_at(location)
        if stats and is_plain(stats) and stats.st_nlink == 1 and self.index.is_own(stats):
            os.chmod(location, 0o644)
            return []
        aside = f"{locks.held[self.index.lock_of(file['digest'])].folder}/partial"
        try_rename(location, aside)
        create(location, "", is_shared=self.index.mode is not None)
        return [(aside, file["chunks"])] if "chunks" in file and os.path.isfile(aside) else []

    def _has_right_blob(self, file: PlanFile, checks_digest: bool) -> bool:
        """Removes one that is wrong."""
        digest, size, blob = file["digest"], file["size"], self.blob(file["digest"])
        stats, is_right = stats_at(blob), False
        if stats and is_plain(stats, size):
            self._checked[digest] = stats.st_ino
            # CRC32s catch accidents, and another user could make them fit.
            needs_proof = checks_digest or not self.index.is_own(stats)
            is_right = digest_at(blob, size) == digest if needs_proof else not wrong_blocks(blob, file)
        if not is_right:
            remove(blob)
            remove(f"{self.root}/records/{digest}")
            return False
        if not self.index.touch(digest):
            self._write_entry(file)
        return True

    def _write_entry(self, file: PlanFile) -> None:
        self.index.write(
            f"records/{file['digest']}", given(size=file["size"], path=file["path"], chunks=file.get("chunks"))
        )

    def _chunk_sources(self) -> Iterator[ChunkSource]:
        for digest in self.index.listed():
            if (entry := self.index.entry(digest)) and isinstance(chunks := entry.get("chunks"), str):
                yield self.blob(digest), chunks
