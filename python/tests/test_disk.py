import os
import struct
import zlib
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import pytest
from warmstart.checksums import BLOCK_BYTES
from warmstart.disk_cache.index import CacheIndex
from warmstart.download.fetch import PartialFile
from warmstart.download.reuse import index_chunks, reuse_chunks
from warmstart.download.sinks import missing_runs
from warmstart.local.lock import FolderLock, LockLost, holding

BLOCKS = [bytes([count + 1]) * BLOCK_BYTES for count in range(4)]
FILE = {
    "size": 4 * BLOCK_BYTES,
    "crc32": b64encode(struct.pack(">4I", *map(zlib.crc32, BLOCKS))).decode(),
    "chunks": b64encode(sha256(b"".join(BLOCKS)).digest()).decode(),
}
DAMAGED = BLOCKS[0] + bytes(BLOCK_BYTES) + BLOCKS[2] + b"cut"


def test_a_partial_file_lacks_the_blocks_that_fail_their_checks(tmp_path):
    (tmp_path / "partial").write_bytes(DAMAGED)
    assert missing_runs(str(tmp_path / "partial"), FILE) == [range(1, 2), range(3, 4)]


def test_a_download_is_never_resumed_through_a_link(tmp_path):
    (tmp_path / "theirs").write_bytes(DAMAGED)
    (tmp_path / "partial").symlink_to("theirs")
    assert missing_runs(str(tmp_path / "partial"), FILE) == [range(4)]
    assert os.listdir(tmp_path) == ["theirs"]


def test_only_right_blocks_are_reused(tmp_path):
    (tmp_path / "old").write_bytes(DAMAGED)
    new = PartialFile(str(tmp_path / "new"), FILE)
    reuse_chunks(new, index_chunks((str(tmp_path / name), FILE["chunks"]) for name in ("gone", "old")))
    assert new.runs == [range(1, 2), range(3, 4)]
    assert (tmp_path / "new").read_bytes() == DAMAGED[:-3]


def test_a_lock_has_one_holder_at_a_time(tmp_path):
    def enter(_):
        with holding([str(tmp_path / "lock")]):
            (tmp_path / "inside").mkdir()
            (tmp_path / "inside").rmdir()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(enter, range(64)))
    assert os.listdir(tmp_path) == []


def test_a_silent_holder_loses_its_lock_and_learns_of_it(tmp_path, monkeypatch):
    monkeypatch.setattr("warmstart.local.lock._STALE_S", 0.05)
    silent = FolderLock(str(tmp_path / "lock"))
    assert silent.try_acquire()
    with holding([str(tmp_path / "lock")]), pytest.raises(LockLost):
        silent.confirm()


def test_eviction_takes_the_least_recently_used_that_is_neither_leased_nor_locked(tmp_path):
    evicted, keys = [], [digit * 64 for digit in "54321"]
    index = CacheIndex(str(tmp_path), 30, evicted.append)
    for moment, key in enumerate(keys):
        index.write(f"records/{key}", {"size": 10, "path": key})
        os.utime(tmp_path / "records" / key, (moment, moment))
    index.write("leases/dead", keys)
    os.utime(tmp_path / "leases/dead", (0, 0))
    with index.leased([keys[0]]), index.locked(keys[2]):
        assert index.trim()
    assert evicted == [keys[1], keys[3]]
