"""Stands in for ComfyUI's server: it loads extensions in the same order, and does each thing on the same thread.

A request is a JSON list, of one of the functions below and its arguments.
"""

import asyncio
import json
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import folder_paths

extensions = list(Path(__file__).parent.glob("custom_nodes/*/"))
for extension in extensions:
    runpy.run_path(f"{extension}/prestartup_script.py")

import execution  # noqa: E402

for extension in extensions:
    assert "NODE_CLASS_MAPPINGS" in runpy.run_path(f"{extension}/__init__.py")

executor, worker = execution.PromptExecutor(), ThreadPoolExecutor(1)


async def validate(prompt):
    for kind, name in prompt:
        if kind != "embeddings" and not execution.as_node(execution.look_at_every_file, kind).get(name):
            raise ValueError(f"{name} is not in the list.")


def run(*loaders):
    prompt = [tuple(loader) for loader in loaders]
    asyncio.run(validate(prompt))
    worker.submit(executor.execute, prompt).result()
    return executor.result


def scan(kind):
    return worker.submit(execution.look_at_every_file, kind).result()


def script(kind, *names):
    """Calls loaders with no executor, as a workflow that was exported to Python does."""
    paths = [folder_paths.get_full_path_or_raise(kind, name) for name in names]
    return [Path(path).read_text() for path in paths]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        name, *inputs = json.loads(self.rfile.read(int(self.headers["content-length"])))
        try:
            answer = {"list": folder_paths.get_filename_list, "run": run, "scan": scan, "script": script}[name](*inputs)
        except Exception as error:
            answer = {"error": str(error)}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


server = HTTPServer(("127.0.0.1", int(sys.argv[-1])), Handler)
print("Listening", flush=True)
server.serve_forever()
