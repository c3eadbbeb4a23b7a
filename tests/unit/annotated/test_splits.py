"""The splits, groups and copies of annotated images."""

import shutil

import numpy as np
import pytest
from PIL import Image

from tests.support import annotated as a
from tests.support.annotated import add_annotated, editing, make_scenes, save
from tests.support.errors import raises
from tests.support.sources import samples_of, write
from trainway.data.splits.identity import load_samples
from trainway.data.splits.leakage import find_seen
from trainway.data.store.versions import Store

COUNTS = {"train": 10, "val": 3, "test": 2}
NAMES = "names: [red, blue]\n"


@pytest.mark.parametrize(
    "settings, splits",
    [
        ("train: ../a/images\nval: ../b/images\ntest: ../test/images\n", {"train": 10, "val": 3}),
        ("path: C:\\Users\\me\ntrain: [a\\images, c]\nval: B/images/\n", {"train": 12, "val": 3}),
        ("train: /content/a\nval: held.txt\ntest: held.txt\n", {"train": 10, "val": 2}),
        ("train: a\nval: a\n", {"train": 12, "val": 3}),
        ("train: a\nval: ../valid/images\n", {"train": 12, "val": 3}),
    ],
)
def test_data_yaml(home, tmp_path, settings, splits):
    made, source = a.write_yolo(tmp_path / "made", COUNTS), tmp_path / "s"
    for split, folder in zip(COUNTS, "abc", strict=True):
        for role in ("images", "labels"):
            shutil.copytree(made / role / split, source / folder / role)
    write(source / "held.txt", "./b/images/s0va0000.png\n./b/images/s0va0002.png\n")
    write(source / "data.yaml", settings + NAMES)
    assert add_annotated(home, source).splits == splits


def test_settings_that_are_wrong_or_differ_are_refused(home, tmp_path):
    source = a.write_yolo(tmp_path / "s", COUNTS)
    write(source / "data.yaml", "names: [red, blue\n")
    with raises("annotation.invalid_settings", "data.yaml"):
        add_annotated(home, source)
    write(source / "data.yaml", NAMES).rename(source / "one.yaml")
    write(source / "two.yaml", "names: [blue, red]\n")
    with raises("annotation.several_settings"):
        add_annotated(home, source)


def test_vocs_lists(home, tmp_path):
    lists = a.write_voc(tmp_path / "s", COUNTS) / "ImageSets/Main"
    write(lists / "red_val.txt", "s0tr0000 -1\n")
    write(lists / "../Segmentation/val.txt", "s0tr0000\n")
    assert add_annotated(home, tmp_path / "s").splits == COUNTS
    write(lists / "val.txt", (lists / "val.txt").read_text() + "s0tr0003\n")
    with raises("split.conflicting_lists", "s0tr0003"):
        add_annotated(home, tmp_path / "s")
    version = add_annotated(home, tmp_path / "s", read_as={"split_lists": "use"})
    assert version.splits == {"train": 9, "val": 4, "test": 2}
    version = add_annotated(home, tmp_path / "s", name="other", read_as={"split_lists": "ignore"})
    assert version.splits == {"train": 12, "val": 3}
    (lists / "train.txt").unlink()
    (lists / "val.txt").unlink()
    write(lists / "test.txt", "s0te0000\n")
    version = add_annotated(home, tmp_path / "s")
    assert version.splits == {"train": 13, "test": 1}
    assert "s0te0001.png (no split lists it)" in version.warnings[0]


@pytest.mark.parametrize(
    "form", ["coco", "coco without images", "no labels", "empty labels", "masks"]
)
def test_an_unlabelled_test_split_is_not_scored(home, tmp_path, form):
    source = tmp_path / "s"
    if form.startswith("coco"):
        with editing(a.write_coco(source, COUNTS) / "annotations/instances_test2017.json") as coco:
            del coco["annotations"]
        if form != "coco":
            shutil.rmtree(source / "test2017")
    elif form == "masks":
        shutil.rmtree(a.write_masks(source, COUNTS) / "masks/test")
    else:
        for file in list(a.write_yolo(source, COUNTS).glob("labels/test/*")):
            file.unlink() if form == "no labels" else write(file, "")
    assert add_annotated(home, source).splits == {"train": 10, "val": 3}


def test_files_of_annotations_split_one_folder(home, tmp_path):
    source = a.write_coco(tmp_path / "s", COUNTS)
    for split in ("val", "test"):
        shutil.copytree(source / f"{split}2017", source / "train2017", dirs_exist_ok=True)
        shutil.rmtree(source / f"{split}2017")
    assert add_annotated(home, source).splits == COUNTS
    (source / "annotations/instances_test2017.json").rename(source / "annotations/more.json")
    with raises("split.image_outside"):
        add_annotated(home, source)
    assert add_annotated(home, source, read_as={"split_folders": "use"}).splits == {
        "train": 12,
        "val": 3,
    }


def test_a_source_without_training_images(home, tmp_path):
    one, two = (
        a.write_coco(tmp_path / "one", {"val": 10}),
        a.write_coco(tmp_path / "two", {"val": 5, "test": 3}),
    )
    assert add_annotated(home, one).splits == {"train": 8, "val": 2}
    assert add_annotated(home, one, name="held", held_out=True).splits == {"val": 10}
    with raises("split.no_training_file"):
        add_annotated(home, two)
    assert add_annotated(home, two, read_as={"train_on": "val"}).splits == {"train": 5, "test": 3}


def test_a_sample_stays_in_its_split_when_its_boxes_change(home, tmp_path):
    source = a.write_yolo(tmp_path / "s", {"train": 20})
    first = samples_of(home, add_annotated(home, source))
    a.write_yolo(source, {"train": 30})
    for file in source.glob("labels/train/*"):
        write(file, "0 0.5 0.5 0.5 0.5\n")
    second = {one.id: one.split for one in samples_of(home, add_annotated(home, source))}
    assert all(second[one.id] == one.split for one in first)


def test_roboflows_copies_share_a_split_though_each_has_other_classes(home, tmp_path):
    for number, scene in enumerate(make_scenes({"train": 30})):
        stem = f"photo{'abcdefghij'[number // 3]}_jpg.rf.{number:032x}"
        save(tmp_path / f"s/images/{stem}.png", scene.pixels)
        write(tmp_path / f"s/labels/{stem}.txt", f"{number} 0.5 0.5 0.5 0.5\n")
    samples = samples_of(home, add_annotated(home, tmp_path / "s"))
    assert len({(one.group, one.split) for one in samples}) == 10


def test_lookalikes_are_copies_only_if_their_annotations_are_alike(home, tmp_path):
    """A fixed camera sees one small object in several places."""
    board = Image.fromarray(np.random.default_rng(0).integers(40, 220, (4, 4, 3), np.uint8)).resize(
        (256, 256)
    )
    places = {"train/a.png": 30, "train/b.png": 100, "val/other.png": 170, "val/copy.jpg": 100}
    for name, x in places.items():
        (image := board.copy()).paste((255, 0, 0), (x, 50, x + 4, 54))
        save(tmp_path / "s" / name, image, quality=95)
        write(
            (tmp_path / "s" / name).with_suffix(".xml"),
            a.voc_xml(name, [("pawn", (x, 50, x + 4, 54))], image.size),
        )
    version = add_annotated(home, tmp_path / "s")
    assert version.report["leaks"]["examples"] == [["val/copy.jpg", "train/b.png"]]
    samples = load_samples(Store(home), a.BOXES, Store(home).manifest(version.digest))
    assert find_seen(samples, samples, ["val"]) == {"val/copy.jpg"}
