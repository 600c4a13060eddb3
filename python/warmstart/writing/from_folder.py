"""Lists what a publish takes from this machine, as client/library/local/scan.ts does."""

import os
import re
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import WarmstartError, bad_source
from ..globs import matches
from ..local.files import opened, stamp_of
from ..paths import TOP_PACK, as_folder, check_path, folders_in
from .left_out import globs_naming, holds_credentials, is_clutter
from .scan import Ancestors, LocalFile, follow, list_folder, unreadable
from .source import Source

_MAX_VERSION_FILES = 250_000
_MAX_PACK_ENTRIES = 500_000
_WEIGHTS = re.compile(
    r"\.(safetensors|gguf|ggml|onnx|onnx_data|pt|pth|ckpt|bin|h5|keras|msgpack|npz|ot|pb|tflite|nemo|pdparams|engine"
    r"|plan)\Z",
    re.I,
)
# What trainers and tokenizers save beside the weights, with the same endings.
_COMPANIONS = re.compile(
    r"(^|/)(training_args|optimizer|scheduler|scaler|rng_state|tokenizer|vocab)([._-][^/]*)?\.\w+\Z", re.I
)
_OTHER_DATA = re.compile(r"\.(json|jsonl|txt|pbtxt|md|ya?ml|toml|csv|model|jinja|png|jpe?g)\Z", re.I)
# A script, ELF, and Mach-O for one processor or several.
_PROGRAM_STARTS = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


def scan_folder(source: Source, packs: Sequence[str]) -> None:
    """Fills `source` from a folder or a file. Outside packs, links are followed, as a Hugging Face cache needs."""
    source.packs = {path: [] for path in _pack_paths(source.name, packs)}
    walk = _Walk(source)
    walk.run()
    for path, entries in source.packs.items():
        _check_pack(path, entries)
    executables = _executables_among(walk.loose)
    source.files = sorted(
        file._replace(kind="executable") if file.path in executables else file for file in source.files
    )


class _Walk:
    """Sorts each entry under a source into one of its lists."""

    def __init__(self, source: Source) -> None:
        self._source = source
        # All the files outside packs, selected or not.
        self.loose: list[LocalFile] = []
        # The folders of credentials that `include` names, each with the globs that do.
        self._named: dict[str, list[str]] = {}

    def run(self) -> None:
        name = self._source.name
        stats = follow(name)
        is_folder = stat.S_ISDIR(stats.st_mode)
        top = Path(name) if is_folder else Path(name).parent
        self._source.prefix = os.path.join(top, "") if top.parts else ""
        if is_folder:
            self._enter(name, "", stats, ())
        else:
            self._visit(os.path.basename(name), ())

    def _enter(self, location: str, path: str, stats: os.stat_result, above: Ancestors) -> int:
        """Visits all that is in a folder, and gives how many entries it has."""
        source = self._source
        names, inner = list_folder(location, stats, above)
        pack = next((pack for pack in source.packs if as_folder(path).startswith(as_folder(pack))), None)
        for name in names:
            text = os.fsencode(name).decode(errors="replace")
            child = as_folder(path) + text
            if is_clutter(name):
                source.clutter.append(child)
            elif matches(child, source.exclude):
                source.deselected.append(child)
            elif text != name:
                raise bad_source(f"The name of {source.prefix}{child} is not UTF-8.", "Rename it, or --exclude it.")
            elif pack:
                self._visit_packed(child, inner, source.packs[pack])
            else:
                self._visit(child, inner)
        return len(names)

    def _visit(self, path: str, above: Ancestors) -> None:
        source, location = self._source, self._source.prefix + path
        try:
            stats = follow(location)
        except WarmstartError:
            if source.selects(path) and not self._is_credential(path, is_folder=False):
                raise
            source.deselected.append(path)
            return
        if self._is_credential(path, is_folder=stat.S_ISDIR(stats.st_mode)):
            return
        if stat.S_ISDIR(stats.st_mode):
            if self._enter(location, path, stats, above) == 0 and source.selects(path):
                check_path(path)
                source.empty_folders.append(path)
            return
        file = LocalFile(path, location, stats.st_size, stamp_of(stats), mode=stats.st_mode)
        if is_file := stat.S_ISREG(stats.st_mode):
            self.loose.append(file)
        if not source.selects(path):
            source.deselected.append(path)
        elif not is_file:
            source.clutter.append(path)
        else:
            check_path(path)
            source.files.append(file)
            if len(source.files) + len(source.packs) > _MAX_VERSION_FILES:
                hint = "Publish folders of small files with --pack, which makes each one file."
                raise bad_source(f"{source.name} has more than {_MAX_VERSION_FILES:,} files.", hint)

    def _visit_packed(self, path: str, above: Ancestors, entries: list[LocalFile]) -> None:
        source, location = self._source, self._source.prefix + path
        try:
            stats = os.lstat(location)
            target = os.fsencode(os.readlink(location)).decode(errors="replace") if stat.S_ISLNK(stats.st_mode) else ""
        except OSError as error:
            raise unreadable(location, error) from None
        is_folder, is_file = stat.S_ISDIR(stats.st_mode), stat.S_ISREG(stats.st_mode)
        if self._is_credential(path, is_folder=is_folder, follow=False):
            return
        if not source.selects(path):
            source.deselected.append(path)
        elif is_folder or is_file or target:
            size = stats.st_size if is_file else 0
            entries.append(LocalFile(path, location, size, stamp_of(stats), mode=stats.st_mode, target=target))
        else:
            source.clutter.append(path)
        if is_folder:
            self._enter(location, path, stats, above)

    def _is_credential(self, path: str, *, is_folder: bool, follow: bool = True) -> bool:
        """Whether it is left out as one, which is then noted."""
        source, location = self._source, self._source.prefix + path
        if not is_folder and not source.selects(path):
            return False
        # A virtual environment is often called .env. What is in it is still judged.
        if path in source.packs and os.path.exists(f"{location}/pyvenv.cfg"):
            return False
        globs = next((globs for folder, globs in self._named.items() if path.startswith(f"{folder}/")), None)
        if globs is None:
            if not holds_credentials(source.prefix, path, location, follow=follow):
                return False
            if (globs := globs_naming(path, source.include)) and is_folder:
                self._named[path] = globs
        if globs and (is_folder or matches(path, globs)):
            return False
        source.credentials.append(path)
        return True


