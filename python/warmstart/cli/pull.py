from argparse import Namespace
from functools import partial

from ..api import Api
from ..folder.pull import Result, Update
from ..folder.state import Options
from ..observer import Observer
from ..plans import PlanService
from ..quantities import counted, format_size, parse_size
from .flags import SELECTION, Command, Output, WrongCall, model_ref, non_empty, one_of
from .output import format_models

_PLACES = {
    "disk": "already on disk",
    "network": "from the network volume",
    "global": "from the global volume",
    "external": "from the external volume",
}


def _pull(api: Api, call: Namespace, observer: Observer) -> Output:
    call.checks_digests, call.link = call.verify == "sha256", bool(call.link)
    call.include, call.exclude = call.include or [], call.exclude or []
    options = Options(*(getattr(call, name) for name in Options._fields if name not in Options._field_defaults))
    service = PlanService(api, call.endpoint, call.model, call.region, call.layout)
    pinned = next((flag for flag in ("model", "release") if getattr(call, flag) is not None), None)
    if call.follow and pinned:
        raise WrongCall(f"--follow cannot be used with --{pinned}.")
    if call.exec and not call.follow:
        raise WrongCall("--exec needs --follow.")
    if call.follow:
        # Imported here, so that a plain pull starts fast.
        from .sidecar import run_sidecar

        run_sidecar(call, service, options, observer, lambda update: _describe(str(update.path), update.result, True))
    result = Update(call.dir, service, options, observer.note, partial(observer.progress, "downloading")).run()
    return result, [_describe(call.dir, result, not call.model)]


def _describe(dir: str, result: Result, names_release: bool) -> str:
    models, files = format_models(result["models"]), counted(result["files"], "file")
    release = f" ({result['release']})" if names_release else ""
    sources, fetched, seconds = result["sources"], result["bytesFetched"], result["seconds"]
    places = ", ".join(f"{format_size(sources[kind])} {place}" for kind, place in _PLACES.items() if sources[kind])
    rate = f" ({format_size(fetched / seconds)}/s)" if fetched and seconds else ""
    on_wire = f", {format_size(result['bytesOnWire'])} on the wire" if result["bytesOnWire"] < fetched else ""
    return f"{dir} holds {models}{release}: {files}, {places or '0 B'}{on_wire}, in {seconds:.2f} s{rate}."


PULL = Command(
    "bring a folder to an endpoint's live release, or to a model's version",
    [
        ("<dir>", non_empty, "the folder"),
        (
            "--endpoint <endpoint>",
            str,
            "whose release (default: $WARMSTART_ENDPOINT, else the worker key's own, else $RUNPOD_ENDPOINT_ID)",
        ),
        ("--model <ref>", model_ref, "one model, in place of the endpoint's release"),
        ("--region <region>", str, "where this worker runs (default: $WARMSTART_REGION, else $RUNPOD_DC_ID)"),
        ("--release <release>", str, "this release, and not whichever is live"),
        ("--cache <dir>", non_empty, "a cache that this host's workers share (default: $WARMSTART_CACHE)"),
        (
            "--cache-size <size>",
            parse_size,
            "the cache's cap (default: $WARMSTART_CACHE_SIZE, else 80% of what its disk allows)",
        ),
        ("--link", None, "link files to the mounted store or the cache; they must then not be changed"),
        ("--layout <layout>", one_of(["hf"], "layouts"), "hf writes the Hub's cache layout, for use as HF_HUB_CACHE"),
        (
            "--verify <check>",
            one_of(["crc32", "sha256"], "checks"),
            "crc32 checks every block (default); sha256 also checks every file's digest",
        ),
        *SELECTION,
        (
            "--follow",
            None,
            "keep running, and get each new release ready under DIR/releases; DIR/current is the latest",
        ),
        ("--exec <command>", non_empty, "with --follow, run this for each release, with its folder in $WARMSTART_DIR"),
    ],
    _pull,
    ("--include", "--exclude"),
)
