"""Whether a lone reader goes to the home volume or follows its fills, as pure functions. Rates are in bytes a second.

Following is free only while the link is the limit. So a lone reader tries the link, and stays on it if it is fast.
Its fills wait meanwhile, since they would take half of the link.
"""

import math
from typing import Literal, NamedTuple

from ..checksums import BLOCK_BYTES

# A fill keeps up with a slower link than this.
_FAST_RATE = 50e6
# Of less than this, the first worker of a burst would read a large share before it heard of the others.
_LEAST_BYTES_AT_ONCE = 128 * BLOCK_BYTES
# From the first byte on. A connection gathers speed by round trips, so a longer wait for that makes a longer trial.
_LEAST_TRIAL_S, _MOST_TRIAL_S, _TRIAL_WAITS = 0.4, 1.5, 3
# What is on its way when a trial is lost has crossed in vain, so a trial begins with few connections.
_START_CONNECTIONS, _START_BYTES = 8, 4 * BLOCK_BYTES
# A fill is slow once it has seemed so for this long.
_SLOW_FOR_S = 2.0
# With less than this to go, a late trial would not be repaid.
_LEAST_S_TO_GO = 4.0


class Lone(NamedTuple):
    # At `home` it has the link to itself. While `outrunning` a slow fill, it does not mind sharing it.
    phase: Literal["following", "trying", "home", "outrunning"]
    # What the last trial found.
    home_rate: float | None = None
    # For how long the fill has seemed slow, or the trial has had bytes.
    seconds: float = 0.0
    # The trial's wait for its first byte, and its bytes.
    wait: float = 0.0
    received: int = 0


class LoneSample(NamedTuple):
    """What has happened since the last one, and how things stand."""

    seconds: float
    home_bytes: int
    is_alone: bool
    can_wait: bool
    fill_rate: float
    bytes_left: int


def tries_at_once(state: Lone, bytes_left: int) -> bool:
    return (state.home_rate is None or state.home_rate >= _FAST_RATE) and bytes_left >= _LEAST_BYTES_AT_ONCE


def next_lone(state: Lone, sample: LoneSample) -> Lone:
    if not sample.is_alone or (state.phase == "home" and not sample.can_wait):
        return Lone("following", state.home_rate)
    if state.phase == "following":
        return _while_following(state, sample)
    return _while_trying(state, sample) if state.phase == "trying" else state


def _while_following(state: Lone, sample: LoneSample) -> Lone:
    home_rate, fill_rate = state.home_rate, sample.fill_rate
    if sample.can_wait and tries_at_once(state, sample.bytes_left):
        return Lone("trying", home_rate)
    # A fill that takes less than half of the link leaves the reader more than it brings.
    is_slow = sample.bytes_left > fill_rate * _LEAST_S_TO_GO if home_rate is None else 2 * fill_rate < home_rate
    slow_for = state.seconds + sample.seconds if is_slow else 0.0
    if slow_for < _SLOW_FOR_S:
        return state._replace(seconds=slow_for)
    return Lone("trying" if home_rate is None else "outrunning", home_rate)


def _while_trying(state: Lone, sample: LoneSample) -> Lone:
    received = state.received + sample.home_bytes
    if state.received == 0:
        return state._replace(received=received, wait=state.wait + sample.seconds)
    seconds = state.seconds + sample.seconds
    if seconds < min(max(_TRIAL_WAITS * state.wait, _LEAST_TRIAL_S), _MOST_TRIAL_S):
        return state._replace(received=received, seconds=seconds)
    rate = received / seconds
    return Lone("home" if sample.can_wait and rate >= _FAST_RATE else "following", rate)


def most_connections(state: Lone) -> float:
    return _START_CONNECTIONS if state.phase == "trying" and state.received < _START_BYTES else math.inf
