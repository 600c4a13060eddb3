import os
import re
from typing import TypedDict, cast

from ..api import Api, given, segment
from ..errors import WarmstartError, quoted
from ..paths import as_folder, check_path
from .deliver import write_to_bucket, write_to_volume
from .scan import scan, summed


class Uploaded(TypedDict):
    files: int
    bytes: int
    unchanged: int
    bytesTransferred: int


class _PathInfo(TypedDict):
    volumeKind: str
    isFolder: bool


def parse_place(text: str) -> tuple[str, str]:
    """Reads `vol://VOLUME/PATH`. Slashes around the path mean nothing, and all else in it is as typed."""
    match = re.fullmatch(r"\s*vol://([^/]*)(.*)", text, re.I | re.S)
    if not match or not match[1].strip():
        hint = "Write it like vol://global/some/path."
        raise WarmstartError("invalid", f"{quoted(text)} is not a place on a volume.", hint)
    if path := match[2].strip("/"):
        check_path(path)
    return match[1].strip(), path


def upload(
    source: str | os.PathLike[str],
    destination: str,
    *,
    if_absent: bool = False,
    if_etag: str | None = None,
    content_type: str | None = None,
    url: str | None = None,
    key: str | None = None,
) -> Uploaded:
    """Writes a file, or all that is in a folder, to `vol://VOLUME/PATH`.

    A file goes into the destination if that is a folder or ends in a slash, and otherwise takes its name. With
    `if_absent` or `if_etag`, a path that is taken or has changed fails with the code `precondition_failed`.
    """
    location = os.fspath(source)
    volume, path = parse_place(destination)
    with Api(url, key) as api:
        place = cast(_PathInfo, api.call("GET", f"/volumes/{segment(volume)}/path?path={segment(path)}"))
        if not os.path.isdir(location) and (place["isFolder"] or destination.endswith("/") or not path):
            path = as_folder(path) + os.path.basename(location)
        files = [summed(file) for file in list(scan(location, path))]
        if not files:
            raise WarmstartError("bad_source", f"{location} has no files.")
        write = write_to_bucket if place["volumeKind"] == "external" else write_to_volume
        terms = given(ifAbsent=if_absent or None, ifEtag=if_etag, contentType=content_type)
        unchanged, sent = write(api, volume, files, terms)
    size = sum(file.size for file in files)
    return {"files": len(files), "bytes": size, "unchanged": unchanged, "bytesTransferred": sent}
