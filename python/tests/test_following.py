import random
from base64 import b64encode
from threading import RLock
from types import SimpleNamespace
from uuid import uuid4

import pytest
from warmstart.download.faults import Fault
from warmstart.download.fills import Fills
from warmstart.download.following import Following, Parts
from warmstart.download.lane import Lane
from warmstart.download.pacing import Pacing
from warmstart.download.spans import Item, Span, SpanQueue

MIB = 2**20


def new_url():
    return f"https://{uuid4()}"


def file_of(name, blocks):
    crc32, home = b64encode(bytes(4 * blocks)).decode(), {"kind": "global", "url": f"https://home/{name}"}
    return {"path": name, "size": blocks * MIB, "crc32": crc32, "fill": name, "sources": [home]}


def answer(*fills):
    """Each fill is its state, and the first blocks of its pieces, which are 8 blocks long."""

    def pieces(starts):
        return [{"offset": at * MIB, "length": 8 * MIB, "url": f"https://near/{at}"} for at in starts]

    progress = [{"state": state, "pieces": pieces(starts), "bytesPerSecond": 0} for state, *starts in fills]
    return {"region": "eu-1", "isAlone": False, "fills": progress}


def asked(fills):
    return [
        (each["fill"], *[(run["offset"] // MIB, (run["offset"] + run["length"]) // MIB) for run in each["wanted"]])
        for each in fills.request_for(fills.needs())["fills"]
    ]


def test_every_shards_header_is_asked_for_before_the_rest_of_the_first():
    fills = Fills(new_url())
    first, second, _ = (fills.want(file_of(name, 32), [range(32)]) for name in "abc")
    for fill, blocks in [(first, range(1)), (second, range(1)), (first, range(1, 16))]:
        fills.hurry(fill, blocks)
    assert asked(fills) == [("a", (0, 1)), ("b", (0, 1)), ("c", (0, 32))]
    fills.note([first, second], answer(["moving", 0], ["moving", 0]))
    assert asked(fills) == [("a", (8, 16), (16, 32)), ("b", (8, 32)), ("c", (0, 32))]


def test_a_request_keeps_to_the_services_limits():
    fills = Fills(new_url())
    for name in range(70):
        fills.want(file_of(str(name), 200), [range(at, at + 1) for at in range(0, 200, 2)])
    assert [len(runs) for runs in fills.needs().values()] == [64] * 64


@pytest.mark.parametrize(
    "reply", [None, {}, {"fills": []}, {"fills": [7]}, answer(["stopped"]), answer(["unheard of"])]
)
def test_a_stop_is_remembered_for_the_next_download_until_a_fill_moves(reply):
    fills = Fills(url := new_url())
    fill = fills.want(file_of("a", 8), [range(8)])
    fills.note([fill], reply)
    assert (fills.state_of(fill), Fills(url).is_stopped, Fills(new_url()).is_stopped) == ("stopped", True, False)
    fills.note([fill], answer(["moving"]))
    assert (fills.state_of(fill), Fills(url).is_stopped) == ("moving", False)


@pytest.mark.parametrize("seed", range(20))
def test_every_block_is_read_once_whatever_the_fills_do(seed):
    chance, read = random.Random(seed), []
    items = [Item(file_of(name, 64), [range(64)], None) for name in "ab"]
    lanes = [Lane(SpanQueue(1), Pacing(0)) for _ in "ab"]
    for item in items:
        item.blocks_left = 64
    following = Following(items, [], SimpleNamespace(url=new_url()), Parts(*lanes, None, RLock(), None, print))
    unoffered = [(item, range(at, at + 4)) for item in items for at in range(0, 64, 4)]
    while any(item.blocks_left for item in items):
        if unoffered and chance.random() < 0.5:
            following.offer(*unoffered.pop(0))
        needs = list(following._fills.needs())
        news = [[chance.choice(["moving", "stopped"]), *chance.sample(range(0, 400, 8), 2)] for _ in needs]
        following._fills.note(needs, answer(*news))
        following.tick(0)
        if span := following.take(chance.choice(lanes), float("inf")):
            assert not span.piece or set(span.blocks) <= set(span.piece.blocks)
            done = chance.randint(0, len(span.blocks))
            for block in span.blocks[:done]:
                read.append((span.item.file["path"], block))
                following.note_delivered(span.item, block)
            span.item.blocks_left -= done
            if rest := span.blocks[done:]:
                fault = Fault(chance.choice(["refused", "wrong", "unlucky"]), "")
                following.note_failure(rest := Span(span.item, rest), span.piece, fault)
                following.place(rest)
    assert sorted(read) == [(name, block) for name in "ab" for block in range(64)]
    assert [following.held, *(lane.queue.blocks for lane in lanes)] == [0, 0, 0]
