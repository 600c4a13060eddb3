"""The download's decisions. test/unit/download-vectors.test.ts holds the TypeScript client to the same cases."""

import json
import math
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
from warmstart import WarmstartError
from warmstart.download.faults import Fault, check_reply
from warmstart.download.fills import run_of_piece, split_by_pieces
from warmstart.download.lone import Lone, LoneSample, most_connections, next_lone
from warmstart.download.sources import Failover, piece_failure
from warmstart.download.spans import Item, Span, SpanQueue
from warmstart.download.tuning import (
    Concurrency,
    FormWindow,
    Pace,
    ReadProgress,
    Window,
    adapt,
    blocks_per_request,
    choose_form,
    first_form,
    form_now,
    is_worth_taking_over,
    usual_rate,
)

VECTORS = json.loads((Path(__file__).parents[2] / "test/download-vectors.json").read_bytes())


def each(group):
    return pytest.mark.parametrize("case", VECTORS[group], ids=lambda case: case.get("name"))


def pace(case):
    return Pace(case["rate"] * 1000, case["latencyMs"] / 1000)


def new_span(path="w"):
    return Span(Item({"path": path, "crc32": "", "sources": VECTORS["sources"]}, [], None), range(1))


@each("usualRates")
def test_the_usual_rate(case):
    assert usual_rate(case["ended"], case["running"], 0) == case["expected"]


@each("requests")
def test_a_requests_length(case):
    assert blocks_per_request(case["queued"], case["connections"], pace(case)) == case["expected"]


@each("spans")
def test_the_order_of_spans(case):
    queue, taken = SpanQueue(spread=4), []
    for number, blocks in enumerate(case["files"]):
        queue.add(new_span(number).item, range(blocks))
    while span := queue.take(case["most"], now=len(taken)):
        if not taken and "firstIsPutBackFor" in case:
            span.not_before = case["firstIsPutBackFor"]
            queue.put_back(span)
        taken.append(f"{span.item.file['path']}:{span.blocks.start}-{span.blocks.stop}")
    assert taken == case["expected"]


@each("connections")
def test_the_number_of_connections(case):
    state, numbers = Concurrency(), []
    for seen in case["windows"]:
        state = adapt(state, Window(1, **{f"was_{seen}": True}) if isinstance(seen, str) else Window(seen), cores=2)
        numbers.append(state.connections)
    assert numbers == case["expected"]


@each("forms")
def test_the_form_of_new_spans(case):
    state = first_form(case.get("blocks", 100))
    assert form_now(state, case["isFar"]) == case.get("first", "compact")
    for seen in case["windows"]:
        window = FormWindow(seen["rate"], seen["decoders"], seen.get("wasBusy", False), case["isFar"])
        for _ in range(seen.get("times", 1)):
            state = choose_form(state, window)
            assert form_now(state, case["isFar"]) == seen["expected"]


@each("takeovers")
def test_takeovers(case):
    read = ReadProgress(case["ageMs"] / 1000, case["rate"] * 1000, case["bytesLeft"], case["bytesUnchecked"])
    assert is_worth_taking_over(read, pace(VECTORS["usualPace"])) == case["expected"]


@each("failover")
def test_failover(case):
    failover, span = Failover(), new_span()
    for step in case["steps"]:
        span, now = new_span() if step.get("isNewFile") else span, step["at"] / 1000
        source = failover.choose(span, now)
        assert source["kind"] == step["chosen"]
        if "fault" in step:
            wait = failover.note_failure(
                span, source, Fault(step["fault"], "", step.get("retryAfterMs", 0) / 1000), now
            )
            assert step["waitMs"][0] <= wait * 1000 <= step["waitMs"][1]


@each("triesBeforeFailing")
def test_tries_are_bounded(case):
    failover, span, tries = Failover(), new_span(), count()
    with pytest.raises(WarmstartError, match="nor from any other source"):
        while next(tries) < 100:
            failover.note_failure(span, failover.choose(span, 0), Fault(case["name"], ""), 0)
    assert next(tries) == case["expected"]


@each("replies")
def test_a_replys_fault(case):
    reply = SimpleNamespace(status=case["status"], getheader=case.get("headers", {}).get, length=None)
    source = {"headers": {"if-match": case["ifMatch"]}} if "ifMatch" in case else {}
    asked, found = VECTORS["asked"], (None, 0)
    try:
        check_reply(
            reply, source, asked["offset"], asked["offset"] + asked["length"] - 1, case.get("size", asked["size"])
        )
    except Fault as fault:
        found = (fault.kind, fault.wait * 1000)
    assert found == (case["expected"], case.get("waitMs", 0))


@each("pieceSplits")
def test_a_run_is_cut_by_pieces(case):
    by_block = ["none"] * 100
    for number, (start, stop) in enumerate(case["pieces"]):
        by_block[start:stop] = [number] * (stop - start)
    parts = split_by_pieces(range(*case["run"]), by_block)
    assert [f"{blocks.start}-{blocks.stop}:{piece}" for blocks, piece in parts] == case["expected"]


@each("pieceRuns")
def test_a_pieces_blocks(case):
    assert run_of_piece(case["offset"], case["length"], case["size"]) == (case["expected"] and range(*case["expected"]))


@each("pieceFailures")
def test_a_pieces_tries(case):
    span = new_span()
    for tries in range(1, case["tries"] + 1):
        assert piece_failure(span, Fault(case["kind"], ""))[0] == (tries == case["tries"])


@each("lone")
def test_a_lone_reader(case):
    state, ms = Lone("following"), 101
    for seen in case["samples"]:
        standing = (seen.get("isAlone", True), seen.get("canWait", True), seen.get("fillRate", 0) * 1000)
        sample = LoneSample(ms / 1000, seen.get("homeRate", 0) * ms, *standing, seen.get("bytesLeft", 10**9))
        for _ in range(seen.get("times", 1)):
            state = next_lone(state, sample)
        assert (state.phase, most_connections(state)) == (seen["expected"], seen.get("connections", math.inf))
