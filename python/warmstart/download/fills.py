"""What a download knows of the fills that it reads behind, and what it asks the service about them."""

import math
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import TypedDict, TypeVar
from uuid import uuid4

from ..checksums import BLOCK_BYTES, block_count, bytes_in
from ..plans import PlanFile, Source, is_url
from .lone import Lone, LoneSample, next_lone, tries_at_once
from .spans import KnownPiece

# What one request may ask about.
_MOST_FILLS, _MOST_RANGES = 64, 64
# For this long after fills have stopped, a new download reads from home until it is told that its own are moving.
_STOP_REMEMBERED_S = 15.0
# A fill that has stopped this often is not waited for until it brings a piece. On a narrow link the reads from home can
# be what stops it, and to give those up whenever it moves again would leave the reader with nothing.
_MOST_STOPS = 3
# The workers of a burst all turn to the home volume at once when a fill stops. Each adds a connection for so many bytes
# that it has lately got from there, which leaves the fill enough of the link to be seen to move again.
_FALLBACK_BYTES_EACH, _LATELY_S = 128 * 1024, 1.0
_ONES = re.compile(b"\x01+")

P = TypeVar("P")


class Piece(TypedDict):
    offset: int
    length: int
    url: str


class FillProgress(TypedDict):
    state: str
    pieces: list[Piece]
    bytesPerSecond: int


class FillsProgress(TypedDict):
    region: str
    isAlone: bool
    canWait: bool
    fills: list[FillProgress]


class Setbacks:
    """What a process's downloads from one service have learnt by waiting, so that the next need not wait too."""

    stopped_until = 0.0
    # The region's store has failed this reader, so until then its pieces are passed over.
    avoided_until = 0.0
    # What the last trial of the link found.
    home_rate: float | None = None


# By the service's URL.
_setbacks: defaultdict[str, Setbacks] = defaultdict(Setbacks)


@cache
def _reader(_process: int) -> str:
    return str(uuid4())


def split_by_pieces(blocks: range, pieces: Sequence[P]) -> Iterator[tuple[range, P]]:
    """Cuts a run wherever its blocks change from one piece to another, or to none."""
    start = blocks.start
    for piece, same in groupby(pieces[blocks.start : blocks.stop]):
        stop = start + len(list(same))
        yield range(start, stop), piece
        start = stop


