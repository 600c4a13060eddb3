import random
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from warmstart import WarmstartError
from warmstart.download.faults import Fault
from warmstart.download.pacing import Pacing
from warmstart.download.range_read import RangeRead
from warmstart.download.sources import Failover, Renewal
from warmstart.download.spans import Item, Span, SpanQueue
from warmstart.download.stopping import reason_to_stop
from warmstart.download.targets import Target
from warmstart.download.tuning import Concurrency, Pace, ReadProgress, Window, adapt, is_worth_taking_over
from warmstart.net.connections import Pool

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


@pytest.mark.parametrize(("sent", "reason"), [(0, "slow"), (40_000, None)])
def test_a_read_is_not_taken_over_while_its_bytes_wait_for_its_thread(sent, reason):
    size, pacing, verdicts = 2**20, Pacing(0), []
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as store:

        def answer():
            connection, _ = server.accept()
            connection.recv(4096)
            connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % size + bytes(sent))
            return connection

        def judge(_):
            with answered.result():
                verdicts.append(reason_to_stop(read, pacing, None, True, 0))
            raise InterruptedError

        source = {"kind": "global", "url": f"http://127.0.0.1:{server.getsockname()[1]}/blob"}
        read = RangeRead(Span(Item({"size": size, "crc32": ""}, [], None), range(1)), Target(source))
        read.age, answered = 5.0, store.submit(answer)
        with pytest.raises(InterruptedError):
            read.run(Pool(), None, judge, None)
        read.finish(Pool(), may_reuse=False)
    assert [verdict and verdict.kind for verdict in verdicts] == [reason]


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
