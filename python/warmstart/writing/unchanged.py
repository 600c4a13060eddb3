"""Finds the bytes of a publish that the model's last version has too, as client/library/publish/unchanged.ts does.

Tensors are paired by name, shape and dtype. Their bytes are compared by CRC32, in the blocks of the old files, whose
sums the service has. A block that differs and holds several tensors is compared again, tensor by tensor.
"""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, pairwise
from typing import NamedTuple, TypedDict, cast

from ..api import Api
from ..checksums import BLOCK_BYTES, crc32
from ..observer import Advance, Observer
from ..quantities import in_pages
from .patches import Segment, Unchanged
from .scan import LocalFile, read
from .small_files import MAX_SMALL_BYTES

_WEIGHTS = re.compile(r"\.(safetensors|gguf)\Z", re.I)
_SHARD_NUMBER = re.compile(r"-\d+-of-\d+")
_LENGTH_BYTES, _MAX_HEADER_BYTES = 8, 100_000_000
# An unrelated model costs only this many comparisons. Under that share of them, what is the same is some small norms.
_SAMPLE_RUNS, _LEAST_SAMPLE_SHARE = 32, 0.01
# Its multiples spread evenly and never fall in step with a model's layers.
_GOLDEN_RATIO = (1 + 5**0.5) / 2
# Asking about a smaller tensor, and naming it, would cost much of what sending it does.
_LEAST_PIECE_BYTES = 1024
# The service's limit on the ranges in one request.
_MAX_SUMMED_RANGES = 256
_REQUESTS_AT_ONCE = 4


class _Tensor(TypedDict):
    name: str
    dtype: str
    shape: list[int]
    offset: int
    length: int


class _BaseFile(TypedDict, total=False):
    path: str
    size: int
    digest: str
    tensors: list[_Tensor]


class _Run(NamedTuple):
    """Pieces that lie end to end, both in a file here and in one block of their base."""

    file: LocalFile
    pieces: list[Segment]


def find_unchanged(
    api: Api, route: str, files: Sequence[LocalFile], missing: Sequence[str], observer: Observer
) -> Unchanged:
    """`missing` has the digests that the service lacks."""
    lacking = set(missing)
    large = (file for file in files if file.size > MAX_SMALL_BYTES and file.digest in lacking)
    weights = {file.digest: file for file in large if _WEIGHTS.search(file.path)}
    if not weights:
        return {}
    bases = _Bases(cast(list[_BaseFile], api.every(f"{route}/bases")))
    runs = [
        _Run(file, pieces)
        for file in weights.values()
        for pieces in _in_runs(_cut_at_blocks(bases.pair(file)), within_blocks=True)
    ]

    sample, rest = _split_off_sample(runs)
    same = _same_in(api, route, sample, lambda _: None)
    if _bytes_in(same) >= _LEAST_SAMPLE_SHARE * _bytes_in(sample):
        same += _same_in(api, route, rest, observer.track("comparing", _bytes_in(rest)))

    by_digest: dict[str, list[Segment]] = defaultdict(list)
    for file, pieces in same:
        by_digest[file.digest] += pieces
    return {digest: list(map(_joined, _in_runs(sorted(pieces)))) for digest, pieces in by_digest.items()}


class _Bases:
    def __init__(self, files: list[_BaseFile]) -> None:
        self._ggufs = [file for file in files if "tensors" not in file]
        self._places = {
            (scope, _key_of(tensor)): (file["digest"], tensor["offset"])
            for file in files
            for scope in _scopes_of(file["path"])
            for tensor in file.get("tensors", [])
        }

    def pair(self, file: LocalFile) -> Iterator[Segment]:
        """Where a file's bytes would be in the bases, if they have not changed."""
        if self._ggufs and file.path.lower().endswith(".gguf"):
            # A file that has been renamed is told by its size.
            gguf = min(self._ggufs, key=lambda each: (each["path"] != file.path, abs(each["size"] - file.size)))
            # Its tensors are not indexed. They come last, so new metadata leaves them as far from the end as they were.
            length = min(file.size, gguf["size"])
            yield Segment(file.size - length, length, gguf["digest"], gguf["size"] - length)
            return
        scopes = _scopes_of(file.path)
        for tensor in _tensors_of(file):
            key = _key_of(tensor)
            if place := next(filter(None, (self._places.get((scope, key)) for scope in scopes)), None):
                yield Segment(tensor["offset"], tensor["length"], *place)


def _key_of(tensor: _Tensor) -> str:
    return f"{tensor['dtype']} {tensor['shape']} {tensor['name']}"


