"""Gives the Python client's parsers the cases in a JSON file, and prints their results. A refusal is null."""

import base64
import json
import sys
import tempfile
from pathlib import Path

from warmstart import WarmstartError
from warmstart.folder.unpack import unpack
from warmstart.globs import is_selected
from warmstart.paths import flaw_of
from warmstart.quantities import parse_duration, parse_size
from warmstart.writing.upload import parse_place


def members_of(tar):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pack").write_bytes(base64.b64decode(tar))
        return [member.path for member in unpack(f"{folder}/pack", "venv", f"{folder}/out")]


PARSERS = {
    "size": parse_size,
    "duration": lambda text: round(parse_duration(text) * 1000, 3),
    "place": parse_place,
    "path": lambda path: flaw_of(path) is None or None,
    "glob": lambda case: [path for path in case["paths"] if is_selected(path, [case["glob"]], [])],
    "pack": members_of,
}


def unless_refused(case):
    try:
        return PARSERS[sys.argv[1]](case)
    except WarmstartError:
        return None


print(json.dumps(list(map(unless_refused, json.loads(Path(sys.argv[2]).read_bytes())))))
