"""The call `follow`: gets each release ready in a folder of its own, and hands it over."""

import errno
import math
import os
import random
import re
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from typing import Literal

from ..api import Api
from ..checksums import sha256_hex
from ..disk_cache.cache import DiskCache
from ..errors import Unreachable, WarmstartError, message_of, quoted
from ..folder import pull
from ..folder.state import Options, read_state
from ..local.process import start_thread
from ..observer import Observer
from ..plans import PlanService, bad_plan
from ..report import report_update
from ..settings import first_given
from .release_folders import ReleaseFolders
from .update import Update
from .watcher import Watcher

# A worker with no release yet waits for these to pass. One that has a release in use waits for any failure to.
_PASSING = ("transfer_failed", "no_good_copy")
# A load that is merely slow has to end, or a worker would never move on while releases come faster than it loads.
_HUNG_AFTER_S = 600.0
_FIRST_RETRY_S, _LONGEST_RETRY_S = 1.0, 60.0
# An idle follower looks this often for folders that others have left.
_TIDY_EVERY_S = 30.0


def follow(
    dir: str | os.PathLike[str],
    *,
    endpoint: str | None = None,
    region: str | None = None,
    include: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    cache: str | os.PathLike[str] | None = None,
    cache_size: int | str | None = None,
    link: bool = False,
    layout: Literal["hf"] | None = None,
    verify: Literal["crc32", "sha256"] = "crc32",
    load: Callable[[Update], object] | None = None,
    keep_previous: bool = False,
    url: str | None = None,
    key: str | None = None,
) -> Generator[Update, None, None]:
    """Yields the release that this worker should run, and then each new one, whole in a folder of its own under `dir`.

    An update's folder stays as it is until the caller has had a later update, and asks for another. `keep_previous`
    keeps it for one update more. `load` puts a release to use before it is yielded: if it raises, the last one stays
    in use, and it is called again later. An outage is waited out, and so is a later release that cannot be got.
    The other arguments are those of `pull`.
    """
    options = pull.options_of(dir, include, exclude, layout, link, None, verify, cache, cache_size)
    with Api(url, key) as api:
        service = PlanService(api, endpoint, None, region, layout)
        yield from Follower(os.fspath(dir), service, options, Observer(), load, keep_previous).updates()


