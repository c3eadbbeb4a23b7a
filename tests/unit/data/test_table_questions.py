"""Each question about a table: that it is asked, and what each of its answers makes of the data."""

import json
import shlex
import zipfile
from collections import Counter
from datetime import datetime, timezone

import numpy as np
import pytest
from sklearn import datasets

from tests.support.errors import raises
from tests.support.sources import add, samples_of, write, write_table
from trainway.client.api import Client
from trainway.core.errors import Question
from trainway.data.store.versions import Store
from trainway.pipeline.validation import load_spec
from trainway.recipes.tabular import typed_rows

X = np.random.default_rng(0).random(600).round(4).tolist()
AWKWARD = "Net wt. (a=b)..$HOME's."


def table(labels, **columns):
    cells = zip(X, labels, *columns.values(), strict=False)
    return [dict(zip(["x", "y", *columns], row, strict=True)) for row in cells]


def two_classes(count, **columns):
    return table(["u", "v"] * (count // 2), **columns)


def classes(_, version):
    return set(version.classes)


def splits(_, version):
    return version.splits


def rows(_, version):
    return sum(version.splits.values())


def task(_, version):
    return version.report["task"]


def kind(_, version):
    return next(one["kind"] for one in version.report["columns"] if one["name"] != "x")


def first_value(home, version):
    """The first row's value of the first feature, as training gets it."""
    store = Store(home)
    manifest = store.manifest(version.digest)
    paths = {name: store.path_of(file) for name, file in manifest.files.items()}
    return typed_rows.read(manifest, manifest.samples[:1], paths.get)["0"][0].as_py()


# The files, the error's code, its setting, what to look at, and what that is after each answer.
CASES = {
    "NA as a label": (
        {"t.csv": table(["EU", "NA", "APAC"] * 40)},
        "label.ambiguous_missing",
        "data.missing",
        classes,
        {'[""]': {"EU", "NA", "APAC"}, '["", "NA"]': {"EU", "APAC"}},
    ),
    "letter case": (
        {"t.csv": table(["AA", "Aa", "aa", "other"] * 30)},
        "label.ambiguous_case",
        "data.read_as.label_case",
        classes,
        {"distinct": {"AA", "Aa", "aa", "other"}, "same": {"AA", "other"}},
    ),
    "letter case in a feature": (
        {"t.csv": two_classes(120, unit=["mW", "MW", "kW"] * 40)},
        "table.ambiguous_case",
        "data.read_as.feature_case",
        first_value,
        {"distinct": "mW", "same": "mw"},
    ),
    "a rare NA among codes": (
        {"t.csv": table(["EMEA", "APAC", "LATAM"] * 37 + ["NA"] * 9)},
        "label.ambiguous_missing",
        "data.missing",
        rows,
        {'[""]': 120, '["", "NA"]': 111},
    ),
    "an activity": (
        {"t.csv": two_classes(100, activity=["training"] * 70 + ["testing"] * 30)},
        "split.ambiguous_column",
        "data.read_as.split_column",
        splits,
        {"splits": {"train": 70, "test": 30}, "feature": {"train": 80, "val": 20}},
    ),
    "mostly valid": (
        {"t.csv": two_classes(100, is_valid=["true"] * 76 + ["false"] * 24)},
        "split.ambiguous_column",
        "data.read_as.split_column",
        splits,
        {"splits": {"train": 24, "val": 76}, "feature": {"train": 80, "val": 20}},
    ),
    "unknown names of splits": (
        {"t.csv": two_classes(100, split=["trn"] * 70 + ["tst"] * 30)},
        "split.ambiguous_column",
        "data.read_as.split_column",
        kind,
        {"feature": "category"},
    ),
    "serial numbers among dates": (
        {
            "t.csv": two_classes(
                100, day=[f"2024-03-1{n % 9}" if n % 5 else 45000 + n for n in range(100)]
            )
        },
        "table.ambiguous_kind",
        "data.columns.day",
        kind,
        {"category": "category", "ignore": "ignore"},
    ),
    "an ambiguous time zone": (
        {"t.csv": two_classes(100, day=[f"2024-03-01 09:00:{n % 60:02} IST" for n in range(100)])},
        "table.ambiguous_kind",
        "data.columns.day",
        kind,
        {"category": "category", "ignore": "ignore"},
    ),
    "numbered classes": (
        {"t.csv": table(list(range(26)) * 20)},
        "label.ambiguous_task",
        "data.task",
        task,
        {"classification": "classification", "regression": "regression"},
    ),
    "minus one": (
        {"t.csv": table([-1, 0, 1, 2] * 20)},
        "label.ambiguous_minus_one",
        "data.read_as.minus_one",
        classes,
        {"missing": {"0", "1", "2"}, "label": {"-1", "0", "1", "2"}},
    ),
    "a misspelt split": (
        {"t.csv": two_classes(100, fold=["train"] * 59 + ["trian"] + ["test"] * 40)},
        "split.ambiguous_column",
        "data.read_as.split_column",
        kind,
        {"feature": "category"},
    ),
    "a column called test": (
        {"t.csv": two_classes(100, test=[0] * 70 + [1] * 30)},
        "split.ambiguous_column",
        "data.read_as.split_column",
        splits,
        {"splits": {"train": 70, "test": 30}, "feature": {"train": 80, "val": 20}},
    ),
    "numbered splits": (
        {"t.csv": two_classes(100, split=[0] * 70 + [1] * 30)},
        "split.ambiguous_column",
        "data.read_as.split_column",
        splits,
        {"splits": {"train": 70, "val": 30}, "feature": {"train": 80, "val": 20}},
    ),
    "a last row": (
        {
            "t.csv": [
                *({"shop": "ab"[n % 2], "y": X[n]} for n in range(40)),
                {"shop": "Mean", "y": 7},
            ]
        },
        "table.ambiguous_footer",
        "data.read_as.last_rows",
        rows,
        {"footers": 40, "data": 41},
    ),
    "one label in a split": (
        {"train.csv": two_classes(100), "test.csv": table(["u"] * 30)},
        "label.ambiguous_placeholder",
        "data.read_as.constant_split",
        splits,
        {"placeholder": {"train": 80, "val": 20}, "label": {"train": 100, "test": 30}},
    ),
    "long unique numbers": (
        {"t.csv": two_classes(100, **{AWKWARD: [10**6 + n * 7919 for n in range(100)]})},
        "table.ambiguous_identifier",
        f"data.columns.{AWKWARD}",
        kind,
        {"ignore": "ignore", "number": "number"},
    ),
    "a word among numbers": (
        {"t.csv": two_classes(100, dose=[n / 4 if n % 4 else "trace" for n in range(100)])},
        "table.ambiguous_kind",
        "data.columns.dose",
        kind,
        {"category": "category", "ignore": "ignore"},
    ),
    "the order of dates": (
        {"t.csv": two_classes(40, day=["01/02/1970", "03/04/1970"] * 20)},
        "table.ambiguous_cell",
        "data.dates",
        first_value,
        {"day-first": 31, "month-first": 1},
    ),
    "the decimal mark": (
        {"t.csv": [{"a": f"1,23{n % 10}", "b": n % 3, "y": "uv"[n % 2]} for n in range(40)]},
        "table.ambiguous_cell",
        "data.decimal",
        first_value,
        {"point": 1230, "comma": 1.23},
    ),
    "no training file": (
        {"valid.csv": two_classes(60), "test.csv": two_classes(100)[60:]},
        "split.no_training_file",
        "data.read_as.train_on",
        splits,
        {"val": {"train": 60, "test": 40}, "all": {"train": 80, "val": 20}},
    ),
    "test in a file's name": (
        {"patients.csv": two_classes(60), "blood_test_results.csv": two_classes(100)[60:]},
        "split.ambiguous_name",
        "data.read_as.file_names",
        splits,
        {"splits": {"train": 60, "test": 40}, "ignore": {"train": 80, "val": 20}},
    ),
}


def source_of(folder, files):
    for name, content in files.items():
        write_table(folder / name, content)
    return folder


@pytest.mark.parametrize("case", CASES)
def test_a_question_is_asked_and_its_advice_can_be_pasted(home, tmp_path, case):
    files, code, setting, look, expected = CASES[case]
    source, data = source_of(tmp_path / "s", files), Client().data
    with pytest.raises(Question) as asked:
        data.register(source, "t", kind="table", label="y")
    question = asked.value
    assert (question.code, question.setting, [*question.choices]) == (code, setting, [*expected])
    words = shlex.split(question.advice)
    pasted = [words[place + 1] for place, word in enumerate(words) if word == "--set"]
    for number, (line, right) in enumerate(zip(pasted, expected.values(), strict=True)):
        version = data.register(source, f"t{number}", kind="table", label="y", overrides=[line])
        assert look(home, version) == right


@pytest.mark.parametrize("case", CASES)
def test_init_asks_it_and_writes_the_answer(home, tmp_path, case):
    files, _, setting, look, expected = CASES[case]
    source, client = source_of(tmp_path / "s", files), Client()
    with pytest.raises(Question) as asked:
        client.init(source, "t.yaml", {"label": "y"})
    assert (asked.value.setting, (tmp_path / "t.yaml").exists()) == (setting, False)
    client.init(source, "t.yaml", {"label": "y"}, overrides=[*asked.value.answers][-1:])
    assert client.data.list() == []
    settings = load_spec("t.yaml").data.model_dump(exclude={"name"})
    assert look(home, add(home, kind="table", **settings)) == [*expected.values()][-1]


@pytest.mark.parametrize(
    "names", [("data.csv", "test.csv"), ("iris.csv", "iris_test.csv"), ("a.csv", "test/b.csv")]
)
def test_a_file_that_is_plainly_held_out_draws_no_question(home, tmp_path, names):
    files = dict(zip(names, [two_classes(60), two_classes(100)[60:]], strict=True))
    version = add(home, source_of(tmp_path / "s", files), label="y")
    assert version.splits == {"train": 60, "test": 40}


def test_a_placeholder_of_zero_can_be_called_a_label(home, tmp_path):
    source = source_of(
        tmp_path / "s", {"train.csv": table([0, 1] * 50), "test.csv": table([0] * 30)}
    )
    assert "test" not in add(home, source, label="y").splits
    assert add(home, source, label="y", read_as={"constant_split": "label"}).splits["test"] == 30


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "diabetes", "digits"])
def test_ordinary_tables_draw_no_question(home, tmp_path, name):
    getattr(datasets, f"load_{name}")(as_frame=True).frame.to_csv(tmp_path / "t.csv", index=False)
    assert add(home, tmp_path / "t.csv", label="target").splits["train"]


