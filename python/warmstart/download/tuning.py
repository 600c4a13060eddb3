"""The download's decisions, as pure functions. Rates are in bytes a second."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ..checksums import BLOCK_BYTES
from ..settings import Form

# Each connection holds a block, so the most also bounds memory.
LEAST_CONNECTIONS, FIRST_CONNECTIONS, MOST_CONNECTIONS = 2, 8, 64
# A far store limits each connection, and finding that out by doubling would cost a twentieth of a large pull.
FAR_CONNECTIONS = 32
FAR_S = 0.02
LEAST_BLOCKS, MOST_BLOCKS = 2, 64
_REQUEST_S, _REQUEST_LATENCIES = 0.8, 20
# More connections must have bought this much speed to be kept.
_WORTHWHILE_GAIN = 1.15
# A link's capacity changes, so a settled number is put to the test again after this many windows.
_WINDOWS_BETWEEN_PROBES = 12
# A takeover throws away a connection and part of a block, so it has to promise a clear gain.
_TAKEOVER_TIMES_FASTER, _TAKEOVER_GAIN_S = 2.5, 0.15
# For how many windows in a row the decoders must be behind before the plain form is tried. A far store's reads are
# long and come in bursts, so a needless trial is both likelier and dearer there.
_WINDOWS_BEHIND_NEAR, _WINDOWS_BEHIND_FAR, _WINDOWS_BEHIND_AFTER_LOST_TRIAL = 1, 8, 24
# The cores may have been busy with something else, so decoding is tried again once they have had room for this long.
_WINDOWS_WITH_ROOM = 6
# With this many blocks that have a compact form, a few plain ones cost a slow link little.
_LEAST_BLOCKS_TO_OPEN_PLAIN = 512

Decoders = Literal["idle", "keeping up", "behind"]


class Pace(NamedTuple):
    rate: float
    latency: float


class ReadProgress(NamedTuple):
    age: float
    rate: float
    bytes_left: int
    # What it has of the block in progress, which a takeover would fetch again.
    bytes_unchecked: int


class Concurrency(NamedTuple):
    connections: int = FIRST_CONNECTIONS
    # The number and the rate just before it last grew, until that has been judged.
    before: tuple[int, float] | None = None
    windows_to_probe: int = 0


class Window(NamedTuple):
    # Of the bytes on the wire.
    rate: float
    # A store said 429 or 503.
    was_throttled: bool = False
    # The processor was the limit, or there was too little left to do.
    was_busy: bool = False
    # The store is on this machine or as near, and the cores are full. More connections only add waiting.
    was_crowded: bool = False


class FormChoice(NamedTuple):
    # Of new spans.
    form: Form = "compact"
    # Those so far that speak for the other form.
    windows: int = 0
    # While plain: what was delivered when decoding was the limit.
    decoding_rate: float = 0.0
    # While compact: the plain form was tried, and was slower.
    has_won_trial: bool = False
    # While plain: the download began so, and its first window has not ended.
    is_opening: bool = False


class FormWindow(NamedTuple):
    # Of the files' own bytes, whichever form they came in.
    rate: float
    # `behind` if reading had to wait for decoding, and `idle` if there was nothing to decode.
    decoders: Decoders
    # The processor was the limit, or there was too little left to do.
    was_busy: bool
    is_far: bool


def blocks_per_request(queued: int, connections: int, usual: Pace) -> int:
    """Long enough to spend little time on latency. Near the end they shrink, so that all connections end together."""
    in_time = usual.rate * max(_REQUEST_S, _REQUEST_LATENCIES * usual.latency) / BLOCK_BYTES
    least = 1 if connections >= FAR_CONNECTIONS else LEAST_BLOCKS
    return max(least, min(MOST_BLOCKS, math.ceil(min(in_time, queued / (2 * connections)))))


def adapt(state: Concurrency, window: Window, cores: int) -> Concurrency:
    """Doubles the connections for as long as that pays, and takes back a doubling that did not."""
    connections, before, windows_to_probe = state
    if window.was_throttled:
        return Concurrency(max(LEAST_CONNECTIONS, connections // 2), None, _WINDOWS_BETWEEN_PROBES)
    if window.was_crowded:
        # One more than the cores, since at any time one may be waiting for its request to be answered.
        return Concurrency(min(connections, cores + 1))
    # Such a window says nothing about the link, so the question stays open.
    if window.was_busy:
        return state
    if before and window.rate < before[1] * _WORTHWHILE_GAIN:
        return Concurrency(before[0], None, _WINDOWS_BETWEEN_PROBES)
    if windows_to_probe > 0 or connections == MOST_CONNECTIONS:
        return Concurrency(connections, None, max(0, windows_to_probe - 1))
    return Concurrency(min(MOST_CONNECTIONS, 2 * connections), (connections, window.rate))


def first_form(compact_blocks: int) -> FormChoice:
    """A large download opens with the plain form, so that on a link that outruns the cores it never decodes."""
    return FormChoice() if compact_blocks < _LEAST_BLOCKS_TO_OPEN_PLAIN else FormChoice("plain", is_opening=True)


def form_now(state: FormChoice, is_far: bool) -> Form:
    """A far store ends the opening at once. It may yet prove near, so the choice itself waits for the window's end."""
    return "compact" if state.is_opening and is_far else state.form


def choose_form(state: FormChoice, window: FormWindow) -> FormChoice:
    """Reads the compact form while the link is the limit, and the plain one while that is faster than decoding was."""
    if state.is_opening:
        return FormChoice() if window.is_far or not window.was_busy else FormChoice("plain")
    counted = state._replace(windows=state.windows + 1)
    if state.form == "compact":
        if window.decoders != "behind":
            return state._replace(windows=0)
        patience = _WINDOWS_BEHIND_FAR if window.is_far else _WINDOWS_BEHIND_NEAR
        if counted.windows < (_WINDOWS_BEHIND_AFTER_LOST_TRIAL if state.has_won_trial else patience):
            return counted
        return FormChoice("plain", decoding_rate=window.rate)
    # Only a window of plain reads that the link has limited says how fast the link is.
    if window.decoders != "idle" or window.was_busy:
        return state
    if window.rate < state.decoding_rate:
        return FormChoice(has_won_trial=True)
    return counted if counted.windows < _WINDOWS_WITH_ROOM else FormChoice()


def is_worth_taking_over(read: ReadProgress, usual: Pace) -> bool:
    """Whether a connection at the usual pace should take over the rest of a read."""
    if read.age < _TAKEOVER_GAIN_S + 2 * usual.latency or read.bytes_left == 0:
        return False
    stay = read.bytes_left / read.rate if read.rate > 0 else math.inf
    move = usual.latency + (read.bytes_left + read.bytes_unchecked) / usual.rate
    return stay > move * _TAKEOVER_TIMES_FASTER and stay - move > _TAKEOVER_GAIN_S


def usual_rate(ended: Sequence[float], running: Sequence[float], otherwise: float) -> float:
    """If most of many reads are slower than the earlier ones, they are sharing a full link, and none is lagging."""
    now = median(running, otherwise)
    before = median(ended, now)
    return min(before, now) if len(running) >= FIRST_CONNECTIONS else before


def median(values: Sequence[float], otherwise: float) -> float:
    return sorted(values)[len(values) // 2] if values else otherwise
