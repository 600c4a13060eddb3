"""The commands `deploy`, `model tag`, `promote`, `rollback` and `status`."""

from argparse import Namespace
from typing import cast

from ..api import Api, given
from ..endpoints.changes import move_tag, promote_canary, put_endpoint, roll_back, split_at_commas, without_blanks
from ..endpoints.waiting import Endpoint, Rollout, follow_rollouts, newest_warmth, patience_of, status_of, warmth_of
from ..errors import after
from ..names import SHORT_VERSION, check_name, check_tag, check_version, parse_mount
from ..observer import Observer
from ..quantities import counted, format_size, parse_size, percent
from .flags import Command, Output, WrongCall, checked_by, model_ref, one_of, percentage, wait_flags
from .output import format_models

_WHO_GETS_IT = (
    "Workers get it when they next resolve; those already running keep what they have, unless they follow it."
)
_ROLLBACK_HOLDS = (
    "It is rolled back. A version that it was rolled back from stays out until its tag moves on, or a deploy names it."
)
_CLEARS = "may be repeated, and '' clears the list"
WAIT_FOR_FOLLOWERS = wait_flags("the endpoints that follow the tag have switched")


def _describe_rollout(endpoint: Endpoint, release: str) -> str:
    name, live, regions = endpoint["name"], endpoint["live"]["id"], warmth_of(endpoint, release)
    cold = ", ".join(region for region, warmth in regions.items() if not warmth["warm"])
    if live != release and endpoint.get("next", endpoint["live"])["state"] == "canary":
        return (
            f"{name}: {release} is the canary, for {endpoint['canary']}% of the workers"
            f"{cold and f', and warming in {cold}'}. {live} serves the others. End it with:"
            f" python -m warmstart promote {name} --release {release}, or: python -m warmstart rollback {name}"
        )
    if live != release:
        then = f" Then it is the canary, for {endpoint['canary']}% of the workers." if endpoint.get("canary") else ""
        return f"{name}: warming {release}{cold and f' in {cold}'}. {live} serves until that is done.{then}"
    state = "warming" if cold else "cached on demand" if endpoint["lazy"] else "warm"
    where = f", and {state} in {cold or ', '.join(regions)}" if regions else ""
    return f"{name}: {release} is live{where}. {_WHO_GETS_IT}"


def _if_rolled_back(endpoint: Endpoint) -> list[str]:
    return [_ROLLBACK_HOLDS] if endpoint["rolledBack"] else []


def _compare_sides(endpoint: Endpoint) -> list[str]:
    if not (comparison := endpoint.get("comparison")):
        return []
    lines = [f"The canary takes {endpoint['canary']}% of the workers. In the last {comparison['span']}:"]
    for side, each in (("live", comparison["live"]), ("canary", comparison["canary"])):
        times = f", median {each['medianSeconds']} s, p95 {each['p95Seconds']} s" if "medianSeconds" in each else ""
        starts, updates = counted(each["count"], "cold start"), counted(each["updates"], "update")
        lines.append(f"{side}: {starts}{times}, {updates}, {each['failures']} failed")
    return lines


def _describe(endpoint: Endpoint) -> list[str]:
    lines = [
        f"{each['state']} {each['id']}: {format_models(each['models'])}, "
        f"{counted(each['files'], 'file')}, {format_size(each['bytes'])}"
        for each in (endpoint["live"], endpoint.get("next"), endpoint.get("previous"))
        if each
    ]
    lines += _compare_sides(endpoint)
    for region, warmth in newest_warmth(endpoint).items():
        ready = f"{percent(warmth['readyBytes'], warmth['bytes'])} of the {'next' if 'next' in endpoint else 'live'}"
        lines.append(f"{region} has {ready} release. {warmth.get('problem') or warmth.get('waiting', '')}".rstrip())
    if counts := [f"{count} on {release}" for release, count in endpoint.get("followers", {}).items()]:
        lines.append(f"Workers that follow it: {', '.join(counts)}.")
    heading = f"{endpoint['name']} mounts {', '.join(endpoint['models'])}{'; is lazy' if endpoint['lazy'] else ''}"
    return [heading, *(f"  {line}" for line in lines + endpoint["warnings"] + _if_rolled_back(endpoint))]


def rollout_lines(api: Api, rollouts: list[Rollout], call: Namespace, observer: Observer) -> list[str]:
    """Waits for the rollouts if the flags say so, and gives a line about each."""
    endpoints = follow_rollouts(api, rollouts, patience_of(call.wait, call.timeout), observer)
    return [_describe_rollout(endpoint, each["release"]) for endpoint, each in zip(endpoints, rollouts, strict=True)]


def _deploy(api: Api, call: Namespace, observer: Observer) -> Output:
    if call.model and getattr(call, "from"):
        raise WrongCall("--from cannot be used with --model.")
    request = given(
        models=call.model,
        regions=call.regions and split_at_commas(call.regions),
        volumeSize=call.volume_size,
        tier=call.tier,
        lazy=call.lazy,
        compact=call.compact,
        compileCache=call.compile_cache,
        pin=call.pin and without_blanks(call.pin),
        allow=call.allow and without_blanks(call.allow),
        now=call.now,
        dryRun=call.dry_run,
        canary=call.canary,
        **{"from": getattr(call, "from")},
    )
    result = put_endpoint(api, call.endpoint, request, patience_of(call.wait, call.timeout), observer)
    endpoint, is_changed = result["endpoint"], result["changed"]
    if call.dry_run:
        return result, ["It would become:" if is_changed else "Nothing would change:", *_describe(endpoint)]
    lines = [_describe_rollout(endpoint, result["release"]), *_if_rolled_back(endpoint)]
    return result, lines if is_changed else ["Nothing changed.", *lines]


