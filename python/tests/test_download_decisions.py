import random
from types import SimpleNamespace

import pytest
from warmstart import WarmstartError
from warmstart.download.faults import Fault
from warmstart.download.sources import Failover, Renewal
from warmstart.download.spans import Item, Span, SpanQueue
from warmstart.download.tuning import Concurrency, Pace, ReadProgress, Window, adapt, is_worth_taking_over

NEAR = {"kind": "network", "region": "eu-1", "url": "https://near/blob?signature=1"}
HOME = {"kind": "global", "url": "https://home/blob?signature=1"}


def item():
    return Item({"path": "w", "crc32": "", "sources": [NEAR, HOME]}, [], None)


@pytest.mark.parametrize("seed", range(20))
def test_the_queue_hands_out_every_block_once(seed):
    chance, queue, read = random.Random(seed), SpanQueue(4), []
    sizes = {item(): chance.randint(1, 90) for _ in range(7)}
    for each, size in sizes.items():
        queue.add(each, range(size))
    while span := queue.take(chance.randint(1, 9), 0):
        done = chance.randint(0, len(span.blocks))
        read += [(id(span.item), block) for block in span.blocks[:done]]
        if span.blocks[done:]:
            queue.put_back(Span(span.item, span.blocks[done:]))
    assert sorted(read) == sorted((id(each), block) for each, size in sizes.items() for block in range(size))
    assert queue.blocks == 0


@pytest.mark.parametrize(("useful", "settled"), [(4, 8), (20, 32), (500, 64)])
def test_connections_double_only_while_that_pays(useful, settled):
    state = Concurrency()
    for _ in range(8):
        state = adapt(state, Window(min(state.connections, useful) * 1e7), 2)
    assert state.connections == settled
    assert adapt(state, Window(1, was_throttled=True), 2).connections == settled // 2
    assert adapt(state, Window(1, was_crowded=True), 2).connections == 3


def test_only_a_read_that_clearly_lags_is_taken_over():
    usual = Pace(1e7, 0.04)
    assert is_worth_taking_over(ReadProgress(1, 1e6, 2**21, 0), usual)
    assert is_worth_taking_over(ReadProgress(1, 0, 1, 0), usual)
    assert not is_worth_taking_over(ReadProgress(0.1, 1e6, 2**21, 0), usual)
    assert not is_worth_taking_over(ReadProgress(1, 6e6, 2**21, 0), usual)


def test_a_wrong_source_is_left_at_once_and_tries_are_bounded():
    failover, span = Failover(), Span(item(), range(1))
    assert failover.note_failure(span, NEAR, Fault("wrong", "bad"), 0) == 0
    assert failover.choose(span, 0) is HOME
    with pytest.raises(WarmstartError, match="nor from any other source: down"):
        for _ in range(20):
            failover.note_failure(span, failover.choose(span, 0), Fault("unlucky", "down"), 0)


def test_a_renewal_changes_the_sources_and_keeps_the_chunk_sums():
    file = {"path": "w", "digest": "d", "crc32": ""}
    stale = Item({**file, "chunks": "sums", "filling": True, "sources": [HOME]}, [], None)
    service = SimpleNamespace(resolve=lambda **_: {"files": [{**file, "sources": [NEAR]}]})
    Renewal([stale], service, "rel-1").refresh(stale, HOME)
    assert stale.file == {**file, "chunks": "sums", "filling": False, "sources": [NEAR]}
