import math
import os
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import NamedTuple, TypeVar

from ..disk.cache import Cache, release_id, saved_plan
from ..disk.exit import at_exit
from ..disk.files import remove
from ..disk.filler import Filler, NotOnDisk
from ..disk.lock import LockLost, Locks, holding
from ..download.sources import Sources
from ..errors import Unreachable, WarmstartError, message_of
from ..globs import describe_selection, is_selected
from ..paths import STATE_FOLDER
from ..plans import Resolver
from ..wire import Plan
from .hub_cache import hand_over_refs, is_whole, moved_refs, state_for, version_at
from .links import Folders
from .options import Options, Result
from .resume import resume_switch
from .stage import Staged, stage
from .staging import open_staging, park_staging, staging_for
from .state import STATE_FORMAT, State, kind_of, paths_of, read_state
from .survey import check_way_is_clear, survey
from .switch import switch_folder

# How long a worker that could start from its disk waits for the service.
_PATIENCE_S = 15.0

_T = TypeVar("_T")


class _Look(NamedTuple):
    """A plan, with the state of the folder when it was asked for."""

    state: State | None
    plan: Plan
    # Why the plan is the disk's and not the service's, if it is.
    outage: Unreachable | None = None


class Update:
    """One pull. If the folder is at the release already, it takes one request, no lock and no write."""

    def __init__(self, dir: str, resolver: Resolver, options: Options) -> None:
        self._dir = dir
        self._resolver = resolver
        self._options = options
        self._saved_as = release_id(resolver.target, options.include, options.exclude, options.layout)
        self._report = resolver.start_report()

    def run(self) -> Result:
        with self._report:
            return self._bring_up_to_date()

    def _bring_up_to_date(self) -> Result:
        options, report = self._options, self._report
        # This comes before the service is asked, so that the folder is whole again even if the service is away.
        if (left := read_state(self._dir)) and left["status"] == "switching":
            self._with_lock(lambda _: None)
        look = self._look()
        for warning in look.plan.get("warnings", []):
            options.note(warning)
        is_reported = not look.plan.get("unchanged") and not look.outage
        if is_reported:
            report.begin(look.plan["release"])
        is_done = look.plan.get("unchanged") and not moved_refs(self._dir, look.state)
        state, plan, outage = look if is_done else self._update(look)
        # A pull that has waited for another has asked again.
        if is_reported:
            report.begin(None if outage else plan["release"])

        sizes = [file["size"] for file in plan["files"] if kind_of(file) != "folder"]
        if state and plan.get("unchanged"):
            sizes = [
                held["size"]
                for held in state["files"]
                if kind_of(held) != "folder"
                and (options.layout or is_selected(held["path"], options.include, options.exclude))
            ]
        fetched = sum(report.sources.values())
        report.sources["disk"] = max(0, sum(sizes) - fetched)
        result: Result = {
            "release": plan["release"],
            "models": plan["models"],
            "files": len(sizes),
            "bytes": sum(sizes),
            "bytesFetched": fetched,
            "seconds": report.seconds,
            "sources": report.sources,
        }
        if outage:
            result["offline"] = True
            options.note(
                f"The service is unreachable, so this is the last release that this disk has seen: {plan['release']}."
            )
        return result

    def _state(self) -> State | None:
        return state_for(self._dir, self._resolver.target, self._options.layout)

    def _look(self) -> _Look:
        options, state = self._options, self._state()
        whole = state if state and self._is_as_asked(state) and is_whole(self._dir, state) else None
        fallback = self._fallback(whole)
        try:
            plan = self._resolver.resolve(
                within=_PATIENCE_S if fallback else math.inf,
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
            return _Look(state, fallback, outage)
        if not plan.get("unchanged") and not plan["files"]:
            selection = describe_selection(options.include, options.exclude)
            message = f"The release {plan['release']} has no file{selection and f' that matches {selection}'}."
            hint = " ".join([*plan.get("warnings", []), "`warmstart model show` lists a model's files."])
            raise WarmstartError("not_found", message, hint)
        return _Look(state, plan)

    def _is_as_asked(self, state: State) -> bool:
        options = self._options
        held = (state["include"], state["exclude"], state.get("layout"), state.get("link", False))
        return not options.checks_digests and held == (options.include, options.exclude, options.layout, options.link)

    def _fallback(self, whole: State | None) -> Plan | None:
        """The plan to follow if the service is unreachable."""
        asked, cache = self._options.release, self._options.cache
        if whole and whole.get("target") == self._resolver.target and asked in (None, whole["release"]):
            return {"release": whole["release"], "models": whole["models"], "files": [], "unchanged": True}
        saved = saved_plan(cache, self._saved_as, self._resolver.key) if cache else None
        return saved if saved and asked in (None, saved["release"]) else None

    def _update(self, first: _Look) -> _Look:
        in_hand: _Look | None = first

        def update(locks: Locks) -> _Look:
            nonlocal in_hand
            # If another pull has been here meanwhile, the plan in hand could be of an older release.
            look = in_hand if in_hand and self._state() == in_hand.state else self._look()
            in_hand = None
            try:
                if not look.plan.get("unchanged"):
                    self._apply(look, locks)
                elif look.state:
                    self._restore_refs(look.state, locks.held[0].folder)
            except NotOnDisk as lack:
                raise look.outage or lack from None
            return look

        return self._with_lock(update)

    def _with_lock(self, work: Callable[[Locks], _T]) -> _T:
        """Does `work` under the folder's lock, once any switch that an earlier holder left has been dealt with."""
        dir = self._dir
        try:
            os.makedirs(f"{dir}/{STATE_FOLDER}", exist_ok=True)
        except OSError as error:
            raise WarmstartError("invalid", f"Cannot write to the folder {dir}: {message_of(error)}") from None

        def on_wait() -> None:
            self._options.note(f"Waiting for another pull into {dir}.")

        while True:
            with (
                suppress(LockLost),
                holding([f"{dir}/{STATE_FOLDER}/lock"], on_wait) as locks,
                at_exit(partial(park_staging, dir, locks.held[0].folder)),
            ):
                if (state := read_state(dir)) and state["status"] == "switching":
                    resume_switch(dir, locks.held[0].folder, state)
                return work(locks)

    def _apply(self, look: _Look, locks: Locks) -> None:
        (state, plan, outage), dir, options, lock_folder = look, self._dir, self._options, locks.held[0].folder
        found = survey(dir, state, plan, None if outage else self._resolver, options)
        old_files = state["files"] if state else []
        filler = Filler(
            Sources(self._resolver, plan["release"], options.note),
            self._report.sources,
            checks_digests=options.checks_digests,
            donors=[(f"{dir}/{held['path']}", held["chunks"]) for held in old_files if "chunks" in held],
            check=locks.check,
            on_progress=options.on_progress,
        )
        cache = Cache(options.cache, options.cache_size, options.note) if options.cache else None
        with cache.using(plan, options.link) if cache else nullcontext():
            staged = stage(dir, lock_folder, found, filler, cache, options)
            if state:
                staying = [*paths_of(found.kept), *(file["path"] for file in found.needed)]
                hand_over_refs(dir, lock_folder, state, staying, found.others)
            switch_folder(
                dir, lock_folder, found.kept, found.going, staged, state, self._state_after(plan, found.others)
            )
            if cache and not outage:
                cache.save_plan(self._saved_as, self._resolver.key, plan)

    def _restore_refs(self, state: State, lock_folder: str) -> None:
        """After a pull, the Hub's clients find the revision that it asked for."""
        dir = self._dir
        if not (moved := moved_refs(dir, state)):
            return
        check_way_is_clear(dir, paths_of(moved), set())
        open_staging(dir, lock_folder)
        folders, staged = Folders(dir), []
        for count, held in enumerate(moved):
            location = f"{staging_for(dir, lock_folder, folders.detour_to(held['path']))}/{held['digest']}.{count}"
            remove(location)
            with open(location, "w") as ref:
                ref.write(version_at(state, held["path"]))
            staged.append(Staged(held, location))
        kept = [held for held in state["files"] if held not in moved]
        switch_folder(dir, lock_folder, kept, set(), staged, state, state.copy())

    def _state_after(self, plan: Plan, others: list[State]) -> State:
        state = State(
            format=STATE_FORMAT,
            status="switching",
            release=plan["release"],
            models=plan["models"],
            include=self._options.include,
            exclude=self._options.exclude,
            target=self._resolver.target,
            files=[],
        )
        if self._options.layout:
            state["layout"] = self._options.layout
        if self._options.link:
            state["link"] = True
        if others:
            state["others"] = others
        return state