def _tag(api: Api, call: Namespace, observer: Observer) -> Output:
    move = move_tag(api, call.ref, call.tag, call.if_version, bool(call.if_absent), bool(call.force))
    version, previous = move["version"][:SHORT_VERSION], move.get("previous", move["version"])[:SHORT_VERSION]
    was = f" (it was {previous})" if previous != version else ""
    with after(move):
        lines = rollout_lines(api, move["rollouts"], call, observer)
    return move, [f"{move['model']}:{call.tag} is {version}{was}.", *lines]


def _promote(api: Api, call: Namespace, observer: Observer) -> Output:
    result = promote_canary(api, call.endpoint, call.release, patience_of(call.wait, call.timeout), observer)
    endpoint = result["endpoint"]
    models = format_models(endpoint["live"]["models"])
    done = f"Switched from {result['from']} to {models}." if result["changed"] else "Nothing changed."
    return result, [done, _describe_rollout(endpoint, result["release"])]


def _rollback(api: Api, call: Namespace, observer: Observer) -> Output:
    result = roll_back(api, call.endpoint, call.to, call.if_releases, patience_of(call.wait, call.timeout), observer)
    endpoint, release = result["endpoint"], result["release"]
    lines = [f"Cancelled the rollout of {result['cancelled']}."] if "cancelled" in result else []
    if release != result["from"]:
        lines.append(f"Switched from {result['from']} to {format_models(endpoint['live']['models'])}.")
    return result, [*lines, _describe_rollout(endpoint, release), *_if_rolled_back(endpoint)]


def _status(api: Api, call: Namespace, _: Observer) -> Output:
    if call.endpoint is not None:
        endpoint = status_of(api, call.endpoint)
        return endpoint, _describe(endpoint)
    endpoints = cast(list[Endpoint], api.every("/endpoints"))
    lines = [line for endpoint in endpoints for line in ("", *_describe(endpoint))]
    return endpoints, lines[1:] or ["There are no endpoints yet. `python -m warmstart deploy` makes one."]


_endpoint_name = checked_by(lambda name: check_name(name, "endpoint name"))
DEPLOY = Command(
    "create or update an endpoint; flags that are left out keep their values",
    [
        ("<endpoint>", _endpoint_name, "the endpoint's name"),
        (
            "--model <ref[=subdir]>",
            checked_by(parse_mount),
            "a model that its workers get, in SUBDIR if given; a tag is followed; may be repeated",
        ),
        ("--from <endpoint>", _endpoint_name, "in place of --model: exactly the versions that this endpoint has live"),
        (
            "--canary <percent>",
            percentage,
            "give each new release to this share of the workers, until promote or rollback; 0 turns that off (default)",
        ),
        ("--regions <region,...>", str, "the regions that it is kept warm in"),
        (
            "--volume-size <size>",
            parse_size,
            "the size of each region's network volume (default: three times the release, and 10GB at least)",
        ),
        (
            "--tier <tier>",
            one_of(["standard", "high-performance"], "tiers"),
            "the tier of those volumes: standard or high-performance",
        ),
        ("--lazy", None, "switch at once, and fill each file when a worker first asks for it"),
        ("--no-lazy", None, "keep the whole release warm (default)"),
        ("--compact", None, "also keep weights in a compact form, which pulls faster (default)"),
        ("--no-compact", None, "keep and serve only the plain files"),
        ("--compile-cache", None, "let its workers save what they compile, for its later workers to run"),
        ("--no-compile-cache", None, "keep no compile caches, and delete those that it has (default)"),
        ("--pin <glob>", str, f"with --lazy, files that are kept warm; {_CLEARS}"),
        ("--allow <model-glob>", str, f"other models that its workers may pull on demand; {_CLEARS}"),
        ("--now", None, "switch, or start the canary, first, and fill afterwards"),
        ("--dry-run", None, "say what would happen, and whether it fits"),
        *wait_flags("the release is live and, unless lazy, warm and in compact form; or until it is a warm canary"),
    ],
    _deploy,
    ("--model", "--regions", "--pin", "--allow"),
)
TAG = Command(
    "point a tag at a version",
    [
        ("<ref>", model_ref, "the version: NAME, NAME:TAG or NAME@VERSION"),
        ("<tag>", check_tag, "the tag to make or move"),
        ("--if-version <version>", check_version, "only if the tag now names this version"),
        ("--if-absent", None, "only if there is no such tag yet"),
        ("--force", None, "move a followed tag even to a version that drops all its weights"),
        *WAIT_FOR_FOLLOWERS,
    ],
    _tag,
)
PROMOTE = Command(
    "make the canary the live release; a second promote changes nothing",
    [
        ("<endpoint>", str, "the endpoint's name"),
        ("--release <release>", str, "only if the canary is this release, such as the one that was tested"),
        *wait_flags("the release is warm, and in compact form"),
    ],
    _promote,
)
ROLLBACK = Command(
    "end the canary; or cancel any rollout, and switch to the previous release at once;"
    " a second rollback changes nothing",
    [
        ("<endpoint>", str, "the endpoint's name"),
        ("--to <release>", str, "switch to this release instead; naming the live one only cancels the rollout"),
        ("--if-releases <release,...>", str, "only if these are the live release and, if there is one, the next"),
        *wait_flags("the release is warm, and in compact form"),
    ],
    _rollback,
    ("--if-releases",),
)
STATUS = Command(
    "show an endpoint's releases, and how warm each region is",
    [("[endpoint]", str, "only this endpoint (default: all of them)")],
    _status,
)
