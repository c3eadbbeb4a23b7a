"""Files that would take hours or all the memory, and are refused at a stated limit."""

import gzip

import pytest

from tests.support.errors import raises
from tests.support.sources import add, write
from trainway.data.formats import text_lines
from trainway.pipeline.validation import load_spec

MIB = 2**20


def test_a_small_gzip_that_holds_gigabytes(home, tmp_path):
    content = gzip.compress(b"x,y\n") + gzip.compress(b"1,a\n" * 4 * MIB) * 128
    with raises("table.unpacks_too_far", "200 times"):
        add(home, write(tmp_path / "t.csv.gz", content), label="y")


def test_json_lines_with_a_new_key_on_each(home, tmp_path):
    lines = "".join(f'{{"y": {n % 2}, "key{n}": 1}}\n' for n in range(60_000))
    with raises("table.too_sparse"):
        add(home, write(tmp_path / "t.jsonl", lines), label="y")


@pytest.mark.parametrize(
    ("before", "code"), [("", "table.too_many_columns"), ("x,y\n1,a\n", "table.too_many_cells")]
)
def test_a_line_of_millions_of_cells(home, tmp_path, before, code):
    with raises(code):
        add(home, write(tmp_path / "t.csv", before + "1," * 2_000_000 + "y\n"), label="y")


@pytest.mark.parametrize("name", ["t.txt", "t.csv", "t.jsonl"])
def test_a_line_that_is_too_long(home, tmp_path, monkeypatch, name):
    monkeypatch.setattr(text_lines, "MAX_LINE_BYTES", 4 * MIB)
    with raises("table.line_too_long", "4 MiB"):
        add(home, write(tmp_path / name, "word " * 2 * MIB))


@pytest.mark.parametrize(
    ("count", "code"), [(100, "spec.invalid"), (18_000, "spec.too_many_unknown_keys")]
)
def test_a_spec_of_unknown_keys(home, tmp_path, count, code):
    spec = write(tmp_path / "s.yaml", "".join(f"key{n}: 1\n" for n in range(count)))
    with raises(code, "key0"):
        load_spec(str(spec))
