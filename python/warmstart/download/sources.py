"""Which source a span is read from, and how a download keeps its sources' URLs fresh."""

import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

from ..errors import RESUMES, Unreachable, WarmstartError, quoted
from ..local.process import start_thread
from ..plans import PAGE_FILES, PlanFile, PlanService, Source
from ..quantities import backoff
from .faults import Fault
from .spans import Item, Span

# How much a failure counts against a source. One that is merely unlucky counts 1.
_WEIGHTS = {"wrong": 3, "stalled": 4}
# At this score a span tries the next source.
_SWITCH_AT = 3
# When every source is at this score, with no block gained in between, the download fails.
_GIVE_UP_AT = 10
# Once one span has left a store, all spans avoid it for this long, and for longer each time that it fails again.
AVOID_STORE_S, _AVOID_GROWTH = 10.0, 4
# How often a download asks whether the region's replica has become ready.
_LOOK_FOR_REPLICA_S = 2.0
# A span counts all failures of the compact form under this name, so renewals that bring other copies come to an end.
_COMPACT = "compact"
# The same for a delta, and for a piece.
_DELTA, _PIECE = "delta", "piece"


def _count_failure(span: Span, name: str, fault: Fault) -> int:
    """Adds a failure to a span's score under this name, and gives the score."""
    score = span.failures[name] = span.failures.get(name, 0) + _WEIGHTS.get(fault.kind, 1)
    return score


def piece_failure(span: Span, fault: Fault) -> tuple[bool, float]:
    """Whether a piece is given up, as it is where a span would move on from a source. If not, how long to wait."""
    score = _count_failure(span, _PIECE, fault)
    return (True, 0.0) if score >= _SWITCH_AT else (False, max(backoff(score), fault.wait))


def identity_of(source: Source) -> str:
    """Names a source across renewals, which change only its signature."""
    return source["url"].partition("?")[0]


def without_sources(file: PlanFile, identities: Collection[str]) -> PlanFile:
    rest: PlanFile = {**file, "sources": [each for each in file["sources"] if identity_of(each) not in identities]}
    if "compact" in rest and identity_of(rest["compact"]["source"]) in identities:
        del rest["compact"]
    return rest


def _all_sources(file: PlanFile) -> list[Source]:
    return [*file["sources"], *(form["source"] for form in (file.get("compact"), file.get("delta")) if form)]


def _store_of(source: Source) -> str:
    return f"{source['kind']} {source.get('region', '')}"


def describe_source(source: Source) -> str:
    if "object" in source:
        return f"the object {source['object']}"
    region = f" in {source['region']}" if source.get("region") else ""
    return f"the {source['kind']} volume{region} ({urlsplit(source['url']).netloc.rpartition('@')[2]})"


