"""The same cells give the same classes and splits in images, texts and tables."""

import json
import tempfile
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.errors import raises
from tests.support.sources import add, picture, samples_of, write_pictures, write_table
from trainway.data.sources.listing import is_about_the_data
from trainway.data.store.versions import Store
from trainway.recipes.language import texts

KINDS = ["table", "text", "listed", "embedded"]


def source_of(kind, folder, files, names=None):
    """`files` has each file's rows of labels and splits, which get a feature, text or image."""
    for number, (file, rows) in enumerate(files.items()):
        keys = [1000 * number + n for n in range(len(rows))]
        if kind == "listed":
            write_pictures(folder, [f"{key}.png" for key in keys], number)
        column, value = {
            "table": ("size", lambda key: key + 0.5),
            "text": ("text", "text {}".format),
            "listed": ("file", "{}.png".format),
            "embedded": ("image", picture),
        }[kind]
        table = pyarrow.Table.from_pylist(
            [{column: value(key)} | row for key, row in zip(keys, rows, strict=True)]
        )
        about = {"info": {"features": {"label": {"names": names}}}} if names else {}
        table = table.replace_schema_metadata({"huggingface": json.dumps(about)})
        folder.mkdir(exist_ok=True)
        pyarrow.parquet.write_table(table, folder / f"{file}.parquet")
    return folder


LABELS = ["cat", "Cat ", " CAT", "1", "1.0", "None", "", "NA", "n/a", '["cat"]', "['1']", "[]"]
SPLIT_CELLS = {
    "split": ["train", "Training", "val", "Validation ", "dev", "TEST"],
    "Usage": ["Training", "PublicTest", "PrivateTest"],
    "phase": ["train", "valid", "test"],
    "is_valid": ["False", "true", "0", "1"],
    "partition": ["0", "1", "2"],
}


@st.composite
def labelled_rows(draw):
    column = draw(st.sampled_from(sorted(SPLIT_CELLS)))
    cells = SPLIT_CELLS[column]
    fixed = [(label, cells[0]) for label in ("cat", "1", "None") * 5] + [("cat", cells[-1])]
    drawn = draw(st.lists(st.tuples(st.sampled_from(LABELS), st.sampled_from(cells)), max_size=10))
    return [{"label": label, column: split} for label, split in fixed + drawn]


ANSWERS = {
    "missing": ["", "NA", "N/A", "n/a", "?", "null", "nan", "NaN"],
    "read_as": {"split_column": "splits"},
}


@settings(max_examples=15)
@given(labelled_rows())
def test_the_same_cells_give_the_same_classes_and_splits(new_home, rows):
    home, found = new_home(), []
    for kind in KINDS:
        folder = source_of(kind, Path(tempfile.mkdtemp(dir=".")), {"rows": rows})
        found.append(add(home, folder, kind, label="label", **ANSWERS).counts)
    assert found == [found[0]] * len(KINDS)
    assert {label.casefold() for label in found[0]} == {"cat", "1", "none"}
    assert all(splits["train"] >= 5 for splits in found[0].values())


@pytest.mark.parametrize("kind", KINDS)
def test_numbered_classes_take_their_names_and_minus_one_is_no_label(home, tmp_path, kind):
    files = {
        "train": [{"label": n % 2} for n in range(20)] + [{"label": -1}],
        "validation": [{"label": n % 2} for n in range(6)],
        "test": [{"label": -1}] * 40,
    }
    version = add(home, source_of(kind, tmp_path / "set", files, ["bad", "good"]), label="label")
    assert version.counts == {name: {"train": 10, "val": 3} for name in ("bad", "good")}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("placeholder", [0, -1])
def test_a_test_split_of_placeholders_is_not_scored(home, tmp_path, kind, placeholder):
    files = {"train": [{"label": n % 3} for n in range(30)], "test": [{"label": placeholder}] * 20}
    version = add(home, source_of(kind, tmp_path / "set", files), label="label")
    assert version.splits == {"train": 24, "val": 6}
    assert "taken for a placeholder" in version.warnings[0]


@pytest.mark.parametrize("kind", KINDS)
def test_minus_one_and_one_are_two_classes(home, tmp_path, kind):
    files = {"train": [{"label": (-1) ** n} for n in range(20)]}
    assert add(home, source_of(kind, tmp_path / "set", files), label="label").classes == ["-1", "1"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_split_cell_that_is_mistyped_is_named(home, tmp_path, kind):
    rows = [{"label": n % 2, "split": "trian" if n == 7 else "train"} for n in range(20)]
    with raises("split.unknown_name", "line 8: split", "'trian'"):
        add(home, source_of(kind, tmp_path / "set", {"rows": rows}), label="label")


def test_folds_are_not_taken_for_splits(home, tmp_path):
    rows = [{"x": n + 0.5, "split": n % 3, "label": n % 2} for n in range(30)]
    source = write_table(tmp_path / "t.csv", rows)
    with raises("split.ambiguous_column", "data.read_as.split_column"):
        add(home, source, label="label")
    version = add(home, source, label="label", read_as={"split_column": "feature"})
    assert list(version.splits) == ["train", "val"]


def test_two_flags_give_three_splits(home, tmp_path):
    rows = [{"x": n + 0.5, "is_val": n < 4, "is_test": n > 23, "y": n % 2} for n in range(30)]
    version = add(home, write_table(tmp_path / "t.csv", rows), label="y")
    assert version.splits == {"train": 20, "val": 4, "test": 6}
    assert [column["name"] for column in version.report["columns"]] == ["x"]


def test_texts_train_on_the_classes_that_were_registered(home, tmp_path):
    rows = [{"text": f"text {n}", "label": ["Good", "good ", "bad"][n % 3]} for n in range(9)]
    version = add(home, write_table(tmp_path / "t.csv", rows), label="label")
    folder = texts.pack(Store(home), version.digest, ["train", "val"])
    packed = map(json.loads, (folder / "documents.jsonl").read_text().splitlines())
    assert [row["label"] for row in packed] == [s.label for s in samples_of(home, version)]
    assert version.classes == ["Good", "bad"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sample_submission.csv", True),
        ("sampleSubmission.csv.gz", True),
        ("gender_submission.csv", True),
        ("SubmissionFormat.csv", True),
        ("sample_sub.csv", True),
        ("submissions.csv", False),
        ("sample_subset.csv", False),
    ],
)
def test_a_sample_submission_is_known_by_its_name(name, expected):
    assert is_about_the_data(name) == expected
