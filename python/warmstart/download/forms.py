"""Whether a span can be read in the compact form, and where it then lies."""

from binascii import a2b_base64
from typing import NamedTuple

from ..compact.block_index import BadCoding, BlockIndex
from ..errors import quoted
from ..plans import CompactForm, Source
from ..report import PullReporter
from ..settings import Form
from .sources import Failover, describe_source, identity_of
from .spans import Item, Span


class Route(NamedTuple):
    """Where a span is read from. With an index, the source holds the compact form."""

    source: Source
    block_index: BlockIndex | None = None


class Router:
    """The plain form is always there, so a compact source that fails is simply left."""

    def __init__(self, failover: Failover, reporter: PullReporter) -> None:
        self._failover = failover
        self._reporter = reporter
        self._indexes: dict[tuple[str, int], BlockIndex] = {}

    def choose(self, span: Span, form: Form, now: float) -> Route:
        compact = span.item.file.get("compact") if form == "compact" else None
        if compact and not self._failover.suspects(span.item, compact["source"], now):
            try:
                return Route(compact["source"], self._index_of(compact, span.item.file["size"]))
            except BadCoding as error:
                self.report(span.item, compact["source"], span.blocks.start, error, is_compact=True)
                span.item.distrusted.add(identity_of(compact["source"]))
        return Route(self._failover.choose(span, now))

    def report(self, item: Item, source: Source, block: int, flaw: Exception, *, is_compact: bool) -> None:
        """Tells of wrong or missing bytes, once for each of a file's sources."""
        if identity_of(source) not in item.distrusted:
            what = f"{'The compact form of ' if is_compact else ''}{quoted(item.file['path'])}"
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
