"""A pull from start to end: resolve, lock, compare, stage, switch."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict, cast

from ..api import Api, given
from ..disk_cache.cache import DiskCache, has_blobs
from ..download.fetch import Fetcher, NotOnDisk, OnProgress
from ..errors import Note, Unreachable, WarmstartError, log_note, quoted
from ..globs import as_list, describe_selection, is_selected
from ..local.files import writing_to
from ..local.lock import Locks, with_locks
from ..local.process import at_exit
from ..paths import STATE_FOLDER
from ..plans import MountedVersion, Plan, PlanFile, PlanService
from ..prefetching.join import drop_prefetched, pass_over_rest, reporting_with_prefetch
from ..quantities import T, parse_size
from ..report import PullReporter
from ..settings import first_given
from .compare import compare_folder
from .hub_cache import hand_over_refs, is_whole, moved_refs, restore_refs, state_for
from .offline import OFFLINE_NOTE, PATIENCE_S, SavedPlan
from .resume import resume_switch
from .stage import Stager
from .staging import Staging
from .state import FolderState, Options, PulledFile, blank_state, kind_of, located_files, paths_of, read_state
from .switch import switch_folder


def pull(
    dir: str | os.PathLike[str],
    *,
    endpoint: str | None = None,
    model: str | None = None,
    region: str | None = None,
    release: str | None = None,
    include: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    cache: str | os.PathLike[str] | None = None,
    cache_size: int | str | None = None,
    link: bool = False,
    layout: Literal["hf"] | None = None,
    verify: Literal["crc32", "sha256"] = "crc32",
    url: str | None = None,
    key: str | None = None,
) -> Path:
    """Brings a folder to an endpoint's live release, or to a model's version, and gives its path.

    A file appears under its name when it is whole and checked. The arguments are the flags of `warmstart pull`.
    """
    options = options_of(dir, include, exclude, layout, link, release, verify, cache, cache_size)
    with Api(url, key) as api:
        Update(os.fspath(dir), PlanService(api, endpoint, model, region, layout), options, log_note).run()
    return Path(dir)


def options_of(
    dir: str | os.PathLike[str],
    include: str | Sequence[str] | None,
    exclude: str | Sequence[str] | None,
    layout: str | None,
    link: bool,
    release: str | None,
    verify: str,
    cache: str | os.PathLike[str] | None,
    cache_size: int | str | None,
) -> Options:
    """Checks the arguments of a call that pulls."""
    if not os.fspath(dir):
        raise WarmstartError("invalid", "The folder's name is empty.")
    if verify not in ("crc32", "sha256"):
        raise WarmstartError("invalid", f"There is no check {quoted(verify)}.", "Use crc32 or sha256.")
    if layout not in (None, "hf"):
        raise WarmstartError("invalid", f"There is no layout {quoted(str(layout))}.", "Use hf, or leave it out.")
    root, checks_digests = None if cache is None else os.fspath(cache), verify == "sha256"
    return Options(as_list(include), as_list(exclude), layout, bool(link), release, checks_digests, root, cache_size)


class Result(TypedDict, total=False):
    release: str
    models: list[MountedVersion]
    files: int
    bytes: int
    bytesFetched: int
    bytesOnWire: int
    seconds: float
    sources: dict[str, int]
    offline: bool
    degraded: bool


class _Resolved(NamedTuple):
    """A plan, with the state of the folder when it was asked for."""

    state: FolderState | None
    plan: Plan
    # Why the plan is the disk's and not the service's, if it is.
    outage: Unreachable | None = None


class Update:
    """One pull. If the folder is at the release already, it takes one request, no lock and no write."""

    def __init__(
        self, dir: str, service: PlanService, options: Options, note: Note, on_progress: OnProgress | None = None
    ) -> None:
        self._dir = dir
        self._service = service
        self._options = options
        self._on_progress = on_progress
        self._cache = first_given(options.cache, "WARMSTART_CACHE")
        cap = first_given(None if options.cache_size is None else str(options.cache_size), "WARMSTART_CACHE_SIZE")
        self._cache_size = parse_size(cap) if self._cache and cap else None
        self._saved = SavedPlan(service, options)
        self._reporter = PullReporter(service, note)
        # The plan from before the lock was taken, which serves one try at most.
        self._unused: _Resolved | None = None

    def run(self) -> Result:
        with self._reporter as reporter, reporting_with_prefetch(reporter):
            # This comes before the service is asked, so that the folder is whole again even if the service is away.
            if (left := read_state(self._dir)) and left["status"] == "switching":
                self._with_lock(lambda *_: None)
            state, plan, outage = self._unused = self._resolve()
            for warning in plan.get("warnings", []):
                reporter.note(warning)
            if is_reported := not plan.get("unchanged") and not outage and not self._options.is_update:
                reporter.begin(plan["release"])
            if not plan.get("unchanged") or (state and moved_refs(self._dir, state)):
                state, plan, outage = self._with_lock(self._update)
            # After waiting for another pull, this one may have resolved a newer release.
            if is_reported:
                reporter.begin(None if outage else plan["release"])
            return self._result(state, plan, outage)

    def _state(self) -> FolderState | None:
        return state_for(self._dir, self._service.target, self._options.layout)

    def _resolve(self) -> _Resolved:
        options, state = self._options, self._state()
        whole = state if state and self._is_as_asked(state) and is_whole(self._dir, state) else None
        fallback = self._fallback(whole)
        try:
            plan = self._service.resolve(
                within=PATIENCE_S if fallback else math.inf,
                has_bases=bool(state or (self._cache and has_blobs(self._cache))),
                release=options.release,
                include=options.include or None,
                exclude=options.exclude or None,
                have=whole["release"] if whole else None,
                chunks=True,
                folders=True,
            )
        except Unreachable as outage:
            if not fallback:
                raise
            return _Resolved(state, fallback, outage)
        if not plan.get("unchanged") and not plan["files"]:
            selection = describe_selection(options.include, options.exclude)
            message = f"The release {plan['release']} has no file{selection and f' that matches {selection}'}."
            hint = " ".join([*plan.get("warnings", []), "`warmstart model show` lists a model's files."])
            raise WarmstartError("not_found", message, hint)
        return _Resolved(state, plan)

    def _is_as_asked(self, state: FolderState) -> bool:
        options = self._options
        had = (state["include"], state["exclude"], state.get("layout"), state.get("link", False))
        return not options.checks_digests and had == (options.include, options.exclude, options.layout, options.link)

    def _fallback(self, whole: FolderState | None) -> Plan | None:
        """The plan to follow if the service is unreachable."""
        asked = self._options.release
        if whole and whole.get("target") == self._service.target and asked in (None, whole["release"]):
            return {"release": whole["release"], "models": whole["models"], "files": [], "unchanged": True}
        saved = self._saved.recall(self._cache) if self._cache else None
        return saved if saved and asked in (None, saved["release"]) else None

    def _with_lock(self, work: Callable[[Staging, Locks], T]) -> T:
        """Does `work` under the folder's lock, once any switch that an earlier holder left has been dealt with."""
        dir, lock = self._dir, f"{self._dir}/{STATE_FOLDER}/lock"
        with writing_to(dir):
            os.makedirs(f"{dir}/{STATE_FOLDER}", exist_ok=True)

        def locked(locks: Locks) -> T:
            staging = Staging(dir, locks.held[lock].folder)
            with at_exit(staging.park):
                if (state := read_state(dir)) and state["status"] == "switching":
                    resume_switch(staging, state)
                return work(staging, locks)

        return with_locks([lock], locked, lambda: self._reporter.note(f"Waiting for another pull into {dir}."))

    def _update(self, staging: Staging, locks: Locks) -> _Resolved:
        resolved, self._unused = self._unused, None
        # If another pull has been here meanwhile, that plan could be of an older release.
        if not resolved or resolved.state != self._state():
            resolved = self._resolve()
        try:
            if not resolved.plan.get("unchanged"):
                self._apply(resolved, staging, locks)
            elif resolved.state:
                restore_refs(staging, resolved.state)
        except NotOnDisk as lack:
            raise resolved.outage or lack from None
        return resolved

    def _apply(self, resolved: _Resolved, staging: Staging, locks: Locks) -> None:
        (state, plan, outage), dir, options, reporter = resolved, self._dir, self._options, self._reporter
        diff = compare_folder(dir, state, plan, None if outage else self._service, options)
        earlier = located_files(dir, state)
        fetcher = Fetcher(
            self._service,
            plan["release"],
            reporter,
            locks.check,
            options.checks_digests,
            [(location, pulled["chunks"]) for location, pulled in earlier if "chunks" in pulled],
            self._on_progress,
            bases={pulled["digest"]: location for location, pulled in earlier if os.path.isfile(location)},
        )
        cache = DiskCache(self._cache, self._cache_size, reporter.note) if self._cache else None
        with cache.using(plan, options.link) if cache else nullcontext():
            staged = Stager(staging, diff, cache, options).stage(fetcher)
            if state:
                staying = [*paths_of(diff.kept), *(file["path"] for file in diff.needed)]
                hand_over_refs(staging, state, staying, diff.others)
            switch_folder(staging, diff.kept, diff.outgoing, staged, state, self._state_after(plan, diff.others))
            if cache and not outage:
                self._saved.save(cache.index, plan)

    def _state_after(self, plan: Plan, others: list[FolderState]) -> FolderState:
        options = self._options
        fields = given(
            release=plan["release"],
            models=plan["models"],
            include=options.include,
            exclude=options.exclude,
            target=self._service.target,
            layout=options.layout,
            link=options.link or None,
            others=others or None,
        )
        return cast(FolderState, {**blank_state(), **fields})

    def _result(self, state: FolderState | None, plan: Plan, outage: Unreachable | None) -> Result:
        options, reporter = self._options, self._reporter
        files: Sequence[PlanFile | PulledFile] = plan["files"]
        if state and plan.get("unchanged"):
            selection = (options.include, options.exclude)
            files = [file for file in state["files"] if options.layout or is_selected(file["path"], *selection)]
        pass_over_rest(plan["release"], cast(Sequence[PlanFile], files))
        drop_prefetched(cast(Sequence[PlanFile], files), self._cache)
        sizes = [file["size"] for file in files if kind_of(file) != "folder"]
        fetched = sum(reporter.sources.values())
        reporter.sources["disk"] = max(0, sum(sizes) - fetched)
        result: Result = {
            "release": plan["release"],
            "models": plan["models"],
            "files": len(sizes),
            "bytes": sum(sizes),
            "bytesFetched": fetched,
            "bytesOnWire": reporter.bytes_on_wire,
            "seconds": reporter.seconds,
            "sources": reporter.sources,
        }
        if plan.get("degraded"):
            result["degraded"] = True
        if outage:
            result["offline"] = True
            reporter.note(f"{OFFLINE_NOTE}: {plan['release']}.")
        return result
