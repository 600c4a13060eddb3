"""A worker that compiles nothing: it writes the files that it is told to, and prints whether they were restored."""

import json
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import warmstart

scene = json.loads(sys.argv[1])
restored = []
for _ in range(scene.get("times", 1)):
    try:
        with warmstart.compile_cache(**scene.get("options", {})) as hit:
            restored.append(hit)
            for path, text in ({} if hit else scene.get("files", {})).items():
                file = Path(os.environ["HOME"], path)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(text)
            if scene.get("raises"):
                raise KeyError("the body's own")
    except KeyError as error:
        restored.append(error.args[0])
for _ in range(scene.get("forks", 0)):
    multiprocessing.get_context("fork").Process(target=signal.pause, daemon=True).start()
print(json.dumps(restored), flush=True)