class Failover:
    """Chooses each span's source, and learns from failures."""

    def __init__(self) -> None:
        # By store: when its avoidance ends, and how long that avoidance is.
        self._avoided: dict[str, tuple[float, float]] = {}

    def choose(self, span: Span, now: float) -> Source:
        """The most preferred of the plain sources with the least against them."""

        def penalty(source: Source) -> int:
            score = span.failures.get(identity_of(source), 0)
            return (
                score
                if score >= _GIVE_UP_AT
                else max(score // _SWITCH_AT, int(self.is_suspect(span.item, source, now)))
            )

        return min(span.item.file["sources"], key=penalty)

    def is_suspect(self, item: Item, source: Source, now: float) -> bool:
        until, _ = self._avoided.get(_store_of(source), (now, 0))
        return identity_of(source) in item.distrusted or until > now

    def note_failure(self, span: Span, source: Source, fault: Fault, now: float) -> float:
        """Counts a failure against the span, and gives how long it should wait. Raises when nothing is left to try."""
        failures, identity = span.failures, identity_of(source)
        _count_failure(span, identity, fault)
        if fault.kind == "wrong":
            span.item.distrusted.add(identity)
        elif failures[identity] >= _SWITCH_AT:
            self._avoid(_store_of(source), now)

        sources = span.item.file["sources"]
        # The total bounds it even if each renewal brings other sources.
        is_endless = sum(failures.values()) > _GIVE_UP_AT * (len(sources) + 2)
        if is_endless or all(failures.get(identity_of(each), 0) >= _GIVE_UP_AT for each in sources):
            others = ", nor from any other source" if len(sources) > 1 else ""
            message = f"Cannot read {quoted(span.item.file['path'])} from {describe_source(source)}{others}: {fault}."
            raise WarmstartError("transfer_failed", message, RESUMES)
        following = identity_of(self.choose(span, now))
        if following not in failures:
            return 0.0
        wait = backoff(1 if fault.kind == "wrong" else failures[following])
        return max(wait, fault.wait if following == identity else 0.0)

    def note_compact_failure(
        self, span: Span, source: Source, fault: Fault, now: float, is_delta: bool = False
    ) -> float:
        """The same for a compact form or a delta, which a file gives up where a span would move to another source."""
        score = _count_failure(span, _DELTA if is_delta else _COMPACT, fault)
        if score < _SWITCH_AT:
            return max(backoff(score), fault.wait)
        span.item.distrusted.add(identity_of(source))
        # The plain copy would take as long again to show that the store is silent.
        if fault.kind == "stalled":
            self._avoid(_store_of(source), now)
        return fault.wait

    def _avoid(self, store: str, now: float) -> None:
        until, pause = self._avoided.get(store, (now, AVOID_STORE_S / _AVOID_GROWTH))
        if until <= now:
            self._avoided[store] = (now + pause * _AVOID_GROWTH, pause * _AVOID_GROWTH)


class Renewal:
    """Keeps a download's sources fresh. It goes by the stores' answers and never by the clock, which may be wrong."""

    def __init__(self, items: Sequence[Item], service: PlanService, release: str) -> None:
        self._items = items
        has_bases = any(item.delta for item in items)
        self._resolve = partial(service.resolve, release=release, purpose="renew", has_bases=has_bases)
        self._renewing = threading.Lock()
        self._looked_at = time.monotonic()

    def refresh(self, item: Item, stale: Source) -> None:
        """Renews this file and those that come next, in one request that all who need it share."""
        # If the service is unreachable the old URLs may yet work, and the span's own count of failures bounds the wait.
        with self._renewing, suppress(Unreachable):
            if not any(source is stale for source in _all_sources(item.file)):
                return
            items = [item, *[each for each in self._items if each.blocks_left and each is not item][: PAGE_FILES - 1]]
            files = {file["path"]: file for file in self._resolve(paths=[each.file["path"] for each in items])["files"]}
            for each in items:
                file = without_sources(files.get(each.file["path"], each.file), each.forged)
                if file["digest"] == each.file["digest"] and file["sources"]:
                    # The rest is kept, since a renewal's plan has no chunk sums and no tensors.
                    renewed: PlanFile = {**each.file, "sources": file["sources"], "filling": file.get("filling", False)}
                    renewed.pop("compact", None)
                    renewed.pop("delta", None)
                    renewed.pop("fill", None)
                    if "compact" in file:
                        renewed["compact"] = file["compact"]
                    if "delta" in file:
                        renewed["delta"] = file["delta"]
                    if "fill" in file:
                        renewed["fill"] = file["fill"]
                    each.file = renewed

    def look_for_replicas(self, now: float, is_awaited: Callable[[Item], bool]) -> None:
        """Moves a download that is not following a fill over to the replica, or the fill. If that fails, it stays."""
        if self._renewing.locked() or now - self._looked_at < _LOOK_FOR_REPLICA_S:
            return
        self._looked_at = now

        def look(item: Item) -> None:
            with suppress(WarmstartError):
                self.refresh(item, item.file["sources"][0])

        cold = (item for item in self._items if item.blocks_left and item.file.get("filling") and not is_awaited(item))
        if filling := next(cold, None):
            start_thread("renew", partial(look, filling))