def _scopes_of(path: str) -> list[str]:
    """Of several tensors with one name, that of the same set of shards is the likeliest, and then the folder's."""
    return [_SHARD_NUMBER.sub("", path, count=1), f"{path.rpartition('/')[0]}/*", ""]


def _tensors_of(file: LocalFile) -> list[_Tensor]:
    """In the order of their bytes. A file that is no sound safetensors has none."""
    start = _LENGTH_BYTES + int.from_bytes(read(file, 0, _LENGTH_BYTES), "little")
    if start > min(file.size, _MAX_HEADER_BYTES):
        return []
    tensors: list[_Tensor] = []
    try:
        for name, entry in json.loads(read(file, _LENGTH_BYTES, start - _LENGTH_BYTES)).items():
            if name != "__metadata__":
                begin, end = map(int, entry["data_offsets"])
                dtype, shape = entry["dtype"], entry["shape"]
                tensors.append(_Tensor(name=name, dtype=dtype, shape=shape, offset=start + begin, length=end - begin))
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        return []
    tensors.sort(key=lambda tensor: (tensor["offset"], tensor["length"]))
    edges = [start, *(each["offset"] + length for each in tensors for length in (0, each["length"])), file.size]
    return tensors if edges == sorted(edges) else []


def _cut_at_blocks(segments: Iterable[Segment]) -> Iterator[Segment]:
    for each in segments:
        edges = range(
            each.offset - each.base_offset % BLOCK_BYTES, each.offset + each.length + BLOCK_BYTES, BLOCK_BYTES
        )
        yield from (each.cut(start, end) for start, end in pairwise(edges) if each.length > 0)


def _in_runs(pieces: Iterable[Segment], *, within_blocks: bool = False) -> list[list[Segment]]:
    """Groups the pieces of one file that lie end to end in their base too."""
    runs: list[list[Segment]] = []
    follower: tuple[int, str, int] | None = None
    for piece in pieces:
        starts_block = within_blocks and piece.base_offset % BLOCK_BYTES == 0
        if starts_block or follower != (piece.offset, piece.base, piece.base_offset):
            runs.append([])
        runs[-1].append(piece)
        follower = (piece.offset + piece.length, piece.base, piece.base_offset + piece.length)
    return runs


def _joined(pieces: list[Segment]) -> Segment:
    return pieces[0]._replace(length=sum(piece.length for piece in pieces))


def _bytes_in(runs: Iterable[_Run]) -> int:
    return sum(piece.length for run in runs for piece in run.pieces)


def _split_off_sample(runs: list[_Run]) -> tuple[list[_Run], list[_Run]]:
    """The runs that hold a few bytes which are spread over all, and the others."""
    ends = list(accumulate(_bytes_in([run]) for run in runs))
    chosen = {bisect_right(ends, nth * _GOLDEN_RATIO % 1 * ends[-1]) for nth in range(1, _SAMPLE_RUNS + 1) if ends}
    return [runs[at] for at in sorted(chosen)], [run for at, run in enumerate(runs) if at not in chosen]


def _same_in(api: Api, route: str, runs: list[_Run], advance: Advance) -> list[_Run]:
    """The stretches of these runs that have the same CRC32 as their base."""
    verdicts = list(zip(runs, _compare(api, route, runs, advance), strict=True))
    mixed = [run for run, is_same in verdicts if not is_same and len(run.pieces) > 1]
    singles = [_Run(file, [piece]) for file, pieces in mixed for piece in pieces if piece.length >= _LEAST_PIECE_BYTES]
    verdicts += zip(singles, _compare(api, route, singles, lambda _: None), strict=True)
    return [run for run, is_same in verdicts if is_same]


def _compare(api: Api, route: str, runs: list[_Run], advance: Advance) -> list[bool]:
    def compare_page(page: list[_Run]) -> list[bool]:
        wholes = [(file, _joined(pieces)) for file, pieces in page]
        reply = api.call("POST", f"{route}/sums", {"ranges": [whole.in_base() for _, whole in wholes]})
        ours = [crc32(read(file, whole.offset, whole.length)) for file, whole in wholes]
        advance(_bytes_in(page))
        return [a == b for a, b in zip(ours, cast(dict[str, list[int | None]], reply)["crc32"], strict=True)]

    with ThreadPoolExecutor(_REQUESTS_AT_ONCE, "warmstart-compare") as comparers:
        return [each for page in comparers.map(compare_page, in_pages(runs, _MAX_SUMMED_RANGES)) for each in page]
