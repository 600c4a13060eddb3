import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from ..errors import Note, Unreachable, WarmstartError, quoted
from ..plans import Resolver
from ..wire import PAGE_FILES, PlanFile, Source
from .failover import describe_source, identity_of
from .spans import Item

# How often a download asks whether the region's replica has become ready.
_LOOK_FOR_REPLICA_S = 2.0
# A store that has lost everything is mended by the workers that follow, a part each.
_MOST_REPORTS = 200


class Sources:
    """Keeps one release's sources fresh. It goes by the stores' answers and never by the clock, which may be wrong."""

    def __init__(self, resolver: Resolver, release: str, note: Note) -> None:
        self._resolver = resolver
        self._release = release
        self.note = note
        self._renewing = threading.Lock()
        self._looked_at = time.monotonic()
        self._reports: list[threading.Thread] = []
        # Those whose bytes passed the CRC32s and failed the digest.
        self.forged: set[str] = set()

    def without_forged(self, file: PlanFile) -> PlanFile:
        narrowed = file.copy()
        narrowed["sources"] = [each for each in file["sources"] if identity_of(each) not in self.forged]
        return narrowed

    def renew(self, item: Item, stale: Source, others: Sequence[Item]) -> None:
        """Renews this file and those that come next, in one request that all who need it share."""
        with self._renewing:
            if not any(source is stale for source in item.file["sources"]):
                return
            items = [item, *[each for each in others if each.blocks_left and each is not item][: PAGE_FILES - 1]]
            paths = [each.file["path"] for each in items]
            try:
                plan = self._resolver.resolve(release=self._release, paths=paths, purpose="renew")
            except Unreachable:
                # The old URLs may yet work, and the span's own count of failures bounds the wait.
                return
            files = {file["path"]: self.without_forged(file) for file in plan["files"]}
            for each in items:
                file = files.get(each.file["path"])
                if file and file["digest"] == each.file["digest"] and file["sources"]:
                    each.file = file

    def look_for_replicas(self, items: Sequence[Item], now: float) -> None:
        """Moves a long download over to the region's replica once there is one. If that fails, it stays."""
        if self._renewing.locked() or now - self._looked_at < _LOOK_FOR_REPLICA_S:
            return
        self._looked_at = now

        def look(cold: Item) -> None:
            with suppress(WarmstartError):
                self.renew(cold, cold.file["sources"][0], items)

        if cold := next((item for item in items if item.blocks_left and item.file.get("filling")), None):
            threading.Thread(target=look, args=(cold,), name="warmstart-renew", daemon=True).start()

    def report(self, source: Source, file: PlanFile, block: int, reason: str) -> None:
        if len(self._reports) >= _MOST_REPORTS:
            return
        self.note(f"{quoted(file['path'])} could not be read from {describe_source(source)}: {reason}.")
        if "copy" in source:
            thread = threading.Thread(target=self._resolver.report, args=(source["copy"], block), daemon=True)
            thread.start()
            self._reports.append(thread)

    def await_reports(self) -> None:
        for thread in self._reports:
            thread.join()