class Follower:
    def __init__(
        self,
        dir: str,
        service: PlanService,
        options: Options,
        observer: Observer,
        load: Callable[[Update], object] | None,
        keep_previous: bool,
    ) -> None:
        self._service = service
        self._options = options
        self._observer = observer
        self._load = load
        self._keep_previous = keep_previous
        self._folders = ReleaseFolders(os.path.abspath(dir), observer.note)
        self._watcher = Watcher(service, observer.note)
        self._in_use: Update | None = None
        # The name of the folder that `keep_previous` keeps. A program may still read what an earlier run handed over.
        self._previous = self._folders.current if keep_previous else None
        # The last release that was got ready. The next one is likeliest to be close to it.
        self._newest: str | None = None
        # A `load` that failed may have left the worker between two releases, so even the one in use is loaded again.
        self._is_unsettled = False
        # The release whose failure has been reported, which further tries do not repeat.
        self._failed: str | None = None

    @property
    def _running(self) -> str | None:
        return self._in_use.release if self._in_use else None

    def updates(self) -> Generator[Update, None, None]:
        with closing(self._watcher), self._folders.leased():
            while True:
                update = self._next()
                self._folders.switch_to(self._name_of(update.release))
                if self._keep_previous and self._running and update.release != self._running:
                    self._previous = self._name_of(self._running)
                self._in_use = update
                self._watcher.report(update.release)
                yield update

    def _next(self) -> Update:
        failures, has_skipped = 0, False
        while True:
            release, update = self._await_release(), None
            is_update = self._newest is not None
            try:
                update = self._prepare(release, is_update)
                # Not twice in a row, or a worker would never move on while releases come faster than it pulls them.
                if self._is_superseded(release) and (not has_skipped or self._watcher.wanted == self._running):
                    has_skipped = True
                    continue
                if self._load:
                    self._is_unsettled = True
                    self._load(update)
                    self._is_unsettled = False
                self._failed = None
                if self._in_use:
                    start_thread("report", partial(report_update, self._service, release, False, update.result))
                return update
            except Exception as error:
                code = error.code if isinstance(error, WarmstartError) else None
                # A release that is `gone` has been superseded.
                is_blameless = not update and (isinstance(error, Unreachable) or code == "gone")
                # A cold start's pull has reported its own failure.
                if not is_blameless and (update or is_update) and self._failed != release:
                    self._failed = release
                    report_update(self._service, release, True, update.result if update else {})
                if not (self._in_use or update or is_blameless or code in _PASSING):
                    raise
                failures = 0 if self._await_retry(release, failures, message_of(error)) else failures + 1

    def _is_superseded(self, release: str) -> bool:
        return self._watcher.wanted not in (None, release)

    def _is_abandoned(self, release: str, ready_at: float) -> bool:
        is_hung = time.monotonic() - ready_at > _HUNG_AFTER_S
        return self._is_superseded(release) and (self._watcher.wanted == self._running or is_hung)

    def _await_retry(self, release: str, failures: int, problem: str) -> bool:
        """Says whether news from the service has cut the wait short."""
        seconds = min(_FIRST_RETRY_S * 2 ** min(failures, 10), _LONGEST_RETRY_S) * random.uniform(0.5, 1)
        self._observer.note(f"{release} is not in use yet, and is tried again in {math.ceil(seconds)} s. {problem}")
        wanted = self._watcher.wanted
        return self._watcher.until(lambda: self._is_superseded(release) or self._watcher.wanted != wanted, seconds)

    def _await_release(self) -> str:
        """Waits until there is a release to move to, and meanwhile removes the folders that are no longer needed."""
        while True:
            # At the start, what an earlier run has left may still be of use.
            if self._in_use:
                self._tidy()
            if self._watcher.until(self._due, _TIDY_EVERY_S) and (release := self._due()):
                return release

    def _tidy(self) -> None:
        due = self._due()
        try:
            self._folders.keep_only([*self._handed_over(), *self._names_of(due, due and self._newest)])
        except OSError as error:
            # A disk that is too full even for this is met again by the next pull, which says so.
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise

    def _due(self) -> str | None:
        if wanted := self._watcher.wanted:
            return wanted if wanted != self._running or self._is_unsettled else None
        # A worker that starts while the service is away goes on with what it last ran.
        current = self._folders.current if self._watcher.is_away and not self._in_use else None
        state = read_state(self._folders.path_of(current)) if current else None
        return state["release"] if state and state.get("target") == self._service.target else None

    def _prepare(self, release: str, is_update: bool) -> Update:
        service, (note, progress) = self._service, self._observer
        options = self._options._replace(release=release, shares_files=True, is_update=is_update)
        path = self._folders.path_of(name := self._name_of(release))
        with self._sparing_linked():
            result = self._folders.prepare(
                name,
                self._names_of(self._newest, self._running),
                self._handed_over(),
                lambda: pull.Update(path, service, options, note, partial(progress, "downloading")).run(),
            )
        self._newest = release
        before = None if self._is_unsettled else self._in_use
        return Update(path, result, service, options, before, partial(self._is_abandoned, release, time.monotonic()))

    def _handed_over(self) -> list[str]:
        """The names of the folders that the caller may be reading."""
        return [*self._names_of(self._running), *filter(None, [self._previous])]

    def _sparing_linked(self) -> AbstractContextManager[object]:
        """The folders in use may have symbolic links into the cache, which a pull must not break to make room."""
        if not (self._options.link and (root := first_given(self._options.cache, "WARMSTART_CACHE"))):
            return nullcontext()
        names = filter(None, [self._folders.current, *self._handed_over()])
        states = filter(None, (read_state(self._folders.path_of(name)) for name in names))
        digests = {pulled["digest"] for state in states for pulled in state["files"]}
        return DiskCache(root, None, self._observer.note).index.leased(digests)

    def _names_of(self, *releases: str | None) -> list[str]:
        return [self._name_of(release) for release in releases if release]

    def _name_of(self, release: str) -> str:
        """Followers that take different files of a release, or take them in different ways, have a folder each."""
        if not re.fullmatch(r"rel-\w+", release):
            raise bad_plan(f"{quoted(release)} is not a release's id")
        asked = self._options
        way = ["\n".join(asked.include), "\n".join(asked.exclude), asked.layout or "", "link" if asked.link else ""]
        return f"{release}.{sha256_hex(chr(0).join(way))[:8]}" if any(way) else release
