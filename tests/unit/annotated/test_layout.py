"""Which kind of data a source is taken for, and what `init` and `predict` learn of it."""

import shutil

import pytest

from tests.support import annotated as a
from tests.support.annotated import add_annotated, editing, make_scenes, save
from tests.support.errors import raises
from tests.support.sources import add, write, write_table
from trainway.data.report.findings import Findings
from trainway.data.sources.listing import list_files
from trainway.recipes.annotated.data import layout
from trainway.recipes.annotated.data.formats import coco
from trainway.recipes.annotated.data.layout import Description
from trainway.spec.model import Data

COUNTS = {"train": 6, "val": 3}
SCENES = make_scenes(COUNTS)


def listing_of(folder):
    return list_files(folder, Findings())


@pytest.mark.parametrize(
    "writer, options, expected",
    [
        (a.write_voc, {}, Description("Pascal VOC", 9, True, False)),
        (a.write_coco, {"outlines": "polygons"}, Description("COCO", 9, True, True)),
        (a.write_voc_masks, {}, Description("mask files", 9, False, True)),
    ],
)
def test_a_description(tmp_path, writer, options, expected):
    writer(tmp_path / "s/inner", COUNTS, **options)
    assert layout.describe(listing_of(tmp_path / "s"), Data(source=".")) == expected


@pytest.mark.parametrize("writer, kind", [(a.write_yolo, "boxes"), (a.write_masks, "masks")])
def test_a_kind_is_found_among_those_of_the_built_in_recipes(home, tmp_path, writer, kind):
    assert add(home, writer(tmp_path / "s", COUNTS)).kind == kind


def test_outlines_that_are_rectangles_are_boxes(home, tmp_path):
    source = a.write_coco(tmp_path / "s", COUNTS)
    for file in source.glob("annotations/*"):
        with editing(file) as document:
            for one in document["annotations"]:
                x, y, width, height = one["bbox"]
                one["segmentation"] = [
                    [x, y, x + width, y, x + width, y + height, x, y + height, x, y]
                ]
    assert add_annotated(home, source).kind == "boxes"
    assert a.targets_of(home, add_annotated(home, source, "masks", "other")) == a.masks_in(SCENES)


def test_each_kind_refuses_the_others_data(home, tmp_path):
    with raises("annotation.no_outlines", "recipe: detection"):
        add_annotated(home, a.write_voc(tmp_path / "voc", COUNTS), "masks")
    with raises("annotation.no_boxes", "recipe: segmentation"):
        add_annotated(home, a.write_masks(tmp_path / "masks", COUNTS), "boxes")


def test_voc_with_boxes_and_masks_serves_both(home, tmp_path):
    source = a.write_voc_masks(a.write_voc(tmp_path / "s", COUNTS), COUNTS)
    assert a.targets_of(home, add_annotated(home, source)) == a.masks_in(SCENES)
    assert a.targets_of(home, add_annotated(home, source, "boxes", "other")) == a.boxes_in(SCENES)


@pytest.mark.parametrize(
    "writer",
    [
        a.write_coco,
        a.write_yolo,
        a.write_darknet,
        a.write_voc,
        a.write_cvat,
        a.write_label_studio,
        a.write_masks,
    ],
)
def test_annotated_images_are_not_classified(home, tmp_path, writer):
    recipe = "segmentation" if writer is a.write_masks else "detection"
    with raises("image.has_annotations", f"recipe: {recipe}"):
        add_annotated(home, writer(tmp_path / "s", COUNTS), "images")


def test_class_folders_stay_images_beside_boxes(home, tmp_path):
    for number, scene in enumerate(SCENES):
        file = save(tmp_path / "s" / ("cat", "dog")[number % 2] / scene.name, scene.pixels)
        write(file.with_suffix(".xml"), a.voc_xml(scene.name, scene.things))
    assert add_annotated(home, tmp_path / "s").classes == ["cat", "dog"]
    assert add_annotated(home, tmp_path / "s", "boxes", "other").classes == a.CLASSES


@pytest.mark.parametrize("classes", [["face", "mask"], ["mask", "no_mask"]])
def test_a_class_may_be_called_mask(home, tmp_path, classes):
    for number, scene in enumerate(SCENES):
        save(tmp_path / "s" / classes[number % 2] / f"{number // 2}.png", scene.pixels)
    assert add_annotated(home, tmp_path / "s").classes == classes
    assert len(layout.input_images(listing_of(tmp_path / "s"))) == len(SCENES)


def test_captions_are_no_labels(home, tmp_path):
    for scene in SCENES:
        write(save(tmp_path / "s" / scene.name, scene.pixels).with_suffix(".txt"), "2 cats, 3 dogs")
    assert layout.describe(listing_of(tmp_path / "s"), Data(source=".")) is None


def test_a_table_beside_masks_labels_the_images_if_it_says_so_or_the_user_does(home, tmp_path):
    source = a.write_masks(tmp_path / "s", COUNTS)
    names = {f"images/{s.split}/{s.name}": ("day", "night")[n % 2] for n, s in enumerate(SCENES)}
    write_table(source / "tags.csv", [{"file": name, "tags": tag} for name, tag in names.items()])
    assert add_annotated(home, source).kind == "masks"
    for settings in ({"kind": "images"}, {"label": "tags"}, {"multi_label": True}):
        assert add_annotated(home, source, name="tags", **settings).classes == ["day", "night"]
    write_table(source / "tags.csv", [{"file": name, "label": tag} for name, tag in names.items()])
    assert add_annotated(home, source, name="tags").kind == "images"


def test_a_table_of_the_same_boxes_is_no_table_of_labels(home, tmp_path):
    source = a.write_voc(tmp_path / "s", COUNTS)
    rows = [
        {"filename": s.name, "class": one.label, "xmin": one.box[0]}
        for s in SCENES
        for one in s.things
    ]
    write_table(source / "labels.csv", rows)
    assert add_annotated(home, source).kind == "boxes"


def test_cvats_tags_on_most_images_mean_classification(home, tmp_path):
    file = a.write_cvat(tmp_path / "s", COUNTS) / "annotations.xml"
    *images, end = file.read_text().split("</image>")
    write(
        file,
        "".join(f'{one}<tag label="{"ab"[n % 2]}"/></image>' for n, one in enumerate(images)) + end,
    )
    assert add_annotated(home, tmp_path / "s").classes == ["a", "b"]


@pytest.mark.parametrize(
    "writer", [a.write_masks, a.write_voc_masks, a.write_roboflow_masks, a.write_yolo]
)
def test_masks_are_no_inputs(tmp_path, writer):
    names = layout.input_images(listing_of(writer(tmp_path / "s", COUNTS)))
    assert [name.rpartition("/")[2] for name in names] == [scene.name for scene in SCENES]


def test_cocos_ids_are_read_also_without_annotations(tmp_path):
    source = a.write_coco(tmp_path / "s", COUNTS)
    with editing(source / "annotations/instances_val2017.json") as document:
        del document["annotations"]
        document["images"][0]["id"] = "first"
    listed = coco.list_images(listing_of(source), None)
    assert listed["val2017/s0va0000.png"].categories == {"blue": 3, "red": 7}
    assert [listed[name].id for name in ("train2017/s0tr0001.png", "val2017/s0va0000.png")] == [
        101,
        "first",
    ]
    shutil.rmtree(source / "annotations")
    assert not coco.list_images(listing_of(source), None)
