"""The compact form's decoder, on the vectors that both clients share and on seeded damage."""

import json
import random
import struct
import tracemalloc
import zlib
from base64 import b64decode
from contextlib import suppress
from itertools import product
from pathlib import Path

import pytest
from warmstart.checksums import BLOCK_BYTES, block_count, block_length
from warmstart.compact.block_index import DELTA_FORMAT, WIDTHS, BadCoding, BlockIndex
from warmstart.compact.decode import decode_block
from warmstart.compact.planes import Packed, by_shifts, by_slices
from warmstart.plans import check_files

VECTORS, DELTA_VECTORS = (
    json.loads((Path(__file__).parents[2] / f"test/{form}-vectors.json").read_bytes()) for form in ("compact", "delta")
)


def each(group, vectors=VECTORS):
    return pytest.mark.parametrize("case", vectors[group], ids=lambda case: case["name"])


def decoded(method, coded, length, reference=b""):
    """Decodes to an odd address, as into a tensor that follows a header of any length."""
    memory = bytearray(length + 2)
    memory[1 : 1 + len(reference)] = reference
    decode_block(method, memoryview(coded), memoryview(memory)[1:-1])
    assert memory[0] == memory[-1] == 0
    return memory[1:-1]


def encoded(plain, width):
    planes = [plain[plane::width] for plane in range(width)]
    deflaters = [zlib.compressobj(wbits=-15, strategy=zlib.Z_RLE) for _ in planes]
    bodies = [min(plane, z.compress(plane) + z.flush(), key=len) for plane, z in zip(planes, deflaters, strict=True)]
    return b"".join(struct.pack(">I", len(body)) + body for body in bodies)


def damaged(chance, data):
    at, noise = chance.randrange(len(data)), chance.randbytes(chance.randint(1, 4))
    overwritten, flipped = data[:at] + noise + data[at + len(noise) :], bytearray(data)
    flipped[at] ^= 1 << chance.randrange(8)
    return chance.choice([data[:at], data[:at] + noise + data[at:], overwritten, bytes(flipped)])


@each("blocks")
def test_a_block(case):
    plain = b64decode(case["plain"])
    assert decoded(case["method"], b64decode(case["coded"]), len(plain)) == plain


@each("badBlocks")
def test_a_bad_block_is_refused(case):
    with pytest.raises(BadCoding):
        decoded(case["method"], b64decode(case["coded"]), case["length"])


@each("indexes")
def test_an_index(case):
    index, blocks = BlockIndex(b64decode(case["index"]), case["size"]), range(block_count(case["size"]))
    assert [index.method_of(block) for block in blocks] == case["methods"]
    assert [*(index.range_of(blocks[block:]).start for block in blocks), index.object_size] == case["offsets"]


@each("badIndexes")
def test_a_bad_index_is_refused(case):
    with pytest.raises(BadCoding):
        BlockIndex(b64decode(case["index"]), case["size"])


@each("blocks", DELTA_VECTORS)
def test_a_block_of_a_delta(case):
    plain, coded, reference = (b64decode(case[field]) for field in ("plain", "coded", "reference"))
    assert decoded(case["method"], coded, len(plain), reference) == plain
    # Damage is refused, or stays in its place.
    chance = random.Random(case["name"])
    for _ in range(200 if coded else 0):
        with suppress(BadCoding):
            decoded(case["method"], damaged(chance, coded), len(plain), reference)


@each("badBlocks", DELTA_VECTORS)
def test_a_bad_block_of_a_delta_is_refused(case):
    with pytest.raises(BadCoding):
        decoded(case["method"], b64decode(case["coded"]), case["length"])


@each("indexes", DELTA_VECTORS)
def test_an_index_of_a_delta(case):
    entries, blocks = b64decode(case["index"]), range(block_count(case["size"]))
    index = BlockIndex(entries, case["size"], DELTA_FORMAT)
    assert [index.method_of(block) for block in blocks] == case["methods"]
    assert [*(index.range_of(blocks[block:]).start for block in blocks), index.object_size] == case["offsets"]
    with pytest.raises(BadCoding):
        BlockIndex(entries, case["size"])


@each("badIndexes", DELTA_VECTORS)
def test_a_bad_index_of_a_delta_is_refused(case):
    with pytest.raises(BadCoding):
        BlockIndex(b64decode(case["index"]), case["size"], DELTA_FORMAT)


@each("plannedDeltas", DELTA_VECTORS)
def test_a_plan_keeps_only_a_sound_delta(case):
    file = DELTA_VECTORS["planFile"]
    file = file | {"delta": file["delta"] | case["change"]}
    check_files([file], is_signed=False)
    assert ("delta" in file) == case["isKept"]


@pytest.mark.parametrize("width", WIDTHS)
def test_blocks_of_any_length_come_back(width):
    chance = random.Random(width)
    for length in [*range(1, 10), *range(4093, 4098), BLOCK_BYTES - 1, BLOCK_BYTES]:
        plain = bytearray(chance.randbytes(length))
        plain[1::width] = plain[1::width].translate(b"<=\xbc\xbd" * 64)
        assert decoded(width, encoded(plain, width), length) == plain


@pytest.mark.parametrize("interleave", [by_slices, by_shifts])
@pytest.mark.parametrize("width", WIDTHS)
def test_planes_are_put_together_in_either_way(interleave, width):
    for length in [*range(1, 10), *range(70_000, 70_004)]:
        plain, block = random.Random(length).randbytes(length), memoryview(bytearray(length + 1))[1:]
        interleave([memoryview(plain[plane::width]) for plane in range(width)], block)
        assert block == plain


@pytest.mark.parametrize("interleave", [by_slices, by_shifts])
@pytest.mark.parametrize("width", WIDTHS)
def test_any_plane_may_be_packed(interleave, width):
    chance = random.Random(width)
    for length, number in product(range(1000, 1008), range(width)):
        table, plain = chance.randbytes(16), bytearray(chance.randbytes(length))
        count = len(plain[number::width])
        pairs = chance.randbytes((count + 1) // 2)
        plain[number::width] = [table[nibble] for pair in pairs for nibble in divmod(pair, 16)][:count]
        planes, block = [memoryview(plain[k::width]) for k in range(width)], memoryview(bytearray(length + 1))[1:]
        planes[number] = Packed(count, table, memoryview(b""), pairs)
        interleave(planes, block)
        assert block == plain


@each("blocks")
def test_a_damaged_block_is_refused_or_stays_in_its_place(case):
    chance, length, refused = random.Random(case["name"]), len(b64decode(case["plain"])), 0
    for _ in range(500):
        try:
            decoded(case["method"], damaged(chance, b64decode(case["coded"])), length)
        except BadCoding:
            refused += 1
    assert refused > 100


@each("indexes")
def test_a_damaged_index_is_refused_or_asks_for_no_more_than_the_plain_block(case):
    chance, size = random.Random(case["name"]), case["size"]
    for _ in range(500):
        with suppress(BadCoding):
            index = BlockIndex(damaged(chance, b64decode(case["index"])), size)
            for block in range(block_count(size)):
                assert 0 < len(index.range_of(range(block, block + 1))) <= block_length(size, block)


def test_a_bomb_takes_no_more_memory_than_a_block():
    bomb = encoded(bytes(16 * BLOCK_BYTES), 1)
    tracemalloc.start()
    try:
        with pytest.raises(BadCoding):
            decoded(1, bomb, BLOCK_BYTES)
        assert tracemalloc.get_traced_memory()[1] < 3 * BLOCK_BYTES
    finally:
        tracemalloc.stop()
