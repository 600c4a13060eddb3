"""Gives the Python client's parsers the cases in a JSON file, and prints their results. A refusal is null."""

import base64
import json
import stat
import sys
import tempfile
from pathlib import Path

from warmstart import WarmstartError
from warmstart.folder.unpack import unpack
from warmstart.globs import is_selected
from warmstart.names import parse_hub_address, parse_mount, parse_place
from warmstart.paths import flaw_of
from warmstart.quantities import parse_duration, parse_size
from warmstart.writing.packs import headers_of
from warmstart.writing.scan import LocalFile


def members_of(tar):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pack").write_bytes(base64.b64decode(tar))
        return [member.path for member in unpack(f"{folder}/pack", "venv", f"{folder}/out")]


def header_of(case):
    kind = {"File": stat.S_IFREG, "Directory": stat.S_IFDIR, "SymbolicLink": stat.S_IFLNK}[case["type"]]
    entry = LocalFile("", "", case["size"], None, mode=kind | case["mode"], target=case.get("target", ""))
    return headers_of(entry, case["path"]).hex()


PARSERS = {
    "size": parse_size,
    "duration": lambda text: round(parse_duration(text) * 1000, 3),
    "place": parse_place,
    "path": lambda path: flaw_of(path) is None or None,
    "glob": lambda case: [path for path in case["paths"] if is_selected(path, [case["glob"]], [])],
    "pack": members_of,
    "header": header_of,
    "mount": parse_mount,
    "repo": parse_hub_address,
}


def unless_refused(case):
    try:
        return PARSERS[sys.argv[1]](case)
    except WarmstartError:
        return None


print(json.dumps(list(map(unless_refused, json.loads(Path(sys.argv[2]).read_bytes())))))
