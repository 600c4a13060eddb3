"""Steers schemathesis: past 404 with things that exist, and away from every host but the test's own."""

import copy
import json
import os
import random

import schemathesis

WORLD = json.loads(os.environ["WORLD"])
chance = random.Random(WORLD["seed"])

# What its generators seldom or never make. A lone surrogate can be written in JSON, and not in a URL.
ODD_TEXT = ["", " ", "\0", "a\0b", "a\ud800", "a/\udc00", "__proto__", "constructor", "..", "a/", "%", "'", "\\", "{"]
ODD_TEXT += ["\n", "İ", "\U0010ffff", "é" * 2048, "a/" * 1000, "0000-01-01T00:00:00Z", "9999-12-31T23:59:59Z"]
ODD_NUMBERS = [0, -1, 2**31, 2**32, 5 * 2**40, 2**53 - 1]


def known(table, case):
    """The first entry that names this method and a start of this path."""
    request = f"{case.method.upper()} {case.path}"
    return next((value for start, value in table.items() if request.startswith(start)), None)


def leaves(value):
    pairs = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, inner in pairs:
        yield from leaves(inner) if isinstance(inner, dict | list) else [(value, key)]


def made_real(value):
    if isinstance(value, list):
        return [made_real(each) for each in value]
    if not isinstance(value, dict):
        return value
    fields = WORLD["fields"]
    return {key: chance.choice(fields[key]) if key in fields else made_real(inner) for key, inner in value.items()}


def spoil_one_value(body):
    if places := list(leaves(body)):
        holder, key = chance.choice(places)
        holder[key] = chance.choice(ODD_TEXT if isinstance(holder[key], str) else ODD_NUMBERS)


def pin_addresses(value):
    """The service dials the buckets and receivers that requests name. A bucket with no endpoint URL is at AWS."""
    if isinstance(value, dict):
        if "bucket" in value or "endpointUrl" in value:
            is_real = value.get("bucket") == WORLD["bucket"]
            value.update(bucket=WORLD["bucket"] if is_real else "no-such-bucket", endpointUrl=WORLD["endpointUrl"])
        if "url" in value:
            value["url"] = WORLD["receiverUrl"]
        if "repo" in value and value["repo"] != "acme/repo":
            value["repo"] = "acme/absent"
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        pin_addresses(inner)


calls = {}


@schemathesis.hook
def before_call(ctx, case, kwargs):
    """An operation's first call is sound. Later ones are as generated, partly real, or sound but for one value."""
    label = f"{case.method.upper()} {case.path}"
    calls[label] = calls.get(label, 0) + 1
    kind = "sound" if calls[label] == 1 else chance.choice(["generated", "placed", "real", "real", "spoilt", "spoilt"])
    targets = known(WORLD["overrides"], case) or WORLD["targets"].get(case.path.split("/{")[0])
    if targets and case.path_parameters and kind != "generated":
        target = targets[0] if kind == "sound" else chance.choice(targets)
        case.path_parameters = dict.fromkeys(case.path_parameters, target)
    if kind == "sound":
        case.query = WORLD["queries"].get(label, {})
        if case.media_type == "application/octet-stream":
            case.body = b"bytes"
    if kind in ("sound", "spoilt") and label in WORLD["bodies"]:
        bodies = WORLD["bodies"][label]
        case.body, case.media_type = bodies[0] if kind == "sound" else chance.choice(bodies), "application/json"
    elif kind in ("real", "spoilt"):
        case.body, case.query = made_real(case.body), made_real(case.query)
    if isinstance(case.body, dict | list):
        case.body = json.loads(json.dumps(case.body, default=repr).replace("FRESH", f"fresh-{sum(calls.values())}"))
        pin_addresses(case.body)
        if kind == "spoilt":
            # Sent in the case's place, since a case cannot hold a lone surrogate.
            spoilt = copy.deepcopy(case.body)
            spoil_one_value(spoilt)
            pin_addresses(spoilt)
            kwargs["data"] = json.dumps(spoilt)
    elif isinstance(case.body, bytes):
        case.body = case.body.replace(b"bucket", b"").replace(b"url", b"")


@schemathesis.hook
def after_call(ctx, case, response):
    with open(WORLD["tally"], "a") as tally:
        print(json.dumps([f"{case.method.upper()} {case.path}", response.status_code]), file=tally)
