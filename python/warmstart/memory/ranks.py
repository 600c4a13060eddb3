"""Has the ranks of one PyTorch job read one release, even if the endpoint switches between their calls."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Ranks that load together call within this time. An older agreement is from a load that this rank had no part in.
_AGREEMENT_S = 300


@contextmanager
def agreed_release(target: str, rank: int, world_size: int, live: str) -> Iterator[str]:
    """The release that the first rank to make this call was given, or `live` outside `torch.distributed`.

    The ranks meet in their process group's store. That is no collective, so none waits for another. Calls are paired by
    their count, so one that fails is not counted: its retry must meet the same calls of the other ranks.
    """
    distributed = sys.modules.get("torch.distributed")
    is_in_job = distributed and distributed.is_available() and distributed.is_initialized() and world_size > 1
    # A subgroup's members are unknown here. Paired with another group that loads more often, it would get old releases.
    if not (distributed and is_in_job and (distributed.get_rank(), distributed.get_world_size()) == (rank, world_size)):
        yield live
        return
    store = distributed.group.WORLD.get_group_store()
    calls = f"warmstart/{target}/calls/{rank}"
    key = f"warmstart/{target}/releases/{store.add(calls, 1)}"

    def change_readers(change: Callable[[set[str]], set[str]]) -> str:
        """The key holds a release, its time and its readers. With none left, a broken release binds no retry."""
        seen = ""
        while True:
            release, since, *readers = (seen or f"{live} 0").split(" ")
            if not readers or time.time() - float(since) > _AGREEMENT_S:
                release, since, readers = live, str(time.time()), []
            wanted = " ".join([release, since, *sorted(change(set(readers)))])
            if (seen := store.compare_set(key, seen, wanted).decode()) == wanted:
                return release

    agreed = change_readers(lambda readers: readers | {str(rank)})
    try:
        yield agreed
    except Exception:
        change_readers(lambda readers: readers - {str(rank)})
        store.add(calls, -1)
        raise
