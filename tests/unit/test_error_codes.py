"""Each error has a code of its own, which programs and tests can rely on."""

import json
import pickle
import re

from app.cli.main import main
from tests.support.error_codes import all_codes, class_codes, constructions
from trainway.core.errors import BadInput, RunFailed


def test_every_error_that_the_source_builds_has_a_code():
    built = list(constructions())
    general = [
        place for place, name, code in built if not code and "." not in (class_codes()[name] or "")
    ]
    assert len(built) > 500
    assert general == []


def test_a_code_is_an_area_and_a_cause():
    assert [code for code in all_codes() if not re.fullmatch(r"[a-z]+\.[a-z0-9_]+", code)] == []


def test_a_code_survives_pickling():
    for error in (BadInput("No.", code="a.b"), RunFailed("No.", "", "run", code="a.b")):
        assert pickle.loads(pickle.dumps(error)).code == "a.b"


def test_the_command_line_prints_the_code(home, capsys):
    assert main(["train", "digits", "--set", "train.watch=false", "--json"]) == 2
    assert json.loads(capsys.readouterr().out)["error"]["code"] == "spec.invalid"
