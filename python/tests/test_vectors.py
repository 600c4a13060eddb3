"""The cases on which this client and the TypeScript one must agree."""

import json
from pathlib import Path

import pytest
from warmstart import WarmstartError
from warmstart.checksums import BLOCK_BYTES, block_sums, crc32, digest_at
from warmstart.paths import flaw_of
from warmstart.plans import target_id
from warmstart.quantities import parse_size
from warmstart.writing.from_folder import is_named_as_data
from warmstart.writing.left_out import clutter_on, credential_on, is_private_key

VECTORS = json.loads((Path(__file__).parents[2] / "test/vectors.json").read_bytes())
PUBLISHING = json.loads((Path(__file__).parents[2] / "test/publish-vectors.json").read_bytes())


@pytest.mark.parametrize("case", VECTORS["checksums"])
def test_checksums(case, tmp_path):
    size = case["size"]
    content = memoryview(bytes(range(251)) * (size // 251 + 1))[:size]
    (tmp_path / "file").write_bytes(content)
    assert digest_at(str(tmp_path / "file"), size) == case["digest"]
    sums = tuple(crc32(content[at : at + BLOCK_BYTES], 0) for at in range(0, size, BLOCK_BYTES))
    assert sums == block_sums(case["crc32"])


@pytest.mark.parametrize("case", VECTORS["paths"])
def test_paths(case):
    assert (flaw_of(case["path"]) is None) == case["isValid"]


@pytest.mark.parametrize("case", VECTORS["sizes"])
def test_sizes(case):
    if case["bytes"] is None:
        with pytest.raises(WarmstartError, match="is not a size"):
            parse_size(case["text"])
    else:
        assert parse_size(case["text"]) == case["bytes"]


@pytest.mark.parametrize("case", VECTORS["targets"])
def test_targets(case):
    assert target_id(case["url"], case["route"], case["key"]) == case["id"]


def test_what_a_publish_makes_of_names_and_starts():
    names, starts = PUBLISHING["names"], PUBLISHING["starts"]
    every = [path for paths in names.values() for path in paths]
    assert list(filter(clutter_on, every)) == names["clutter"]
    assert [path for path in every if credential_on(path, lambda _: False)] == names["credentials"]
    assert list(filter(is_named_as_data, every)) == names["data"]
    assert [start for start in starts["keys"] + starts["other"] if is_private_key(start.encode())] == starts["keys"]
