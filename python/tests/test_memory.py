import random
import sys

import numpy as np
import pytest
from warmstart.checksums import BLOCK_BYTES
from warmstart.memory.buffers import Buffers
from warmstart.memory.frameworks import wrapper_for

CONTENT = random.Random(0).randbytes(24 * BLOCK_BYTES)


def read_block(item, block):
    """Pauses where a reader waits for the network."""
    scratch, at = memoryview(bytearray(BLOCK_BYTES)), block * BLOCK_BYTES
    places = item.sink.places(block, scratch)
    yield True
    for place in places:
        place[:] = CONTENT[at : at + len(place)]
        at += len(place)
    assert at == (block + 1) * BLOCK_BYTES
    item.sink.keep(block, scratch)


@pytest.mark.parametrize("seed", range(30))
def test_tensors_come_whole_and_within_the_budget_in_whatever_order_blocks_do(seed):
    chance, tensors, end = random.Random(seed), [], 0
    for _ in range(7):
        offset = end + chance.choice([0, 0, 5, BLOCK_BYTES])
        end = offset + chance.choice([0, 1, 4000, BLOCK_BYTES, 2 * BLOCK_BYTES + 3])
        tensors.append({"offset": offset, "length": end - offset})
    budget, whole, reads, seen = chance.choice([1, BLOCK_BYTES, 5 * BLOCK_BYTES]), [], [], 0
    buffers = Buffers([{"crc32": "", "tensors": tensors}], budget, whole.append)
    while seen < len(tensors):
        buffers.admit(lambda item, blocks: reads.extend(read_block(item, block) for block in blocks))
        assert buffers.allocated <= budget or buffers.allocated in [tensor["length"] for tensor in tensors]
        if whole and (not reads or chance.random() < 0.5):
            slot, seen = whole.pop(), seen + 1
            assert bytes(buffers.hand_over(slot)) == CONTENT[slot.start : slot.end]
        elif not next(read := chance.choice(reads), False):
            reads.remove(read)


def test_bfloat16_is_widened_exactly_without_ml_dtypes(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    bits = np.arange(2**16, dtype=np.uint16)
    widened = wrapper_for("numpy", "BF16")(memoryview(bits.tobytes()), [256, 256])
    assert (widened.dtype, widened[0x3F, 0x80]) == (np.float32, 1.0)
    assert np.array_equal(widened.view(np.uint32).ravel(), bits.astype(np.uint32) * 2**16)
