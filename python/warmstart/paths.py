from collections.abc import Iterable, Sequence

from .errors import WarmstartError, quoted

STATE_FOLDER = ".warmstart"
TOP_PACK = "."
# S3's limit on a key, and the longest file name that the filesystems of workers accept.
_MAX_PATH_BYTES = 1024
_MAX_SEGMENT_BYTES = 255


def flaw_of(path: str) -> str | None:
    if path == "":
        return "it is empty"
    if path.startswith("/"):
        return "it is absolute"
    if "\0" in path:
        return "it holds a NUL"
    try:
        encoded = path.encode()
    except UnicodeEncodeError:
        return "it is not valid Unicode"
    segments = encoded.split(b"/")
    if b".." in segments:
        return 'it has a ".." segment'
    if b"." in segments or b"" in segments:
        return 'it has an empty or "." segment'
    if path.partition("/")[0].lower() == STATE_FOLDER:
        return f"{STATE_FOLDER} is where a pull keeps its own state"
    if len(encoded) > _MAX_PATH_BYTES:
        return f"it is longer than {_MAX_PATH_BYTES} bytes"
    if max(map(len, segments)) > _MAX_SEGMENT_BYTES:
        return f"a name in it is longer than {_MAX_SEGMENT_BYTES} bytes"
    return None


def check_path(path: str) -> None:
    """Refuses a path that could leave its folder or could not be written there. Paths are never normalised."""
    if flaw := flaw_of(path):
        raise WarmstartError("invalid", f"The path {quoted(path)} cannot be used: {flaw}.")


def as_folder(path: str) -> str:
    """What the paths in a folder start with."""
    return "" if path in ("", TOP_PACK) else f"{path}/"


def folders_of(path: str) -> list[str]:
    """The folders that lead to a path: `a` and `a/b` for `a/b/c`."""
    segments = path.split("/")
    return ["/".join(segments[:count]) for count in range(1, len(segments))]


def folders_in(paths: Iterable[str]) -> list[str]:
    """Parents before their children."""
    return sorted({folder for path in paths for folder in folders_of(path)})


def collision_in(paths: Sequence[str]) -> str | None:
    """Says why these paths cannot share one folder, if they cannot."""
    files: set[str] = set()
    for path in paths:
        if path in files:
            return f"{quoted(path)} appears twice"
        files.add(path)
    both = next((folder for folder in folders_in(paths) if folder in files), None)
    return None if both is None else f"{quoted(both)} is both a file and a folder"
