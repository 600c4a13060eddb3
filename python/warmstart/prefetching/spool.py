"""What the two spools have in common. A spool downloads ahead of its readers, and keeps the bytes until they read."""

from collections.abc import Sequence
from typing import NamedTuple

from ..errors import quoted
from ..plans import PAGE_FILES, PlanFile, PlanService, bad_plan
from ..quantities import in_pages
from ..report import PullReporter

# A file, and the byte ranges of it that will be read, each as its start and end.
Want = tuple[PlanFile, Sequence[tuple[int, int]]]


class ClaimLost(OSError):
    """The spool no longer holds anything for this reader, which has to claim the rest again."""


class Access(NamedTuple):
    """A release, and the way to its bytes."""

    service: PlanService
    release: str
    reporter: PullReporter
    # Those of its plans. A call that resolves for itself has them already, so they are not notes.
    warnings: set[str]

    def sign(self, files: Sequence[PlanFile], chunks: bool | None = None, has_bases: bool = False) -> list[PlanFile]:
        """The same files, with their sources."""
        signed: dict[str, PlanFile] = {}
        for page in in_pages([file["path"] for file in files], PAGE_FILES):
            plan = self.service.resolve(release=self.release, paths=page, chunks=chunks, has_bases=has_bases)
            signed.update((file["path"], file) for file in plan["files"])
            self.warnings.update(plan.get("warnings", []))
        for file in files:
            if file["path"] not in signed or signed[file["path"]]["digest"] != file["digest"]:
                raise bad_plan(f"{quoted(file['path'])} is not the file that it listed")
        return [signed[file["path"]] for file in files]


def whole(files: Sequence[PlanFile]) -> list[Want]:
    return [(file, [(0, file["size"])]) for file in files if file["size"]]