def run_of_piece(offset: int, length: int, size: int) -> range | None:
    """The blocks that a piece holds, unless it does not fit the file."""
    blocks = range(offset // BLOCK_BYTES, block_count(offset + length))
    fits = offset >= 0 and offset % BLOCK_BYTES == 0 and length > 0 and bytes_in(size, blocks) == length
    return blocks if fits else None


class Fill:
    """One file's fill. `file` is kept up to date by the download, since a renewal may bring a ticket or take it."""

    def __init__(self, file: PlanFile, lacking: Sequence[range]) -> None:
        self.file = file
        self.blocks = range(block_count(file["size"]))
        # By block.
        self.pieces: list[KnownPiece | None] = [None] * len(self.blocks)
        # None while the last request has left it out.
        self.state: str | None = None
        # Since its last piece.
        self.stops = 0
        # Its pieces have changed since its spans were last sorted.
        self.has_news = False
        # By block: 1 if the reader lacks it, and 1 if it has no piece for it either.
        self._lacking = bytearray(len(self.blocks))
        for run in lacking:
            self._lacking[run.start : run.stop] = b"\x01" * len(run)
        self.wanted = self._lacking.copy()

    def wants_any(self, blocks: range) -> bool:
        return "fill" in self.file and self.state != "done" and self.wanted.find(1, blocks.start, blocks.stop) >= 0

    def note_delivered(self, block: int) -> None:
        self._lacking[block] = self.wanted[block] = 0

    def add(self, piece: Piece, region: str) -> None:
        if (blocks := run_of_piece(piece["offset"], piece["length"], self.file["size"])) and is_url(piece["url"]):
            known = KnownPiece(blocks, Source(kind="network", region=region, url=piece["url"]))
            self.pieces[blocks.start : blocks.stop] = [known] * len(blocks)
            self.wanted[blocks.start : blocks.stop] = bytes(len(blocks))
            self.has_news, self.stops = True, 0

    def forget(self, piece: KnownPiece) -> None:
        """Its blocks are wanted again, so the next answer has a new URL for it."""
        for block in piece.blocks:
            if self.pieces[block] is piece:
                self.pieces[block], self.wanted[block] = None, self._lacking[block]


class Fills:
    def __init__(self, url: str) -> None:
        self.setbacks = _setbacks[url]
        # The last request failed, or its fills had all stopped. That is then assumed of those that it left out.
        self.is_stopped = time.monotonic() < self.setbacks.stopped_until
        self.lone = Lone("following", self.setbacks.home_rate)
        # As of the last answer. The rate is of its fills together, in bytes a second.
        self._has_answer = self.is_alone = self._can_wait = False
        self._rate = self._bytes_left = 0
        self._judged_at = time.monotonic()
        self._late_home_bytes = 0.0
        self._fills: list[Fill] = []
        self._offers: list[tuple[Fill, range]] = []

    def want(self, file: PlanFile, runs: Sequence[range]) -> Fill:
        """Says that these blocks will be read, after those that were wanted before."""
        self._fills.append(fill := Fill(file, runs))
        return fill

    def hurry(self, fill: Fill, blocks: range) -> None:
        """These wanted blocks have a place to land, so they are needed before those that have none yet."""
        if self._offers and self._offers[-1][0] is fill and self._offers[-1][1].stop == blocks.start:
            blocks = range(self._offers.pop()[1].start, blocks.stop)
        self._offers.append((fill, blocks))

    @property
    def most_fallbacks(self) -> float:
        """How many reads from home there may be of files whose fills it would rather follow."""
        return 1 + self._late_home_bytes // _FALLBACK_BYTES_EACH if self.lone.phase == "following" else math.inf

    def state_of(self, fill: Fill) -> str:
        return fill.state or ("stopped" if self.is_stopped else "moving")

    def needs(self) -> dict[Fill, list[range]]:
        """The wanted blocks of the first fills, in the order in which they are needed.

        A request names a fill once, so what is needed of it only after another's blocks is left to a later request.
        Otherwise a loader, which begins with every shard's header, would wait until all but the last shard are whole.
        """
        self._offers = [(fill, blocks) for fill, blocks in self._offers if fill.wants_any(blocks)]
        rest = ((fill, fill.blocks) for fill in self._fills if fill.wants_any(fill.blocks))
        needs: dict[Fill, list[range]] = {}
        for fill, turn in groupby(chain(self._offers, rest), itemgetter(0)):
            if len(needs) == _MOST_FILLS:
                break
            if fill not in needs:
                needs[fill] = list(islice(_wanted_in(fill, [blocks for _, blocks in turn]), _MOST_RANGES))
        return needs

    def judge(self, home_bytes: int) -> None:
        """Decides anew whether to read from home, given the bytes that have come from there since the last time."""
        now = time.monotonic()
        standing = (self.is_alone, self._can_wait, self._rate, self._bytes_left)
        self.lone = next_lone(self.lone, LoneSample(now - self._judged_at, home_bytes, *standing))
        self._late_home_bytes = self._late_home_bytes * math.exp((self._judged_at - now) / _LATELY_S) + home_bytes
        self._judged_at, self.setbacks.home_rate = now, self.lone.home_rate

    def request_for(self, needs: dict[Fill, list[range]]) -> dict[str, object]:
        def ranges(size: int, runs: list[range]) -> list[dict[str, int]]:
            return [{"offset": run.start * BLOCK_BYTES, "length": bytes_in(size, run)} for run in runs]

        fills = [{"fill": fill.file["fill"], "wanted": ranges(fill.file["size"], runs)} for fill, runs in needs.items()]
        request: dict[str, object] = {"reader": _reader(os.getpid()), "fills": fills}
        self._bytes_left = BLOCK_BYTES * sum(fill.wanted.count(1) for fill in needs)
        # The first request speaks for a trial that may follow, so that the fills do not start before it.
        if self.lone.phase == "trying" or (not self._has_answer and tries_at_once(self.lone, self._bytes_left)):
            request["home"] = "trying"
        elif self.lone.phase != "following":
            request["home"] = "reading"
        return request

    def note(self, asked: Sequence[Fill], answer: FillsProgress | None) -> None:
        """No answer, or one that cannot be read, stops them all."""
        states: dict[Fill, str] = {}
        try:
            if answer:
                for fill, progress in zip(asked, answer["fills"], strict=True):
                    for piece in progress["pieces"]:
                        fill.add(piece, answer["region"])
                    believed = ("moving", "done") if fill.stops < _MOST_STOPS else ("done",)
                    states[fill] = progress["state"] if progress["state"] in believed else "stopped"
                self._rate = sum(progress.get("bytesPerSecond", 0) for progress in answer["fills"])
        except (KeyError, TypeError, ValueError, AttributeError):
            return self.note([], None)
        self.is_stopped = all(state == "stopped" for state in states.values())
        for fill in self._fills:
            was_moving = fill.state == "moving"
            fill.state = "done" if fill.state == "done" else states.get(fill)
            fill.stops += was_moving and self.state_of(fill) == "stopped"
        self._has_answer = True
        self.is_alone = bool(answer and answer.get("isAlone")) and not self.is_stopped
        self._can_wait = bool(answer and answer.get("canWait"))
        self.setbacks.stopped_until = time.monotonic() + _STOP_REMEMBERED_S if self.is_stopped else 0.0


def _wanted_in(fill: Fill, runs: Sequence[range]) -> Iterator[range]:
    """Each wanted block once, although the runs may overlap."""
    left = fill.wanted.copy()
    for run in runs:
        yield from (range(*ones.span()) for ones in _ONES.finditer(left, run.start, run.stop))
        left[run.start : run.stop] = bytes(len(run))
