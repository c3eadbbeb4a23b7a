"""Each faulty annotation is counted, and too many are refused."""

import shutil

import pytest

from tests.support import annotated as a
from tests.support.annotated import (
    add_annotated,
    boxes_in,
    editing,
    left_out,
    make_scenes,
    remarks,
    targets_of,
)
from tests.support.errors import raises
from tests.support.sources import write

COUNTS = {"train": 10, "val": 3}
TRAIN = "annotations/instances_train2017.json"
EMPTY = "s0tr0001"  # whose id in COCO is 101
OBJECTS = sum(len(scene.things) for scene in make_scenes(COUNTS))


def coco_with(folder, *added, outlines=None):
    with editing(a.write_coco(folder, COUNTS, outlines=outlines) / TRAIN) as coco:
        coco["annotations"] += [{"image_id": 101, "category_id": 7} | one for one in added]
    return folder


@pytest.mark.parametrize(
    "added, reason",
    [
        ({"bbox": [5, 5, 0, 9]}, "without an area"),
        ({"bbox": [15, 15, -5, 9]}, "without an area"),
        ({"bbox": [0.1, 0.1, 0.5, 0.5]}, "without an area"),
        ({"bbox": [64, 5, 9, 9]}, "outside the image"),
        ({"bbox": [5, 5, 9]}, "malformed"),
        ({"bbox": [5, 5, float("nan"), 9]}, "malformed"),
        ({"bbox": [5, 5, 9, 9], "category_id": 4}, "without a known class"),
        ({"bbox": [5, 5, 9, 9], "image_id": 9}, "of an image that the file does not list"),
        ({"keypoints": [1, 1, 2]}, "neither box nor outline"),
    ],
)
def test_a_faulty_box_is_left_out_and_its_image_stays(home, tmp_path, added, reason):
    version = add_annotated(home, coco_with(tmp_path / "s", added))
    counts = {"total": OBJECTS + 1, "used": OBJECTS, "left_out": {reason: 1}}
    assert version.report["inputs"]["annotations"] == counts
    assert [one["reason"] for one in version.skipped] == [reason]
    assert targets_of(home, version) == boxes_in(make_scenes(COUNTS))


@pytest.mark.parametrize(
    "outline, reason",
    [
        ([[1, 1, 9, 9]], "without an area"),
        ([[1, 1, 9, 9, "x", 3]], "malformed"),
        ([[1, 1, 9, 9, 1e12, 3]], "outside the image"),
        ({"size": [48, 64], "counts": [5, 5]}, "malformed"),
        ({"size": [48, 64], "counts": "ooooo"}, "malformed"),
        ({"size": [10**6, 10**6], "counts": [10**12 - 1, 1]}, "malformed"),
        ({"size": [48, 64], "counts": [48 * 64]}, "without an area"),
        ([], "without an outline"),
    ],
)
def test_a_faulty_outline_is_left_out_and_its_box_is_not(home, tmp_path, outline, reason):
    source = coco_with(
        tmp_path / "s", {"bbox": [1, 1, 8, 8], "segmentation": outline}, outlines="polygons"
    )
    assert left_out(add_annotated(home, source)) == {reason: 1}
    assert left_out(add_annotated(home, source, "boxes", "other")) == {}


def test_clipped_boxes_crowds_and_repeats(home, tmp_path):
    crowd = {"bbox": [2, 2, 40, 40], "iscrowd": 1, "area": 1100.5}
    version = add_annotated(
        home, coco_with(tmp_path / "s", {"bbox": [50, -3, 20, 13]}, crowd, crowd)
    )
    boxes = a.pack(home, version).boxes(1)
    assert boxes.corners.tolist() == [[2, 2, 42, 42], [50, 0, 64, 10]]
    assert (boxes.is_crowd.tolist(), boxes.areas.tolist()) == ([True, False], [1100.5, 140])
    assert (remarks(version), left_out(version)) == (
        {"clipped to the image": 1, "crowds": 1},
        {"repeated": 1},
    )
    assert version.report["by_class"]["red"]["medium"] == 1


