"""A worker that stays up: it runs a call of `fetch` for each line that it reads, and prints the result as JSON."""

import json
import sys
from contextlib import ExitStack

import warmstart

held = []
blocks = ExitStack()


def fetch(paths, options):
    with warmstart.fetch(paths, **options) as found:
        return [path.read_text() for path in found]


def enter(paths, options):
    """Stays inside the `with`."""
    held.extend(blocks.enter_context(warmstart.fetch(paths, **options)))


def leave():
    """Gives what the held paths read as by now."""
    with blocks:
        return [path.read_text() for path in held]


for line in sys.stdin:
    name, *args = json.loads(line)
    try:
        result = globals()[name](*args)
    except warmstart.WarmstartError as error:
        result = {"code": error.code}
    print(json.dumps(result), flush=True)