def _pack_paths(folder: str, typed: Sequence[str]) -> list[str]:
    paths = list(dict.fromkeys(os.path.normpath(each.strip()) for each in typed))
    for path in paths:
        if path != TOP_PACK:
            check_path(path)
        if not stat.S_ISDIR(follow(folder if path == TOP_PACK else os.path.join(folder, path)).st_mode):
            raise bad_source(f"--pack {path} is not a folder of {folder}.")
        if outer := next((other for other in paths if other != path and path.startswith(as_folder(other))), None):
            raise bad_source(f"--pack {path} is inside --pack {outer}.", "Name only one of them.")
    return paths


def _check_pack(path: str, entries: list[LocalFile]) -> None:
    if all(stat.S_ISDIR(entry.mode) for entry in entries):
        raise bad_source(f"--pack {path} has no files.")
    names = [entry.path.removeprefix(as_folder(path)) for entry in entries]
    if len({*names, *folders_in(names)}) > _MAX_PACK_ENTRIES:
        message = f"--pack {path} has more than {_MAX_PACK_ENTRIES:,} entries."
        raise bad_source(message, "Pack the folders in it one by one.")
    for entry in entries:
        check_path(entry.path)


def is_named_as_data(path: str) -> bool:
    return bool(_OTHER_DATA.search(path) or (_WEIGHTS.search(path) and not _COMPANIONS.search(path)))


def _executables_among(files: list[LocalFile]) -> set[str]:
    """On exFAT and SMB every file looks executable, weights too. There a file counts if it starts as a program does."""
    marked = {file.path for file in files if file.mode & stat.S_IXUSR}
    if len(marked) < len(files) or not any(map(is_named_as_data, marked)):
        return marked
    return {file.path for file in files if not is_named_as_data(file.path) and _starts_as_program(file.location)}


def _starts_as_program(location: str) -> bool:
    # The globs may leave out one that cannot be read. If they do not, hashing it will say so.
    with suppress(OSError), opened(location) as descriptor:
        return os.read(descriptor, 4).startswith(_PROGRAM_STARTS)
    return False
