"""Labelling tools' nested labels, and what Trainway asks about a source of images."""

import json

import pytest

from tests.support.errors import raises
from tests.support.sources import add, samples_of, write, write_pictures, write_table

NUMBERS = range(20)


def export(folder, results_of):
    tasks = [
        {"id": n, "data": {"image": f"images/{n}.png"}, "annotations": [{"result": results_of(n)}]}
        for n in NUMBERS
    ]
    source = write_pictures(folder, [task["data"]["image"] for task in tasks])
    write(source / "export.json", json.dumps(tasks))
    return source


def result(**value):
    return {"from_name": "kind", "value": value}


def test_a_leaf_keeps_its_parents(home, tmp_path):
    source = export(tmp_path / "s", lambda n: [result(taxonomy=[["AB"[n % 2], "Other"]])])
    assert add(home, source).classes == ["A > Other", "B > Other"]


@pytest.mark.parametrize("name", ["export.json", "export.csv"])
@pytest.mark.parametrize("kind", ["image", "text"])
@pytest.mark.parametrize(
    "cell, classes",
    [
        (lambda one: [{"taxonomy": [[one, "Other"]]}], ["A > Other", "B > Other"]),
        (lambda one: [one, one], ["A", "B"]),  # of two regions
    ],
)
def test_json_min_and_csv_give_the_same_classes(home, tmp_path, name, kind, cell, classes):
    suffix = ".png" if kind == "image" else " is a number"
    rows = [
        {"id": n, "annotation_id": n, kind: f"{n}{suffix}", "topic": cell("AB"[n % 2])}
        for n in NUMBERS
    ]
    if name.endswith(".json"):
        source = write(tmp_path / "s" / name, json.dumps(rows))
    else:
        rows = [row | {"topic": json.dumps(row["topic"])} for row in rows]
        source = write_table(tmp_path / "s" / name, rows)
    if kind == "image":
        source = write_pictures(source.parent, [row[kind] for row in rows])
    assert add(home, source, label="topic").classes == classes


def test_regions_label_the_whole_only_if_they_agree(home, tmp_path):
    def regions(n):
        return [result(x=1, choices=["ab"[n % 2]]), result(x=2, choices=["ab"[n % 2 or n == 0]])]

    source = export(tmp_path / "s", regions)
    version = add(home, source)
    assert len(samples_of(home, version)) == 19
    assert "several labels: a, b" in str(version.skipped)
    tagged = samples_of(home, add(home, source, "tags", multi_label=True))
    assert tagged[0].label == '["a", "b"]'


def test_folders_that_hold_the_same_folders_are_a_question(home, tmp_path):
    paths = [f"{('north', 'south')[n // 10]}/{('cat', 'dog')[n % 2]}/{n}.png" for n in NUMBERS]
    source = write_pictures(tmp_path / "s", paths)
    with raises("image.doubtful_classes", "data.read_as.class_folders"):
        add(home, source)
    assert add(home, source, read_as={"class_folders": "inner"}).classes == ["cat", "dog"]
    assert add(home, source, read_as={"class_folders": "outer"}).classes == ["north", "south"]


@pytest.mark.parametrize("suffix", ["", ".png"])
def test_a_misspelt_line_does_not_train_on_a_test_image(home, tmp_path, suffix):
    paths = [f"{('cat', 'dog')[n % 2]}/{n}.png" for n in NUMBERS]
    source = write_pictures(tmp_path / "s", paths)
    write(source / "test.txt", "\n".join([*paths[:4], "cat/x4.png"]).replace(".png", suffix))
    with raises("split.unmatched_lines", "test.txt"):
        add(home, source)
    samples = samples_of(home, add(home, source, read_as={"split_lists": "use"}))
    assert {one.path for one in samples if one.split == "test"} == set(paths[:4])
    write(source / "train.txt", "\n".join(paths[4:]).replace(".png", suffix))
    assert add(home, source)  # Now the line can mean no image that is here.


def test_a_table_of_labels_that_cannot_be_read_is_a_question(home, tmp_path):
    source = write_pictures(tmp_path / "s", [f"{'ab'[n % 2]}/{n}.png" for n in NUMBERS])
    write(source / "labels.jsonl", '{"file": "a/0.png", "label"')
    with raises("label.unreadable_table", "labels.jsonl"):
        add(home, source)
    assert add(home, source, read_as={"unreadable_tables": "ignore"}).classes == ["a", "b"]


def test_a_list_of_splits_that_cannot_be_read_is_a_question(home, tmp_path):
    source = write_pictures(tmp_path / "s", [f"{'ab'[n % 2]}/{n}.png" for n in NUMBERS])
    write(source / "train_test_split.txt", "7 2")
    with raises("split.unreadable_list"):
        add(home, source)
    assert add(home, source, read_as={"split_lists": "ignore"})
