import json
import pickle

import pytest
from warmstart import WarmstartError
from warmstart.errors import message_of
from warmstart.globs import is_selected
from warmstart.names import parse_place
from warmstart.quantities import format_size, parse_duration
from warmstart.settings import read_settings


@pytest.mark.parametrize(
    ("glob", "matched"),
    [
        ("*.json", ["a.json", "sub/b.json"]),
        ("/*.json", ["a.json"]),
        ("sub/", ["sub/b.json", "sub/deep/w1.bin"]),
        ("sub/**/*.bin", ["sub/deep/w1.bin"]),
        ("{a,b}.js?n", ["a.json", "sub/b.json"]),
        ("w[0-4].bin", ["sub/deep/w1.bin"]),
    ],
)
def test_globs_match_as_in_gitignore(glob, matched):
    paths = ["a.json", "sub/b.json", "sub/deep/w1.bin"]
    assert [path for path in paths if is_selected(path, [glob], [])] == matched
    assert [path for path in paths if not is_selected(path, [], [glob])] == matched


def test_a_saved_key_goes_only_to_its_own_service(tmp_path, monkeypatch):
    (tmp_path / "warmstart").mkdir()
    (tmp_path / "warmstart/login.json").write_text(json.dumps({"url": "https://a", "keys": {"https://a": "saved"}}))
    monkeypatch.setattr("os.environ", {"XDG_CONFIG_HOME": str(tmp_path)})
    assert read_settings(None, None) == ("https://a", "saved")
    assert read_settings(" HTTPS://A:443/ ", "typed\n") == ("https://a", "typed")
    assert read_settings("https://b", None) == ("https://b", None)


def test_messages_hold_no_signature_or_password():
    assert message_of(OSError("at https://me:secret@host/a?Signature=1 now")) == "at https://host/a now"


def test_an_error_can_cross_between_processes():
    error = pickle.loads(pickle.dumps(WarmstartError("gone", "It went.", "Look.")))
    assert (error.code, error.message, error.hint) == ("gone", "It went.", "Look.")


def test_quantities_and_places():
    assert [format_size(size) for size in (999, 1000, 8_388_608)] == ["999 B", "1 KB", "8.39 MB"]
    assert [parse_duration(text) for text in ("1h 30m", "90", 2.5)] == [5400, 90, 2.5]
    assert parse_place(" VOL://outputs//a b/") == ("outputs", "a b")
    with pytest.raises(WarmstartError, match="not a place"):
        parse_place("s3://bucket")
