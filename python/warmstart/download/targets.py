"""Which object each span is read from: a plain copy, the compact form, a delta or a piece. And what a failure costs."""

from binascii import a2b_base64
from typing import Literal, NamedTuple

from ..compact.block_index import BadCoding, BlockIndex
from ..errors import quoted
from ..plans import CompactForm, Source
from ..report import PullReporter
from ..settings import Form
from .deltas import Delta
from .faults import Fault
from .sources import Failover, describe_source, identity_of
from .spans import Item, KnownPiece, Span

_FORM_NAMES = {"plain": "", "compact": "The compact form of ", "delta": "The delta of "}


class Target(NamedTuple):
    source: Source
    # Only if the source is of the compact form, or a delta.
    block_index: BlockIndex | None = None
    # Only if the source is a piece.
    piece: KnownPiece | None = None
    # Only if the source is a delta.
    delta: Delta | None = None

    @property
    def form(self) -> Form | Literal["delta"]:
        return "delta" if self.delta else "compact" if self.block_index else "plain"


class Targets:
    def __init__(self, reporter: PullReporter) -> None:
        self._failover = Failover()
        self._reporter = reporter
        self._indexes: dict[tuple[str, int], BlockIndex] = {}

    def choose(self, span: Span, form: Form, now: float) -> Target:
        """The compact form lies beside the first source, so a span that has moved on from that reads a plain copy."""
        if span.piece:
            return Target(span.piece.source, piece=span.piece)
        item, file, source = span.item, span.item.file, self._failover.choose(span, now)
        delta = span.delta
        if delta and (of_delta := delta.source_in(file)) and not self._failover.is_suspect(item, of_delta, now):
            return Target(of_delta, delta.index, delta=delta)
        compact = file.get("compact") if form == "compact" and source is file["sources"][0] else None
        if compact and identity_of(compact["source"]) not in item.distrusted:
            try:
                return Target(compact["source"], self._index_of(compact, file["size"]))
            except BadCoding as error:
                item.distrusted.add(identity_of(compact["source"]))
                self._report(item, compact["source"], "compact", 0, error)
        return Target(source)

    def is_best(self, span: Span, source: Source, now: float) -> bool:
        """Whether a read from this source goes to the volume that the span would now choose."""
        file, best = span.item.file, self._failover.choose(span, now)
        beside = [file["compact"]["source"]] if "compact" in file and best is file["sources"][0] else []
        return identity_of(source) in map(identity_of, [best, *beside])

    def note_failure(self, span: Span, target: Target, fault: Fault, now: float) -> float:
        """Learns from a read that failed at the span's first block, and gives how long the span should wait."""
        if fault.kind == "wrong" and identity_of(target.source) not in span.item.distrusted:
            self._report(span.item, target.source, target.form, span.blocks.start, fault)
        if target.block_index:
            return self._failover.note_compact_failure(span, target.source, fault, now, target.form == "delta")
        return self._failover.note_failure(span, target.source, fault, now)

    def _report(self, item: Item, source: Source, form: str, block: int, flaw: Exception) -> None:
        what = _FORM_NAMES[form] + quoted(item.file["path"])
        note = f"{what} could not be read from {describe_source(source)}: {flaw}."
        self._reporter.report_bad_block(source, block, note)

    def _index_of(self, compact: CompactForm, size: int) -> BlockIndex:
        # Kept by its text, since a renewal may bring another copy, with another index.
        if (key := (compact["index"], size)) not in self._indexes:
            try:
                self._indexes[key] = BlockIndex(a2b_base64(compact["index"]), size)
            except ValueError:
                raise BadCoding("its index is not base64") from None
        return self._indexes[key]
