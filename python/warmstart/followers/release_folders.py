"""A followed folder: `releases/NAME/` for each release, and the link `current`. See docs/reference/formats.md."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from ..errors import Note, WarmstartError
from ..local.files import is_folder, names_in, new_token, remove, stats_at, writing_to
from ..local.lock import heartbeat, with_locks
from ..local.process import at_exit, cleaning_up_on_signals
from ..paths import STATE_FOLDER
from ..quantities import T
from .sharing import make_read_only, share_files

_RELEASES, _CURRENT = "releases", "current"
_HEARTBEAT_S = 5.0
# Long, since a follower's heartbeat may stand still while it loads a model.
_DEAD_AFTER_S = 120.0


class ReleaseFolders:
    """One follower's use of the folder. Its lease names the releases' folders that no other follower may remove."""

    def __init__(self, dir: str, note: Note) -> None:
        self._dir = dir
        self._note = note
        self._link = f"{dir}/{_CURRENT}"
        self._leases = f"{dir}/{STATE_FOLDER}/followers"
        self._lease = f"{self._leases}/{new_token()}"

    @contextmanager
    def leased(self) -> Iterator[None]:
        if stats_at(self._link) and not os.path.islink(self._link):
            message = f"{self._link} is in the way of the link to the release in use."
            raise WarmstartError("conflict", message, "Move it, or use another folder.")
        with cleaning_up_on_signals(), at_exit(lambda: remove(self._lease)):
            with writing_to(self._dir):
                for folder in (self._lease, f"{self._dir}/{_RELEASES}"):
                    os.makedirs(folder, exist_ok=True)
            with heartbeat(_HEARTBEAT_S, lambda: os.utime(self._lease)):
                yield

    def path_of(self, name: str) -> str:
        return f"{self._dir}/{_RELEASES}/{name}"

    @property
    def current(self) -> str | None:
        """The name of the folder that was last handed over."""
        with suppress(OSError):
            return os.path.basename(os.readlink(self._link))
        return None

    def prepare(self, name: str, earlier: Sequence[str], kept: Sequence[str], pull: Callable[[], T]) -> T:
        """Has `pull` complete a folder, which starts with the files of the first of `earlier` that is there.

        Only it and `kept` are held afterwards.
        """

        def work(drafts: str) -> T:
            self._hold([name, *kept])
            if not is_folder(path := self.path_of(name)):
                folders = (self.path_of(each) for each in [*earlier, self.current] if each)
                # Before its first follower, plain pulls may have filled the folder itself.
                share_files(next(filter(is_folder, folders), self._dir), draft := f"{drafts}/{new_token()}", drafts)
                os.rename(draft, path)
            self._remove_unused(drafts)
            result = pull()
            make_read_only(path, drafts)
            return result

        return self._with_lock(work)

    def switch_to(self, name: str) -> None:
        """Points `current` at a folder, in one step."""
        draft = f"{self._dir}/{STATE_FOLDER}/{_CURRENT}.{new_token()}"
        os.symlink(f"{_RELEASES}/{name}", draft)
        os.rename(draft, self._link)

    def keep_only(self, names: Sequence[str]) -> None:
        """Lets go of all other folders, and removes those that nobody holds."""
        self._hold(names)
        if self._unused():
            self._with_lock(self._remove_unused)

    def _hold(self, names: Sequence[str]) -> None:
        for name in names:
            os.makedirs(f"{self._lease}/{name}", exist_ok=True)
        for name in set(names_in(self._lease)).difference(names):
            remove(f"{self._lease}/{name}")

    def _unused(self) -> list[str]:
        used = {self.current}
        for token in names_in(self._leases):
            stats = stats_at(lease := f"{self._leases}/{token}")
            if lease != self._lease and stats and time.time() - stats.st_mtime > _DEAD_AFTER_S:
                remove(lease)
            used.update(names_in(lease))
        names = set(names_in(f"{self._dir}/{_RELEASES}")) - used
        return [name for name in names if name.startswith("rel-") and is_folder(f"{self.path_of(name)}/{STATE_FOLDER}")]

    def _remove_unused(self, drafts: str) -> None:
        """A folder loses its name first, so that none is ever found half removed."""
        for name in self._unused():
            os.rename(self.path_of(name), leaving := f"{drafts}/{new_token()}")
            remove(leaving)

    def _with_lock(self, work: Callable[[str], T]) -> T:
        """A folder is first held, and is removed, only under this lock. `work` gets a place for what is half made."""
        lock, waiting = f"{self._dir}/{STATE_FOLDER}/following", f"Waiting for another follower of {self._dir}."
        return with_locks([lock], lambda locks: work(locks.held[lock].folder), lambda: self._note(waiting))
