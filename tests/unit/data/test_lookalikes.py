"""Columns, rows, files and folders that resemble something that they are not."""

import json
from collections import Counter

import numpy as np
import pytest

from tests.support.errors import raises
from tests.support.sources import add, samples_of, write, write_pictures, write_table

CLASSES = ["cat", "dog"]
NUMBERS = range(20)
LABELS = {f"images/{n}.png": CLASSES[n % 2] for n in NUMBERS}


def labels_of(home, version):
    return {sample.path: sample.label for sample in samples_of(home, version)}


def warns(version, words):
    return any(words in warning for warning in version.warnings)


def test_a_counter_does_not_name_numbered_images(home, tmp_path):
    source = write_pictures(tmp_path / "s", LABELS)
    rows = [{"index": 19 - n, "image_id": n, "label": CLASSES[n % 2]} for n in NUMBERS]
    write_table(source / "labels.csv", rows)
    assert labels_of(home, add(home, source)) == LABELS


def test_masks_are_neither_the_images_nor_a_class(home, tmp_path):
    source = write_pictures(tmp_path / "s", [*LABELS, *(f"masks/{n}.png" for n in NUMBERS)])
    rows = [
        {"mask_path": path.replace("images", "masks"), "image_path": path, "label": label}
        for path, label in LABELS.items()
    ]
    write_table(source / "labels.csv", rows)
    assert labels_of(home, add(home, source)) == LABELS


def test_a_missing_image_is_not_its_namesake_in_another_split(home, tmp_path):
    trained = {f"train/{n}.png": CLASSES[n % 2] for n in NUMBERS if n != 3}
    source = write_pictures(tmp_path / "s", [*trained, *(f"test/{n}.png" for n in NUMBERS)])
    write_table(source / "train.csv", [{"id": n, "label": CLASSES[n % 2]} for n in NUMBERS])
    assert labels_of(home, add(home, source)) == trained


@pytest.mark.parametrize("control", ["label", "choice"])
def test_annotations_overrule_an_imported_label(home, tmp_path, control):
    source = write_pictures(tmp_path / "s", LABELS)
    tasks = [
        {
            "data": {"image": path, "label": "cat"},
            "annotations": [{"result": [{"from_name": control, "value": {"choices": [label]}}]}],
        }
        for path, label in LABELS.items()
    ]
    tasks[-1]["annotations"][0]["was_cancelled"] = True
    write(source / "export.json", json.dumps(tasks))
    assert labels_of(home, add(home, source)) == dict(list(LABELS.items())[:-1])


def test_a_flat_export_with_an_imported_label_asks_which_is_meant(home, tmp_path):
    source = write_pictures(tmp_path / "s", LABELS)
    rows = [
        {"annotation_id": n, "choice": label, "id": n, "image": path, "label": "cat"}
        for n, (path, label) in enumerate(LABELS.items())
    ]
    write_table(source / "export.csv", rows)
    with raises("label.ambiguous_column"):
        add(home, source)
    assert labels_of(home, add(home, source, label="choice")) == LABELS


def test_folders_give_the_splits_that_tables_leave_open(home, tmp_path):
    splits = {
        f"{split}/{split}{n}.png": split for split in ("train", "val", "test") for n in (0, 1)
    }
    source = write_pictures(tmp_path / "s", splits)
    rows = [{"file": path, "label": CLASSES[n % 2]} for n, path in enumerate(splits)]
    write_table(source / "labels.csv", rows[:4])
    write_table(source / "test_labels.csv", rows[4:])
    assert {one.path: one.split for one in samples_of(home, add(home, source))} == splits


def test_an_image_outside_the_split_folders_is_named(home, tmp_path):
    paths = [*(f"{'train' if n < 12 else 'test'}/{n}.png" for n in NUMBERS), "extra/99.png"]
    source = write_pictures(tmp_path / "s", paths)
    rows = [{"file": path, "label": CLASSES[n % 2]} for n, path in enumerate(paths)]
    write_table(source / "labels.csv", rows)
    with raises("split.image_outside", "extra/99.png"):
        add(home, source)
    samples = samples_of(home, add(home, source, read_as={"split_folders": "use"}))
    assert sum(sample.split == "test" for sample in samples) == 8


def test_a_list_without_a_header_is_not_ignored(home, tmp_path):
    labels = {f"batch{n // 10}/{n}.png": CLASSES[n % 2] for n in NUMBERS}
    source = write_pictures(tmp_path / "s", labels)
    write(source / "labels.txt", "\n".join(map(" ".join, labels.items())))
    with raises("image.table_or_folders", "labels.txt"):
        add(home, source)
    assert labels_of(home, add(home, source, label="label")) == labels


def test_folders_named_like_splits_are_refused_or_named(home, tmp_path):
    def source(*folders):
        paths = [f"{folders[n % 2]}/{n}.png" for n in NUMBERS]
        return write_pictures(tmp_path / folders[0], paths)

    with raises("image.ambiguous_folders", "may be splits"):
        add(home, source("train_images", "public_test"))
    with raises("image.doubtful_classes", "train"):
        add(home, source("train", "new_photos"))


def test_a_stray_cell_among_splits_is_named(home, tmp_path):
    folds = ["train", "train", "test", ""]
    rows = [{"x": n / 3, "fold": folds[n % 4], "y": CLASSES[n // 10]} for n in NUMBERS]
    with raises("split.ambiguous_column", "line 5", "data.read_as.split_column"):
        add(home, write_table(tmp_path / "t.csv", rows), label="y")


def test_a_class_called_sum_is_data(home, tmp_path):
    values = np.random.default_rng(0).normal(size=30)
    rows = [{"y": ["sum", "ratio", "product"][n % 3], "x": x} for n, x in enumerate(values)]
    version = add(home, write_table(tmp_path / "t.csv", rows), label="y")
    labels = Counter(sample.label for sample in samples_of(home, version))
    assert labels == {"sum": 10, "ratio": 10, "product": 10}
    assert warns(version, "10 rows of t.csv begin like a row of totals")


def test_subtotals_are_not_data(home, tmp_path):
    rows = []
    for n in range(1, 11):
        rows += [{"shop": "a", "y": n + 0.5}, {"shop": "b", "y": n}]
        rows.append({"shop": "Total", "y": 2 * n + 0.5})
    version = add(home, write_table(tmp_path / "t.csv", rows), kind="table", label="y")
    assert len(samples_of(home, version)) == 20


def test_numbers_in_one_word_identify_rows_and_a_month_leaks(home, tmp_path):
    random = np.random.default_rng(0)
    rows = [
        dict(zip(["ORDERNUMBER", "Kundennummer", "wavenumber"], numbers, strict=True))
        | {"closed": f"{random.integers(1990, 2024)}-0{1 + n % 2 * 6}-{random.integers(10, 28)}"}
        | {"y": CLASSES[n % 2]}
        for n, numbers in enumerate(random.integers(10**6, size=(100, 3)))
    ]
    report = add(home, write_table(tmp_path / "t.csv", rows), label="y").report
    ignored = {column["name"] for column in report["columns"] if column["kind"] == "ignore"}
    assert ignored == {"ORDERNUMBER", "Kundennummer"}
    assert [(one["column"], one["by"]) for one in report["leaking_columns"]] == [
        ("closed", "its month")
    ]