@pytest.mark.parametrize("line", ["0 32 24 10 10", "2 0.5 0.5 0.2 0.2", "0 0.5 0.5 0.2 0.2 0.9"])
def test_many_faults_are_refused(home, tmp_path, line):
    source = a.write_yolo(tmp_path / "s", COUNTS)
    write(source / f"labels/train/{EMPTY}.txt", f"{line}\n" * 5)
    with raises("annotation.too_many_left_out", f"{EMPTY}.txt, line 1"):
        add_annotated(home, source)


def test_corners_in_place_of_sizes_are_asked_about(home, tmp_path):
    with editing(a.write_coco(source := tmp_path / "s") / TRAIN) as coco:
        for box in (one["bbox"] for one in coco["annotations"]):
            box[2:] = box[0] + box[2], box[1] + box[3]
    with raises("annotation.overhanging_boxes"):
        add_annotated(home, source)
    assert remarks(add_annotated(home, source, read_as={"overhanging_boxes": "clip"}))


def test_many_boxes_among_outlines_are_asked_about(home, tmp_path):
    source = coco_with(
        tmp_path / "s", *({"bbox": [n, 1, 8, 8]} for n in range(5)), outlines="polygons"
    )
    assert add_annotated(home, source, name="other").kind == "boxes"
    with raises("annotation.mixed_shapes"):
        add_annotated(home, source, "masks")
    for answer, value in (("ignore", 0), ("fill", 2)):
        version = add_annotated(home, source, "masks", read_as={"plain_boxes": answer})
        assert targets_of(home, version)[EMPTY][4][4] == value


@pytest.mark.parametrize(
    "writer", [a.write_coco, a.write_voc, a.write_yolo, a.write_cvat, a.write_masks]
)
@pytest.mark.parametrize("is_missing", [True, False])
def test_missing_and_damaged_images(home, tmp_path, writer, is_missing):
    source = writer(tmp_path / "s", COUNTS)
    images = sorted(file for file in source.rglob("s0tr*.png") if "masks" not in file.parts)

    def spoil(file):
        file.unlink() if is_missing else write(file, file.read_bytes()[:99])

    spoil(images[0])
    version = add_annotated(home, source)
    assert version.splits == {"train": 9, "val": 3}
    assert left_out(version) == {
        "of an image that is left out": 1 if version.kind == "masks" else 2
    }
    spoil(images[3])
    with raises("data.too_many_left_out", "2 of 13"):
        add_annotated(home, source)


@pytest.mark.parametrize("content", ["", "<annotation><object>"])
def test_a_damaged_file_of_one_image_loses_that_image(home, tmp_path, content):
    write(a.write_voc(tmp_path / "s", COUNTS) / "Annotations/s0tr0000.xml", content)
    version = add_annotated(home, tmp_path / "s")
    assert version.splits["train"] == 9 and "not whole XML" in version.skipped[0]["reason"]


@pytest.mark.parametrize(
    "writer, file, code",
    [
        (a.write_coco, TRAIN, "annotation.invalid_json"),
        (a.write_label_studio, "project-1-at-2025-01-01.json", "annotation.invalid_json"),
        (a.write_cvat, "annotations.xml", "annotation.invalid_xml"),
    ],
)
def test_a_file_that_is_cut_short_is_refused(home, tmp_path, writer, file, code):
    path = writer(tmp_path / "s", COUNTS) / file
    write(path, path.read_bytes()[:-50])
    with raises(code, file):
        add_annotated(home, tmp_path / "s")


def test_an_empty_file_does_not_quietly_lose_its_split(home, tmp_path):
    write(a.write_coco(tmp_path / "s", COUNTS) / "annotations/instances_val2017.json", "")
    with raises("annotation.invalid_json", "instances_val2017.json"):
        add_annotated(home, tmp_path / "s")


def test_an_id_of_two_images_is_refused(home, tmp_path):
    with editing(a.write_coco(tmp_path / "s", COUNTS) / TRAIN) as coco:
        coco["images"][1]["id"] = 100
    with raises("annotation.repeated_id", 100):
        add_annotated(home, tmp_path / "s")


