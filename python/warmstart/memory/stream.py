from __future__ import annotations

import sys
import threading
from collections.abc import Generator, Sequence
from contextlib import nullcontext
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Literal, TypedDict, overload

from ..api import Api, given
from ..download.engine import Download
from ..download.sources import Sources
from ..errors import WarmstartError, log_note, quoted
from ..globs import as_list
from ..plans import Resolver, bad_plan
from ..quantities import parse_size
from ..wire import Plan, PlanFile, Source
from .buffers import Buffers, Slot
from .frameworks import wrapper_for
from .ranks import agreed_release

if TYPE_CHECKING:
    import numpy
    import torch  # type: ignore[import-not-found, unused-ignore]
    from numpy.typing import NDArray
    from typing_extensions import Unpack


class _Choice(TypedDict, total=False):
    rank: int
    world_size: int
    split: Literal["tensors", "slices"]
    pattern: str | Sequence[str] | None
    names: Sequence[str] | None
    layers: range | tuple[int, int] | None
    variant: str | None
    subfolder: str | None
    release: str | None
    endpoint: str | None
    model: str | None
    region: str | None
    include: str | Sequence[str] | None
    exclude: str | Sequence[str] | None
    max_memory: int | str
    url: str | None
    key: str | None


@overload
def tensors(
    framework: Literal["numpy"] = "numpy", **choice: Unpack[_Choice]
) -> Generator[tuple[str, NDArray[numpy.generic]], None, None]: ...
@overload
def tensors(
    framework: Literal["torch"], **choice: Unpack[_Choice]
) -> Generator[tuple[str, torch.Tensor], None, None]: ...
def tensors(
    framework: str = "numpy",
    *,
    rank: int = 0,
    world_size: int = 1,
    split: Literal["tensors", "slices"] = "tensors",
    pattern: str | Sequence[str] | None = None,
    names: Sequence[str] | None = None,
    layers: range | tuple[int, int] | None = None,
    variant: str | None = None,
    subfolder: str | None = None,
    release: str | None = None,
    endpoint: str | None = None,
    model: str | None = None,
    region: str | None = None,
    include: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    max_memory: int | str = "2GiB",
    url: str | None = None,
    key: str | None = None,
) -> Generator[tuple[str, object], None, None]:
    """Yields `(name, tensor)` from a release's safetensors files as each arrives, checked, with no file in between.

    It reads the files that transformers would; `variant`, `subfolder`, `include` and `exclude` choose others. A name
    that is still in two files is refused. `pattern` (globs), `names` and `layers` (from, and up to but without)
    choose tensors. A rank gets its share of them: whole tensors, or with `split="slices"` a slice of each along
    dimension 0. The ranks of a `torch.distributed` job read one release; give any others one `release`.
    At most `max_memory`, or one larger tensor, is allocated and not yet yielded. In NumPy, BF16 is
    `ml_dtypes.bfloat16` if that is installed, and is otherwise widened exactly to float32,
    as F4 always is. In PyTorch, F4 is `float4_e2m1fn_x2`, whose last dimension is half as long.
    """
    if framework not in ("numpy", "torch"):
        raise WarmstartError("invalid", f"There is no framework {quoted(framework)}.", "Use numpy or torch.")
    if not 0 <= rank < world_size:
        raise WarmstartError("invalid", f"There is no rank {rank} in a world of {world_size}.", "Ranks count from 0.")
    if isinstance(layers, range):
        if layers.step != 1:
            raise WarmstartError("invalid", "The layers must follow one another.", "Write it like range(0, 16).")
        layers = (layers.start, layers.stop)
    budget = parse_size(max_memory)
    choice = given(
        variant=variant,
        subfolder=subfolder,
        patterns=as_list(pattern) or None,
        names=None if names is None else as_list(names),
        layers=layers,
        rank=rank,
        worldSize=world_size,
        split=split,
    )
    with Api(url, key) as api:
        resolver = Resolver(api, endpoint, model, region)
        with resolver.start_report() as report:
            resolve = partial(
                resolver.resolve, include=as_list(include) or None, exclude=as_list(exclude) or None, tensors=choice
            )
            plan = resolve(release=release)
            live = plan["release"]
            with nullcontext(live) if release else agreed_release(resolver.target, rank, world_size, live) as agreed:
                if agreed != live:
                    plan = resolve(release=agreed)
                for warning in plan.get("warnings", []):
                    log_note(warning)
                report.begin(plan["release"])
                sources = Sources(resolver, plan["release"], log_note)
                yield from stream(plan, sources, framework, budget, report.sources)


def _check_tensors(file: PlanFile) -> None:
    if "tensors" not in file:
        raise bad_plan(f"{quoted(file['path'])} lists no tensors")
    end = 0
    for tensor in filter(lambda each: each["length"], file["tensors"]):
        if not end <= tensor["offset"] < tensor["offset"] + tensor["length"] <= file["size"]:
            raise bad_plan(f"the tensor {quoted(tensor['name'])} overlaps another, or is outside its file")
        end = tensor["offset"] + tensor["length"]


def stream(
    plan: Plan, sources: Sources, framework: str, budget: int, fetched: dict[str, int]
) -> Generator[tuple[str, object], None, None]:
    """`fetched` counts bytes by the kind of their source."""
    for file in plan["files"]:
        _check_tensors(file)
    arrivals: SimpleQueue[Slot | BaseException] = SimpleQueue()
    buffers = Buffers(plan["files"], budget, arrivals.put)

    def on_block(length: int, source: Source, _: object) -> None:
        fetched[source["kind"]] = fetched.get(source["kind"], 0) + length

    download = Download(buffers.items, sources, spread=1, on_block=on_block)

    def run() -> None:
        try:
            download.run()
        except BaseException as error:
            arrivals.put(error)

    buffers.admit(download.offer)
    thread = threading.Thread(target=run, name="warmstart-tensors", daemon=True)
    thread.start()
    try:
        # Only now, so that bytes arrive during the seconds that importing a framework may take.
        dtypes = {tensor["dtype"] for file in plan["files"] for tensor in file["tensors"]}
        wrappers = {dtype: wrapper_for(framework, dtype) for dtype in dtypes}
        for _ in range(buffers.count):
            slot = arrivals.get()
            if isinstance(slot, BaseException):
                raise slot
            tensor = slot.tensor
            yield tensor["name"], wrappers[tensor["dtype"]](buffers.hand_over(slot), tensor["shape"])
            buffers.admit(download.offer)
    finally:
        download.stop()
        # At the interpreter's exit other threads no longer run, so there is nothing to wait for.
        if not sys.is_finalizing():
            thread.join()
