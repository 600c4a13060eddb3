"""Has the ranks of one PyTorch job read one release, even if the endpoint switches between their calls."""

from __future__ import annotations

import sys


def agreed_release(target: str, rank: int, world_size: int, live: str) -> str:
    """The release that the first rank to make this call was given, or `live` outside `torch.distributed`.

    The ranks meet in their process group's store. That is no collective, so none waits for another.
    """
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return live
    if world_size == 1 or (distributed.get_rank(), distributed.get_world_size()) != (rank, world_size):
        return live
    store = distributed.group.WORLD.get_group_store()
    call = store.add(f"warmstart/{target}/calls/{rank}", 1)
    agreed: bytes = store.compare_set(f"warmstart/{target}/releases/{call}", "", live)
    return agreed.decode()
