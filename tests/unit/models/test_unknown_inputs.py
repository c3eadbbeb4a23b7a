"""Other spellings, unknown categories and failed inputs."""

import json

import pytest

from tests.support.errors import raises
from tests.support.predictions import predicted
from trainway.data.formats.table_files import read_table
from trainway.models.inference.categories import Vocabulary
from trainway.production.predict import outputs, parts, unknown
from trainway.recipes.tabular.inputs import RowReader
from trainway.runs.results import Predictions
from trainway.spec.model import Data


@pytest.mark.parametrize(
    ("known", "cell", "meant"),
    [
        (["yes", "no", "maybe"], "false", "no"),
        (["0", "1"], "true", "1"),
        (["1.50", "2"], "1.5", "1.50"),
        (["m", "f"], "false", None),
        (["de", "no"], "0", None),
        (["0", "1", "2"], "yes", None),
    ],
)
def test_what_a_cell_spells(known, cell, meant):
    assert Vocabulary("c", known).find(cell) == meant


def rows(file, known, new):
    marks = [{}] * known + [{"unknown": ["c"]}] * new
    return [{"input": f"{file}#{n}", "label": "a"} | mark for n, mark in enumerate(marks)]


@pytest.mark.parametrize(("excused", "failed"), [([], 5), (["c"], 0)])
def test_each_file_is_judged_whole_however_it_was_divided(tmp_path, excused, failed):
    given = rows("most", 4, 5) + rows("half", 6, 6) + rows("few", 0, 4)
    for number, row in enumerate(given):
        (tmp_path / f"{number:08}.jsonl").write_text(json.dumps(row) + "\n")
    unknown.settle_parts(tmp_path, {"open_columns": excused})
    refused = [row for row in parts.rows_in(tmp_path) if "error" in row]
    assert [(row["input"][:4], row["label"]) for row in refused] == [("most", None)] * failed
    summary = outputs.deliver(
        predicted(lambda: parts.rows_in(tmp_path)), 25, tmp_path / "out.parquet"
    )
    assert (summary.unreadable, summary.unknown) == (failed, 15 - failed)


def test_truncated_texts_are_counted_and_marked(tmp_path):
    given = [{"input": "a", "label": "x"}, {"input": "b", "label": "x", "truncated": True}]
    assert outputs.deliver(predicted(lambda: iter(given)), 2, tmp_path / "out.csv").truncated == 1
    assert (tmp_path / "out.csv").read_text().split() == [
        "input,label,truncated,error",
        "a,x,,",
        "b,x,True,",
    ]


def test_over_a_tenth_of_the_inputs_may_not_fail():
    outputs.require_few_failed(Predictions(rows=20, unreadable=2))
    with raises("predict.too_many_failed", "3 of 20"):
        outputs.require_few_failed(Predictions(rows=20, unreadable=3))


@pytest.mark.parametrize(
    ("kind", "style", "cells", "expected"),
    [
        ("date", "month-first", ["01/02/1970"], 1),
        ("date", "month-first", ["01/02/1970", "25/01/1970"], 1),
        ("date", "month-first", ["25/01/1970"], None),
        ("date", "", ["01/02/1970", "25/01/1970"], None),
        ("date", "", ["01/02/1970"], None),
        ("date", "", ["45301"], None),
        ("number", ".", ["1.234", "2.5"], 1.234),
        ("number", ".", ["1.234", '"2,5"'], 1.234),
        ("number", ",", ["1.234"], 1234),
    ],
)
def test_other_rows_never_overrule_the_style_of_training(tmp_path, kind, style, cells, expected):
    (file := tmp_path / "t.csv").write_text("c,d\n" + "".join(f"{cell},a\n" for cell in cells))
    config = {"features": {"c": kind}, "styles": {"c": style} if style else {}}
    reader = RowReader(None, config, Data(source="."), None, None, None)
    first = next(reader.read_rows(read_table(file, "t.csv", "c")))
    assert (first.get("values", [None]), "error" in first) == ([expected], expected is None)


def test_reading_by_column_gives_what_reading_by_row_does(tmp_path):
    lines = [
        "id,n,c,d",
        "1,1.5,A,1970-01-02",
        "2,-999,?,",
        "3,$4,NA,7",
        "4,x,b,y",
        "5,1.234",
        "6,1,2,3,4",
    ]
    (file := tmp_path / "t.csv").write_text("\n".join(lines))
    features = {"n": "number", "c": "category", "d": "date"}
    config = {"features": features, "styles": {}, "missing": ["?", "-999"]}
    reader = RowReader(None, config, Data(source="."), None, None, None)
    items = list(reader.read_file("t.csv", file))
    values = [item["values"] for item in items if "error" not in item]
    assert values == [[1.5, "a", 1], [None] * 3, [1.234, None, None]]
    reader.by_column = True
    (chunk,) = (item["rows"].to_pandas().astype(object) for item in reader.read_file("t.csv", file))
    for item, row in zip(items, chunk.where(chunk.notna(), None).values.tolist(), strict=True):
        assert row[:3] == [item.get(key) for key in ("input", "id", "error")]
        assert "error" in item or row[3:] == item["values"]


@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize("decimal", ["auto", "comma"])
def test_a_json_string_is_read_as_in_training_and_a_number_is_a_number(
    tmp_path, by_column, decimal
):
    given = [{"c": cell} for cell in ("4.900", "4.900,00", 1.234, 4.9)]
    (file := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, given)))
    config = {"features": {"c": "number"}, "styles": {"c": ","}}
    reader = RowReader(None, config, Data(source=".", decimal=decimal), None, None, None)
    reader.by_column = by_column
    items = list(reader.read_file("t.jsonl", file))
    found = items[0]["rows"]["0"].to_pylist() if by_column else [i["values"][0] for i in items]
    assert found == [4900, 4900, 1.234, 4.9]
