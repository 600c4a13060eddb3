from argparse import Namespace

from ..api import Api
from ..errors import after
from ..observer import Observer
from ..quantities import counted, format_size
from ..writing.publish import Options, make_version
from .endpoints import WAIT_FOR_FOLLOWERS, rollout_lines
from .flags import SELECTION, Command, Output, model_ref, non_empty


def _label(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.strip():
        raise ValueError("Write it like run=42.")
    return name.strip(), value


def _publish(api: Api, call: Namespace, observer: Observer) -> Output:
    include, exclude, pack, labels = (each or [] for each in (call.include, call.exclude, call.pack, call.label))
    options = Options(getattr(call, "from"), call.volume, include, exclude, pack, dict(labels), bool(call.force))
    result = make_version(api, call.source, call.model, options, observer)
    ref, rollouts = f"{result['model']}:{result['tag']}", result["rollouts"]
    # Said before the wait, which may fail although the version is there.
    if call.wait and rollouts:
        observer.note(f"{ref} has moved. Waiting for {counted(len(rollouts), 'endpoint')}.")
    files = f"{counted(result['files'], 'file')}, {format_size(result['bytes'])}"
    moved = format_size(result.get("bytesImported", result["bytesUploaded"]))
    how = "imported" if "bytesImported" in result else "uploaded"
    line = f"Published {ref} as {result['version']}: {files}, {moved} {how}."
    with after(result):
        return result, [line, *rollout_lines(api, rollouts, call, observer)]


PUBLISH = Command(
    "make a version of a model, and move its tag to it",
    [
        (
            "<source>",
            non_empty,
            "a folder or a file, vol://VOLUME/PATH, or hf://ORG/REPO[@REV] with $HF_TOKEN if it is gated",
        ),
        ("<model>", model_ref, "NAME or NAME:TAG; the default tag is main"),
        ("--from <ref>", model_ref, "begin with this version's files; the source's are added, or replace them"),
        (
            "--volume <volume>",
            str,
            "the model's home, at its first publish (default: the source's volume, else global)",
        ),
        (
            "--pack <subdir>",
            non_empty,
            "store this folder, or . for all, as one tar that a pull unpacks; may be repeated",
        ),
        ("--label <key=value>", _label, "a label for this publish and its version; may be repeated"),
        ("--force", None, "publish files that look damaged, or a version that drops all the weights of a followed tag"),
        *SELECTION,
        *WAIT_FOR_FOLLOWERS,
    ],
    _publish,
    ("--pack", "--label", "--include", "--exclude"),
)
