"""What a publish has found at its source, and what it says of that."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from ..errors import bad_source, quoted
from ..globs import describe_selection, is_selected, matches
from ..paths import as_folder
from ..quantities import counted
from .scan import LocalFile

_TO_TAKE = "To publish one, name it: --include '*' --include NAME"
# How many paths are compared with a glob, to find one to suggest.
_MOST_CANDIDATES = 2000


@dataclass
class Source:
    # As it was typed.
    name: str
    include: Sequence[str]
    exclude: Sequence[str]
    # What comes before a file's path in its location.
    prefix: str = ""
    files: list[LocalFile] = field(default_factory=list)
    # The files, folders and links in each pack, by the pack's path.
    packs: dict[str, list[LocalFile]] = field(default_factory=dict)
    # Only those that hold nothing at all. A folder whose files were all left out is left out too.
    empty_folders: list[str] = field(default_factory=list)
    clutter: list[str] = field(default_factory=list)
    credentials: list[str] = field(default_factory=list)
    # What the globs passed over.
    deselected: list[str] = field(default_factory=list)

    def selects(self, path: str) -> bool:
        return is_selected(path, self.include, self.exclude)

    def check_not_empty(self, *, has_base: bool) -> None:
        if self.files or self.packs or (has_base and self.empty_folders):
            return
        if self.credentials:
            message = f"{self.name} has no files to publish, apart from credentials such as {min(self.credentials)}."
            raise bad_source(message, _TO_TAKE)
        if self.deselected:
            message = f"No file in {self.name} matches {describe_selection(self.include, self.exclude)}."
            raise bad_source(message, " ".join(self._unmatched()) or None)
        apart = f", apart from clutter such as {min(self.clutter)}" if self.clutter else ""
        raise bad_source(f"{self.name} has no files{apart}.")

    def notes(self) -> list[str]:
        clutter = sorted(set(self.clutter))
        # One of each name comes first, so that a hundred __pycache__ folders do not hide the rest.
        firsts = sorted({os.path.basename(path): path for path in reversed(clutter)}.values())
        return [
            *self._unmatched(),
            *([f"Left out: {_list_first(5, list(dict.fromkeys(firsts + clutter)))}."] if clutter else []),
            *describe_credentials(sorted(set(self.credentials))),
            *(note for pack, entries in self.packs.items() for note in _links_out(pack, entries)),
        ]

    def _unmatched(self) -> list[str]:
        taken = [file.path for files in (self.files, *self.packs.values()) for file in files]
        seen = sorted(taken + self.empty_folders + self.deselected + self.credentials)
        globs = [glob for glob in dict.fromkeys(self.include) if not any(matches(path, [glob]) for path in seen)]
        return [f"--include '{glob}' matches no file.{_suggestion(glob, seen[:_MOST_CANDIDATES])}" for glob in globs]


def describe_credentials(paths: list[str]) -> list[str]:
    return [f"Left out, as credentials: {_list_first(20, paths)}. {_TO_TAKE}"] if paths else []


def _list_first(most: int, paths: list[str]) -> str:
    return ", ".join(paths[:most]) + (f", and {len(paths) - most} more" if len(paths) > most else "")


def _suggestion(glob: str, paths: list[str]) -> str:
    letters = glob.replace("*", "").strip("/").lower()
    # After a star only the ending counts, so that `*.safetensor` is nearer to the weights than to their index.
    start = -len(letters) - 1 if glob.startswith("*") else 0

    def nearness(path: str) -> tuple[float, int]:
        names = [path] if "/" in letters else path.split("/")
        return max(SequenceMatcher(None, letters, name.lower()[start:]).ratio() for name in names), -len(path)

    return f" The nearest is {quoted(max(paths, key=nearness))}." if paths else ""


def _links_out(pack: str, entries: list[LocalFile]) -> list[str]:
    def leaves(link: LocalFile) -> bool:
        inside = os.path.join(os.path.dirname(link.path.removeprefix(as_folder(pack))), link.target)
        return os.path.normpath(inside).partition("/")[0] in ("", "..")

    if not (links := [entry.path for entry in entries if entry.target and leaves(entry)]):
        return []
    count = counted(len(links), "link")
    return [
        f"{links[0]} is a link that leads out of its pack ({count} in all). Workers get the link, and not its target."
    ]
