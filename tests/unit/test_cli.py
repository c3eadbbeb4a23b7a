"""Parsing the command line."""

import io
import sys

import pytest

from app.cli.main import parse
from app.cli.output import Output
from tests.support.errors import raises
from tests.support.processes import command


@pytest.mark.parametrize(
    "line",
    ["launch -n 2 -- python x.py --json -n 3", "launch -n 2 python x.py --json -n 3"],
)
def test_a_launched_programs_words_are_its_own(line):
    call = parse(line.split(), output := Output(sys.stdout))
    assert call.keywords["program"] == ["python", "x.py", "--json", "-n", "3"]
    assert (call.keywords["processes"], output.as_json) == (2, False)


@pytest.mark.parametrize("value", ["a=[1, 2]", '{"a": 1}', "a=1,2", "a=-1", "a=b c", "a="])
def test_a_setting_stays_the_text_that_was_typed(value):
    call = parse(["train", "--set", value, "digits", f"--set={value}"], Output(sys.stdout))
    assert (call.args, call.keywords["overrides"]) == (("digits",), (value, value))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train", "SPEC"),
        ("train digits --epochs 3", "--set KEY=VALUE"),
        ("launch -n 0 -- true", "above zero"),
        ("models promote pets first", "first"),
    ],
)
def test_a_mistake_is_named(line, words):
    with raises("cli.bad_arguments", words):
        parse(line.split(), Output(sys.stdout))


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completion_knows_commands_and_flags(shell, capsys):
    script = command(capsys, "completion", shell, as_json=False)
    assert [word for word in ("rollback", "dry-run", "prefect-port") if word not in script] == []


def test_a_column_of_sentences_wraps_and_ids_stay_whole():
    out = Output(printed := io.StringIO())
    out.out.width = 60
    verdict = "Not promoted: " + "the gain is small. " * 8
    out.table(["Run", "Verdict"], [("20260101-120000-abcdef", verdict)], ends_in_sentences=True)
    lines = printed.getvalue().splitlines()
    assert max(map(len, lines)) == 60
    assert " ".join(lines[2:]).split() == ["20260101-120000-abcdef", *verdict.split()]
