"""Whether a lone reader also reads from home, as pure functions. Rates are in bytes a second.

While the link is the limit, that would only take its share from the fill. Where the runner is the limit, it adds to
the fill's rate. Only a trial tells the two apart.
"""

import math
from typing import Literal, NamedTuple

# A window ends with the first answer after this long, when the fill's rate is fresh.
LONE_WINDOW_S = 0.9
# With less than this to go, a trial would not be repaid.
_LEAST_S_TO_GO = 4.0
# A fill has about four streams for each such rate, up to 32. So on a full link a trial costs it a fifth of a window.
_RATE_PER_TRIAL_CONNECTION, _MOST_TRIAL_CONNECTIONS = 1e7, 8
_WORTHWHILE_GAIN = 1.15
# Help that stops paying may only have had a bad window, so it is soon tried again.
_WINDOWS_AFTER_LOST_TRIAL, _WINDOWS_AFTER_HELPING = 20, 2


class Lone(NamedTuple):
    phase: Literal["following", "trying", "helping"] = "following"
    # The best that the fill has done by itself, since the reader last began to follow.
    fill_alone: float = 0.0
    windows_to_trial: int = 0


AFTER_LOST_TRIAL = Lone(windows_to_trial=_WINDOWS_AFTER_LOST_TRIAL)


class LoneWindow(NamedTuple):
    # The reader has no company, and at some time had no piece to read.
    may_help: bool
    fill_rate: float
    home_rate: float
    # What the reader still waits for.
    bytes_left: int


def next_lone(state: Lone, window: LoneWindow) -> Lone:
    if state.phase != "following":
        if window.may_help and window.fill_rate + window.home_rate > state.fill_alone * _WORTHWHILE_GAIN:
            return state._replace(phase="helping")
        return AFTER_LOST_TRIAL if state.phase == "trying" else Lone(windows_to_trial=_WINDOWS_AFTER_HELPING)
    fill_alone, windows_to_trial = max(state.fill_alone, window.fill_rate), max(0, state.windows_to_trial - 1)
    # A fill that has no rate yet would lose any trial, whatever the link.
    is_due = window.may_help and windows_to_trial == 0 and 0 < fill_alone * _LEAST_S_TO_GO < window.bytes_left
    return Lone("trying" if is_due else "following", fill_alone, windows_to_trial)


def helping_connections(state: Lone, home_rate: float, usual: int) -> int:
    """The most for blocks that the fill would bring. A trial that outruns the fill by itself has been won."""
    if state.phase == "following":
        return 0
    if state.phase == "helping" or home_rate > state.fill_alone:
        return usual
    return min(usual, _MOST_TRIAL_CONNECTIONS, math.ceil(state.fill_alone / _RATE_PER_TRIAL_CONNECTION))
