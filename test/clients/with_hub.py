"""Reads a model in each of huggingface_hub's ways, and asks for what is not there."""

import json
import sys
from pathlib import Path

from huggingface_hub import HfApi, HfFileSystem, get_hf_file_metadata, hf_hub_download, hf_hub_url, snapshot_download


def error_of(*args, **options):
    try:
        hf_hub_download(*args, **options)
    except Exception as error:
        return type(error).__name__


repo = sys.argv[1]
files = HfFileSystem()
with files.open(f"{repo}/big.bin") as big:
    big.seek(1_000_000)
    middle = big.read(16).hex()

found = {
    "whole": snapshot_download(repo),
    "patterned": snapshot_download(repo, allow_patterns="*.txt", ignore_patterns="deep/*", cache_dir=sys.argv[2]),
    "one": Path(hf_hub_download(repo, "small.txt", revision="prod")).read_text(),
    "etag": get_hf_file_metadata(hf_hub_url(repo, "big.bin")).etag,
    "top": sorted(path.removeprefix(f"{repo}/") for path in files.ls(repo, detail=False)),
    "globbed": len(files.glob(f"{repo}/**/*.txt")),
    "middle": middle,
    "tags": sorted(branch.name for branch in HfApi().list_repo_refs(repo).branches),
    "errors": [error_of("no/such", "a"), error_of(repo, "small.txt", revision="nope"), error_of(repo, "nope")],
}
print(json.dumps(found))
