"""Where the ranks of an engine meet before they load: they agree on a release, and on one prefetch for each host.

Ranks that vLLM starts itself have inherited both. Those that Ray, torchrun or another host's vLLM starts have not.
"""

# mypy: disable-error-code="import-not-found"

import os
import socket
from functools import cache
from typing import NamedTuple, TypeVar

import torch
from vllm.distributed import get_world_group

from ...errors import WarmstartError
from ...local.files import boot_id
from ...prefetching.channel import ADDRESS_VARIABLE
from .choice import Choice, prefetch_weights

_Said = TypeVar("_Said")


class Agreement(NamedTuple):
    release: str
    ranks_on_host: int


def _gather(own: _Said) -> list[_Said]:
    group = get_world_group()
    said = [own] * group.world_size
    torch.distributed.all_gather_object(said, own, group=group.cpu_group)
    return said


@cache
def meet(choice: Choice) -> Agreement:
    """Once for a model, since every rank loads that first, and only some may come back for a draft model's layers."""
    release = choice.files().release
    if not torch.distributed.is_initialized() or torch.distributed.get_world_size() == 1:
        return Agreement(release, 1)
    host = (socket.gethostname(), boot_id())
    hosts, releases = zip(*_gather((host, release)), strict=True)
    # Each has then read the config of its own release, so none can go along with another's.
    if choice.release and len(set(releases)) > 1:
        message = f"The engine's ranks have started on different releases: {', '.join(sorted(set(releases)))}."
        hint = 'Start them again, or give all of them one "release" in --model-loader-extra-config.'
        raise WarmstartError("conflict", message, hint)
    first = hosts.index(host)
    if get_world_group().rank_in_group == first:
        prefetch_weights(choice, choice._replace(release=releases[0]).files())
    if address := _gather(os.environ.get(ADDRESS_VARIABLE))[first]:
        os.environ[ADDRESS_VARIABLE] = address
    return Agreement(releases[0], hosts.count(host))
