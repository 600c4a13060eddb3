"""Which reads are stopped before their end, so that another connection, source or form takes over."""

from ..checksums import BLOCK_BYTES
from .faults import Fault
from .pacing import Pacing
from .range_read import RangeRead
from .sources import identity_of
from .targets import Targets
from .tuning import is_worth_taking_over

# A read that is silent for this long has failed. Most are taken over well before.
_STALL_S = 10.0
# If fresh connections get no further with a span, it is not the connection that is slow.
_MAX_TAKEOVERS = 2
# A connection this many times slower than the usual is not used again.
_LAGGARD = 3


def _is_lagging(read: RangeRead, pacing: Pacing) -> bool:
    """Far away, a slow path stays slow, so its own reader does better with a new connection."""
    return pacing.is_far and read.received > 0 and read.mean_rate * _LAGGARD < pacing.usual.rate


def is_worth_keeping(read: RangeRead, pacing: Pacing) -> bool:
    """Whether the connection of a read that has ended should serve another."""
    return read.received < BLOCK_BYTES or not _is_lagging(read, pacing)


def is_in_wrong_form(read: RangeRead, pacing: Pacing) -> bool:
    """A far store's connections are dear to open, so its reads end in the form in which they began."""
    is_outrun = pacing.form == "plain" and not pacing.is_far and not read.target.delta
    return read.target.form != "plain" and (is_outrun or identity_of(read.source) in read.span.item.distrusted)


def reason_to_stop(
    read: RangeRead, pacing: Pacing, targets: Targets, has_idle_reader: bool, now: float
) -> Fault | None:
    span = read.span
    if read.silence > _STALL_S:
        return Fault("stalled", f"it sent next to nothing for {_STALL_S:g} s")
    is_replica_ready = read.began_while_filling and not span.item.file.get("filling") and not read.target.delta
    if is_replica_ready and not targets.is_best(span, read.source, now):
        return Fault("superseded", "the replica is ready")
    # Its reply may have crossed the link already, and only be waiting for the disk.
    if read.target.delta and read.target.delta.is_light(span.blocks):
        return None
    may_move = (has_idle_reader or _is_lagging(read, pacing)) and span.takeovers < _MAX_TAKEOVERS
    # With bytes in its socket it is the thread that is slow, for want of a core, and they would cross the link twice.
    if may_move and is_worth_taking_over(read.progress, pacing.usual) and not read.has_unread_bytes:
        return Fault("slow", "it is slow")
    return None