def test_dates_written_as_numbers_draw_no_question(home, tmp_path):
    days = [19580101 + 10000 * (n // 12) + 100 * (n % 12) for n in range(100)]
    version = add(home, write_table(tmp_path / "t.csv", two_classes(100, date=days)), label="y")
    assert kind(home, version) == "number"


def test_merged_cells_that_cannot_be_filled_are_asked_about(home, tmp_path):
    def cell(text, more=""):
        return f'<table:table-cell office:value-type="string"{more}><text:p>{text}</text:p></table:table-cell>'

    merged = [cell("north", ' table:number-rows-spanned="2"'), "<table:covered-table-cell/>"]
    grid = [cell("x") + cell("y") + cell("shop")]
    grid += [cell(X[n]) + cell("uv"[n % 2]) + merged[n % 2] for n in range(40)]
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in grid)
    with zipfile.ZipFile(source := tmp_path / "t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="Data">{body}</table:table>')
    with raises("table.merged_cells", "data.read_as.merged_cells=first_row"):
        add(home, source, label="y")
    version = add(home, source, label="y", read_as={"merged_cells": "first_row"})
    assert [one["missing"] for one in version.report["columns"]] == [20, 0]


def test_a_taxonomy_labels_a_table_by_its_path(home, tmp_path):
    labels = [json.dumps([{"taxonomy": [[parent, "Other"]]}]) for parent in "AB" * 20]
    export = table(labels, id=range(40), annotation_id=range(40))
    version = add(home, write_table(tmp_path / "t.csv", export), kind="table", label="y")
    found = Counter(sample.label for sample in samples_of(home, version))
    assert found == {"A > Other": 20, "B > Other": 20}


@pytest.mark.parametrize("fraction", ["", ".5", ".500", ".500000", ".5000000", ".500000000"])
@pytest.mark.parametrize(
    ("offset", "hours"),
    [
        *((plain, 0) for plain in ("", "Z", " UTC", "+00", " +0000 UTC")),
        *[("+01", 1), ("-08", -8), ("+0530", 5.5), ("+05:45", 5.75), (" -03:30", -3.5)],
        ("+00:19:30", 0.325),
    ],
)
def test_a_date_may_have_any_offset_and_fraction(home, tmp_path, fraction, offset, hours):
    lines = (f"2024-03-{1 + n // 2:02} 09:00:00{fraction}{offset},{'uv'[n % 2]}" for n in range(20))
    source = write(tmp_path / "t.csv", "\n".join(["at,y", *lines]))
    version = add(home, source, kind="table", label="y")
    moment = datetime(2024, 3, 1, 9, tzinfo=timezone.utc).timestamp() + 0.5 * bool(fraction)
    assert kind(home, version) == "date"
    assert first_value(home, version) * 86400 == pytest.approx(moment - hours * 3600, abs=0.01)


def test_a_label_that_names_other_classes_is_a_question(home, tmp_path):
    rows = [{"text": f"words {n}", "label": ["cat", "dog", "cat dog"][n % 3]} for n in range(30)]
    source = write_table(tmp_path / "t.csv", rows)
    with raises("label.looks_like_list", "data.multi_label", "data.read_as.label_lists"):
        add(home, source, "text", label="label")
    assert add(home, source, "text", label="label", multi_label=True).classes == ["cat", "dog"]
    version = add(home, source, "text", label="label", read_as={"label_lists": "classes"})
    assert version.classes == ["cat", "cat dog", "dog"]


@pytest.mark.parametrize(
    "cell",
    [
        "01-JUL-24 09.00.00.000000 AM",
        "01-JUL-24 02.30.00.000000 PM +05:30",
        "01-JUL-24 11.00.00.000000 AM EUROPE/BERLIN",
        "2024-07-01 11:00:00.000 Europe/Berlin",
        "2024-07-01 10:00:00 CET",
        "Jul 01 2024 09:00AM",
        "Jul  1 2024  9:00:00:000AM",
    ],
)
def test_a_databases_dates_are_dates_and_its_zero_dates_are_missing(home, tmp_path, cell):
    days = [cell, "0000-00-00 00:00:00", "0000-00-00", cell] * 10
    version = add(home, write_table(tmp_path / "t.csv", two_classes(40, day=days)), label="y")
    moment = datetime(2024, 7, 1, 9, tzinfo=timezone.utc)
    assert first_value(home, version) == moment.timestamp() / 86400
    assert version.report["columns"][0]["missing"] == 20


def test_codes_with_leading_zeros_are_classes(home, tmp_path):
    codes = [f"{1001 + 37 * n:05}" for n in range(40)]
    assert add(home, write_table(tmp_path / "t.csv", table(codes * 5)), label="y").classes == codes


def test_careless_letter_case_in_a_feature_draws_no_question(home, tmp_path):
    cities = ["Paris", "Rome"] * 48 + ["paris", "ROME"] * 2
    version = add(home, write_table(tmp_path / "t.csv", two_classes(100, city=cities)), label="y")
    assert first_value(home, version) == "paris"