def test_an_image_that_is_annotated_twice(home, tmp_path):
    source = a.write_coco(tmp_path / "s", COUNTS)
    shutil.copy(source / TRAIN, source / "annotations/all.json")
    version = add_annotated(home, source)
    assert version.splits == COUNTS and list(left_out(version)) == ["repeated"]
    with editing(source / "annotations/all.json") as coco:
        coco["annotations"][0]["category_id"] = 7
    assert add_annotated(home, source).splits == {"train": 9, "val": 3}


@pytest.mark.parametrize(
    "writer, folder, usual", [(a.write_yolo, "labels/train", 10), (a.write_voc, "Annotations", 9)]
)
def test_images_without_a_file(home, tmp_path, writer, folder, usual):
    source = writer(tmp_path / "s", COUNTS)
    files = sorted((source / folder).glob("s0tr*"))
    files[1].unlink()
    assert add_annotated(home, source).splits["train"] == usual
    for file in files[2:]:
        file.unlink()
    with raises("annotation.many_unannotated", "9 of 13"):
        add_annotated(home, source)
    for answer, count in (("empty", 10), ("skip", 1)):
        assert add_annotated(home, source, read_as={"unannotated": answer}).splits["train"] == count


def test_sizes_that_disagree(home, tmp_path):
    source, scenes = a.write_voc(tmp_path / "s", COUNTS), make_scenes(COUNTS)

    def state(scene, size):
        write(source / f"Annotations/{scene.stem}.xml", a.voc_xml(scene.name, scene.things, size))

    state(scenes[0], (0, 0))
    state(scenes[3], (10**9, 10**9))
    version = add_annotated(home, source)
    assert targets_of(home, version) == boxes_in(scenes[:3] + scenes[4:])
    assert "it is 64 x 48, but" in version.skipped[0]["reason"]
    state(scenes[0], (128, 96))
    with raises("annotation.sizes_disagree", "128 x 96"):
        add_annotated(home, source)
    version = add_annotated(home, source, read_as={"image_size": "ignore"})
    assert targets_of(home, version) == boxes_in(scenes)
    version = add_annotated(home, source, read_as={"image_size": "scale"})
    halved = [(label, tuple(value / 2 for value in box)) for label, box, _ in scenes[0].things]
    assert targets_of(home, version)[scenes[0].stem] == halved
    assert remarks(version) == {"scaled to their image": 2}


def test_spellings_of_a_class_are_one_and_numbers_sort_as_numbers(home, tmp_path):
    source = a.write_voc(tmp_path / "s", COUNTS)
    write(source / f"Annotations/{EMPTY}.xml", a.voc_xml("", [(" Red", (1, 1, 9, 9))]))
    assert add_annotated(home, source).classes == a.CLASSES
    for file in source.glob("Annotations/*"):
        write(file, file.read_text().lower().replace("blue", "10").replace("red", "9"))
    assert add_annotated(home, source).classes == ["9", "10"]


def test_entities_are_refused(home, tmp_path):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    text = f'<!DOCTYPE a [<!ENTITY e0 "ha">{entities}]><annotation>&e9;</annotation>'
    write(a.write_voc(tmp_path / "s", COUNTS) / f"Annotations/{EMPTY}.xml", text)
    with raises("annotation.xml_entities", EMPTY):
        add_annotated(home, tmp_path / "s")


def test_no_path_leads_out_of_the_source(home, tmp_path):
    outside = a.write_yolo(tmp_path / "outside", {"test": 2})
    with editing(a.write_coco(tmp_path / "coco", COUNTS) / TRAIN) as coco:
        coco["images"][1]["file_name"] = str(outside / "images/test/s0te0000.png")
    assert add_annotated(home, tmp_path / "coco").splits == {"train": 9, "val": 3}
    settings = a.write_yolo(tmp_path / "yolo", COUNTS) / "data.yaml"
    write(
        settings, settings.read_text() + f"test: [{outside}/images/test, ../outside/images/test]\n"
    )
    assert add_annotated(home, tmp_path / "yolo").splits == COUNTS
