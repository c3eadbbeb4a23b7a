"""Labels and splits of images, as published datasets and competitions give them."""

import json

import pytest

from tests.support.errors import raises
from tests.support.sources import (
    add,
    samples_of,
    write,
    write_pictures,
    write_table,
    write_workbook,
)
from tests.unit.data.test_lookalikes import CLASSES, LABELS, NUMBERS, labels_of, warns

FILED = {f"images/{CLASSES[n % 2]}/{n}.png": "train" if n < 14 else "test" for n in NUMBERS}


def splits_of(home, version):
    return {sample.path: sample.split for sample in samples_of(home, version)}


@pytest.mark.parametrize("part", [lambda n: n // 10, lambda n: n % 2])
def test_metadata_wins_over_folders(home, tmp_path, part):
    labels = {f"part{part(n)}/{n}.png": CLASSES[n % 2] for n in NUMBERS}
    folder = write_pictures(tmp_path / "s/train", labels)
    rows = [{"file_name": path, "breed": label} for path, label in labels.items()]
    write_table(folder / "metadata.csv", rows)
    expected = {f"train/{path}": label for path, label in labels.items()}
    assert labels_of(home, add(home, folder.parent)) == expected
    write_table(folder / "metadata.csv", [row | {"by": "x"} for row in rows])
    with raises("label.ambiguous_column"):
        add(home, folder.parent)


def test_captions_do_not_win_over_folders(home, tmp_path):
    source = write_pictures(tmp_path / "s", FILED)
    write_table(source / "metadata.csv", [{"file_name": p, "text": f"See {p}."} for p in FILED])
    assert set(labels_of(home, add(home, source)).values()) == set(CLASSES)


def food(source):
    for split in ("train", "test"):
        names = [path[7:-4] for path in FILED if FILED[path] == split]
        write(source / f"meta/{split}.txt", "\n".join(names))
        by_class = {one: [name for name in names if one in name] for one in CLASSES}
        write(source / f"meta/{split}.json", json.dumps(by_class))


def birds(source):
    write(source / "images.txt", "".join(f"{n} {p[7:]}\n" for n, p in enumerate(FILED, 1)))
    flags = (f"{n} {int(split == 'train')}\n" for n, split in enumerate(FILED.values(), 1))
    write(source / "train_test_split.txt", "".join(flags))


def flagged(column):
    def save(source):
        rows = [{"file": path, column: int(split == column)} for path, split in FILED.items()]
        write_table(source / "files.csv", rows)

    return save


@pytest.mark.parametrize("save", [food, birds, flagged("train"), flagged("test")])
def test_official_splits_are_kept(home, tmp_path, save):
    save(source := write_pictures(tmp_path / "s", FILED))
    assert splits_of(home, add(home, source)) == FILED


def test_lists_that_contradict_each_other_are_named(home, tmp_path):
    food(source := write_pictures(tmp_path / "s", FILED))
    write(source / "meta/test2.txt", "cat/0")
    with raises("split.conflicting_lists", "images/cat/0.png"):
        add(home, source)
    own = add(home, source, read_as={"split_lists": "ignore"})
    assert set(splits_of(home, own).values()) == {"train", "val"}


@pytest.mark.parametrize("name", ["sample.csv", "answers.csv"])
@pytest.mark.parametrize("by_folder", [False, True])
def test_a_submission_is_not_data_under_any_name(home, tmp_path, name, by_folder):
    labels = {f"train/{f'{CLASSES[n % 2]}/' * by_folder}{n}.png": CLASSES[n % 2] for n in NUMBERS}
    hidden = [f"test/t{n}.png" for n in range(4)]
    source = write_pictures(tmp_path / "s", [*labels, *hidden])
    if not by_folder:
        write_table(source / "train.csv", [{"file": p, "label": labels[p]} for p in labels])
    write_table(source / name, [{"file": path[5:], "label": "cat"} for path in hidden])
    version = add(home, source)
    assert labels_of(home, version) == labels
    assert warns(version, "taken for a sample submission")


def test_numbers_name_images_without_their_zeros(home, tmp_path):
    grid = [["id", "label"], *([n, CLASSES[n % 2]] for n in NUMBERS)]
    labels = {f"images/{n:03}.png": CLASSES[n % 2] for n in NUMBERS}
    source = write_pictures(tmp_path / "s", labels)
    write_workbook(source / "labels.xlsx", {"Data": grid})
    assert labels_of(home, add(home, source)) == labels


def test_a_table_that_names_no_image_is_the_cause(home, tmp_path):
    source = write_pictures(tmp_path / "s", LABELS)
    write_table(source / "labels.csv", [{"id": f"x{n}", "label": CLASSES[n % 2]} for n in NUMBERS])
    with raises("image.no_file_column", "No column of labels.csv"):
        add(home, source)
