"""What a follower hands over."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ..folder.pull import Result
from ..folder.state import Options
from ..globs import as_list
from ..plans import PlanService

if TYPE_CHECKING:
    import torch  # type: ignore[import-not-found, unused-ignore]


class Update:
    """A release that is whole in a folder of its own."""

    def __init__(
        self,
        path: str,
        result: Result,
        service: PlanService,
        options: Options,
        before: Update | None,
        is_abandoned: Callable[[], bool],
    ) -> None:
        # It stays as it is until the caller has had a later update, and asks for another.
        self.path = Path(path)
        self.release = result["release"]
        self.models = result["models"]
        # What `pull --json` would print: the bytes that were fetched, and whether the service was away.
        self.result = result
        # For `load`: whether it should give up, since the worker is to go back, or has long been due another release.
        self.is_abandoned = is_abandoned
        self._service = service
        self._options = options
        self._before = before and (before.release, str(before.path))

    def __repr__(self) -> str:
        return f"Update(release={self.release!r}, path={str(self.path)!r})"

    def tensors(
        self,
        framework: Literal["numpy", "torch"] = "numpy",
        *,
        rank: int = 0,
        world_size: int = 1,
        split: Literal["tensors", "slices"] = "tensors",
        pattern: str | Sequence[str] | None = None,
        names: Sequence[str] | None = None,
        layers: range | tuple[int, int] | None = None,
        variant: str | None = None,
        subfolder: str | None = None,
        include: str | Sequence[str] | None = None,
        exclude: str | Sequence[str] | None = None,
        max_memory: int | str | None = None,
        device: str | int | torch.device | None = None,
    ) -> Generator[tuple[str, object], None, None]:
        """Yields `(name, tensor)` for those that differ from the update before this one: every one, in the first.

        The arguments are those of `warmstart.tensors`. It reads one at a time, and so is within any `max_memory`.
        """
        # Imported here, so that a worker which wants only folders does not pay for them.
        from ..memory.stream import check_framework, tensor_request
        from .changed_tensors import ReleaseFolder, changed_tensors

        check_framework(framework, device)
        request = {
            "include": as_list(include) or self._options.include or None,
            "exclude": as_list(exclude) or self._options.exclude or None,
            "tensors": tensor_request(rank, world_size, split, pattern, names, layers, variant, subfolder),
        }
        now = ReleaseFolder(self.release, str(self.path))
        before = ReleaseFolder(*self._before) if self._before else None
        return changed_tensors(self._service, now, before, request, framework, device)
