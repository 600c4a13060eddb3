"""How `pull`, `fetch` and `tensors` join a prefetch: by content, whichever release it was for."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import chain
from typing import cast

from ..checksums import BLOCK_BYTES, as_runs, bytes_in, crc32
from ..download.spans import Item
from ..errors import WarmstartError
from ..plans import PlanFile, PlanService
from ..report import PullReporter
from .choice import is_small, is_weights
from .client import RemotePrefetcher, ask_prefetch
from .reader import READ_AHEAD_BYTES, read_at


def prefetched(cache: str | None = None) -> set[str]:
    """The digests that a prefetch has or is getting, unless it puts them into this cache."""
    with suppress(OSError):
        return set(cast(list[str], ask_prefetch("prefetched", cache)))
    return set()


def take_prefetched(
    items: Sequence[Item], service: PlanService, release: str, cache: str | None, check: Callable[[], None]
) -> None:
    """Writes the blocks that a prefetch gets, and takes them out of the items' runs. What it fails at stays in them."""
    digests = prefetched(cache) if items else set()
    if not (joined := [item for item in items if item.runs and item.file["digest"] in digests]):
        return
    wants = [(item.file, [_bytes_of(item, run) for run in item.runs]) for item in joined]
    prefetch, scratch = RemotePrefetcher(), memoryview(bytearray(BLOCK_BYTES))

    def read(claim: int, item: Item, block: int) -> memoryview | None:
        (start, end), digest = _bytes_of(item, range(block, block + 1)), item.file["digest"]
        with suppress(OSError, WarmstartError), prefetch.reading(claim, digest, start, end) as (descriptor, offset):
            read_at(descriptor, offset, content := scratch[: end - start])
            return content if crc32(content, 0) == item.block_sums[block] else None
        return None

    with ExitStack() as claims:
        try:
            claim = claims.enter_context(prefetch.claiming(service.origin(release), wants, READ_AHEAD_BYTES, 1))
        except (OSError, WarmstartError):
            return
        for item in joined:
            blocks = deque(chain(*item.runs))
            with closing(item.sink):
                while blocks and (content := read(claim, item, blocks[0])):
                    item.sink.keep(blocks.popleft(), content)
                    check()
            item.runs = as_runs(blocks)
            if blocks:
                return


def drop_prefetched(files: Sequence[PlanFile], cache: str | None) -> None:
    """For files that are whole on the disk. What the disk had of them before would wait in memory for nobody."""
    digests = prefetched(cache)
    if done := [file["digest"] for file in files if file["digest"] in digests and not is_small(file)]:
        with suppress(OSError):
            ask_prefetch("drop", done)


def pass_over_rest(release: str, loaded: Sequence[PlanFile]) -> None:
    """A load has ended. What it has skipped of these files, and of the weights beside them, is soon given back."""
    if paths := {file["digest"]: file["path"] for file in loaded if is_weights(file)}:
        with suppress(OSError):
            ask_prefetch("pass_over", release, paths)


def _bytes_of(item: Item, blocks: range) -> tuple[int, int]:
    start = blocks.start * BLOCK_BYTES
    return start, start + bytes_in(item.file["size"], blocks)


@contextmanager
def reporting_with_prefetch(reporter: PullReporter) -> Iterator[None]:
    """Inside the reporter's own `with`. A prefetch of the release sends the one report, with what this call fetched."""

    def hand_over(has_failed: bool) -> None:
        with suppress(OSError):
            figures = (reporter.sources, reporter.bytes_on_wire, has_failed)
            if reporter.release and ask_prefetch("report", reporter.release, *figures):
                reporter.begin(None)

    try:
        yield
    except Exception:
        hand_over(has_failed=True)
        raise
    hand_over(has_failed=False)
