"""The same scenes give the same samples and targets in every format, however its files are saved."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from tests.support import annotated as a
from tests.support.annotated import (
    add_annotated,
    boxes_in,
    editing,
    left_out,
    make_scenes,
    masks_in,
    remarks,
    targets_of,
)
from tests.support.errors import raises
from tests.support.sources import samples_of, write
from trainway.recipes.annotated.data import rle
from trainway.recipes.annotated.data.formats import run_lengths

COUNTS = {"train": 6, "val": 3, "test": 2}
OF_BOXES = [
    a.write_coco,
    a.write_yolo,
    a.write_darknet,
    a.write_voc,
    a.write_cvat,
    a.write_label_studio,
]
OF_OUTLINES = {
    "coco polygons": partial(a.write_coco, outlines="polygons"),
    "coco rle": partial(a.write_coco, outlines="rle"),
    "coco counts": partial(a.write_coco, outlines="counts"),
    "yolo": partial(a.write_yolo, outlines=True),
    "cvat polygons": partial(a.write_cvat, outlines="polygons"),
    "cvat rle": partial(a.write_cvat, outlines="rle"),
    "label studio polygons": partial(a.write_label_studio, outlines="polygons"),
    "label studio rle": partial(a.write_label_studio, outlines="rle"),
}
OF_MASKS = {
    **{
        form: partial(a.write_masks, outlines=True, form=form)
        for form in ("indices", "palette", "colours")
    },
    "voc": partial(a.write_voc_masks, outlines=True),
    "roboflow": partial(a.write_roboflow_masks, outlines=True),
}


def assert_read(home, version, scenes, kind):
    assert version.kind == kind
    assert version.classes == (a.CLASSES if kind == "boxes" else a.MASK_CLASSES)
    assert targets_of(home, version) == (boxes_in if kind == "boxes" else masks_in)(scenes)
    splits = {Path(one.path).stem: one.split for one in samples_of(home, version)}
    assert splits == {scene.stem: scene.split for scene in scenes}
    assert left_out(version) == {}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("writer", OF_BOXES)
def test_boxes(home, tmp_path, writer, seed):
    version = add_annotated(home, writer(tmp_path / "s", COUNTS, seed))
    assert_read(home, version, make_scenes(COUNTS, seed), "boxes")
    assert (version.report["task"], version.warnings) == ("detection", [])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("form", [*OF_OUTLINES, *OF_MASKS])
def test_masks(home, tmp_path, form, seed):
    version = add_annotated(home, (OF_OUTLINES | OF_MASKS)[form](tmp_path / "s", COUNTS, seed))
    scenes = make_scenes(COUNTS, seed, True)
    assert_read(home, version, scenes, "masks")
    assert (version.report["task"], version.warnings) == ("segmentation", [])
    share = 100 * np.mean([scene.mask == 2 for scene in scenes])
    assert version.report["by_class"]["red"] == {"percent_of_pixels": round(share, 3)}


@pytest.mark.parametrize("form", OF_OUTLINES)
def test_outlines_have_boxes_and_their_own_areas(home, tmp_path, form):
    version = add_annotated(home, OF_OUTLINES[form](tmp_path / "s", COUNTS), "boxes")
    scenes, packed = make_scenes(COUNTS, 0, True), a.pack(home, version)
    assert_read(home, version, scenes, "boxes")
    areas = np.concatenate([packed.boxes(n).areas for n in range(len(packed))])
    assert sorted(areas) == sorted(thing.inside.sum() for s in scenes for thing in s.things)


def test_the_same_images_in_two_formats_are_one_version(home, tmp_path):
    voc, yolo = a.write_voc(tmp_path / "voc", COUNTS), a.write_darknet(tmp_path / "yolo", COUNTS)
    (yolo / "obj").rename(yolo / "JPEGImages")
    assert add_annotated(home, voc).digest == add_annotated(home, yolo).digest


SAVED_AS = {
    "bom and crlf": lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "blank lines": lambda text: "\n" + text.replace("\n", " \n\n"),
}


@pytest.mark.parametrize("saved", SAVED_AS)
@pytest.mark.parametrize(
    "writer", [*OF_BOXES, a.write_masks, a.write_voc_masks, a.write_roboflow_masks]
)
def test_files_as_windows_saves_them(home, tmp_path, writer, saved):
    source = writer(tmp_path / "s", COUNTS)
    for file in [file for file in source.rglob("*.*") if file.is_file()]:
        if file.suffix != ".png":
            write(file, SAVED_AS[saved](file.read_text().replace("data/obj/", "C:\\data\\obj\\")))
        file.rename(file.with_suffix(file.suffix.upper()))
    kind = "boxes" if writer in OF_BOXES else "masks"
    assert_read(home, add_annotated(home, source), make_scenes(COUNTS), kind)


@pytest.mark.parametrize(
    "swaps", [{".": ","}, {" ": ","}, {" ": "\t"}, {" ": ";", ".": ","}, {" ": ", "}]
)
def test_yolos_numbers_as_programs_write_them(home, tmp_path, swaps):
    source = a.write_yolo(tmp_path / "s", COUNTS)
    for file in source.glob("labels/*/*"):
        write(file, file.read_text().translate(str.maketrans(swaps)))
    assert_read(home, add_annotated(home, source), make_scenes(COUNTS), "boxes")


def test_roboflows_coco_has_an_empty_super_category_of_a_classes_name(home, tmp_path):
    source = a.write_coco(tmp_path / "s", COUNTS)
    for split in COUNTS:
        with editing(file := source / f"annotations/instances_{split}2017.json") as coco:
            coco["categories"][:0] = [{"id": 0, "name": "red"}, {"id": 1, "name": "things"}]
        folder = (source / f"{split}2017").rename(source / split.replace("val", "valid"))
        file.rename(folder / "_annotations.coco.json")
    version = add_annotated(home, source)
    assert_read(home, version, make_scenes(COUNTS), "boxes")
    assert a.pack(home, version).category_ids == {"blue": 3, "red": 7}


def test_cocos_other_files_are_not_read(home, tmp_path):
    source = a.write_coco(tmp_path / "s", COUNTS)
    shutil.copy(
        source / "annotations/instances_val2017.json",
        other := source / "annotations/person_keypoints_val2017.json",
    )
    with editing(other) as coco:
        del coco["annotations"][1:]
    assert_read(home, add_annotated(home, source), make_scenes(COUNTS), "boxes")


def test_vocs_renamed_files_keep_the_old_name_inside(home, tmp_path):
    source, scenes = a.write_voc(tmp_path / "s", COUNTS), make_scenes(COUNTS)
    write(source / f"Annotations/{scenes[0].stem}.xml", a.voc_xml(scenes[2].name, scenes[0].things))
    (source / f"Annotations/{scenes[3].stem}.xml").rename(source / "Annotations/other.xml")
    assert_read(home, add_annotated(home, source), scenes, "boxes")


def test_label_studios_yolo_fits_the_images_from_before_their_upload(home, tmp_path):
    source = a.write_yolo(tmp_path / "s", COUNTS)
    (source / "data.yaml").unlink()
    write(source / "classes.txt", "red\nblue\n")
    for file in list(source.glob("labels/*/*")):
        file.rename(file.with_name(f"0a1b2c3d-{file.name}"))
    assert_read(home, add_annotated(home, source), make_scenes(COUNTS), "boxes")


def test_label_studios_json_min(home, tmp_path):
    source = a.write_label_studio(tmp_path / "s", COUNTS)
    with editing(next(source.glob("*.json"))) as tasks:
        tasks[:] = [
            {"id": task["id"], "annotation_id": task["id"], **task["data"]}
            | {"label": [one["value"] for one in task["annotations"][0]["result"]]}
            for task in tasks
        ]
    assert_read(home, add_annotated(home, source), make_scenes(COUNTS), "boxes")


def test_label_studios_shape_and_label_may_come_from_two_controls(home, tmp_path):
    source = a.write_label_studio(tmp_path / "s", COUNTS)
    with editing(next(source.glob("*.json"))) as tasks:
        for result in (task["annotations"][0]["result"] for task in tasks):
            for one in list(result):
                labels = {"labels": one["value"].pop("rectanglelabels")}
                result += [
                    one | {"value": one["value"] | more} for more in (labels, {"choices": ["big"]})
                ]
    assert_read(home, add_annotated(home, source), make_scenes(COUNTS), "boxes")


def test_label_studios_newest_annotation_counts_unless_one_is_the_ground_truth(home, tmp_path):
    source, scenes = a.write_label_studio(tmp_path / "s", COUNTS), make_scenes(COUNTS)
    other = {"result": [a.region(a.Thing("red", (1, 1, 9, 9)))], "updated_at": "2025-01-02"}
    with editing(next(source.glob("*.json"))) as tasks:
        tasks[0]["annotations"][0] |= {"ground_truth": True, "updated_at": "2025-01-01"}
        tasks[2]["annotations"][0] |= {"updated_at": "2025-01-03"}
        for task in (tasks[0], tasks[2]):
            task["annotations"].append(other)
        tasks[3]["annotations"][0]["was_cancelled"] = True
    version = add_annotated(home, source)
    assert targets_of(home, version) == boxes_in(scenes[:3] + scenes[4:])
    assert left_out(version) == {"superseded by another annotator's": 2}


def test_a_brush_may_list_its_values_one_by_one():
    fields = [(8, 32), (7, 5), (2, 4), (3, 4), (7, 4), (15, 4), (0, 1), (0, 2), (7, 3)]
    bits = "".join(f"{value:0{width}b}" for value, width in fields) + "0" * 56 + "1" * 8 + "0" * 5
    packed = [int(bits[start : start + 8], 2) for start in range(0, len(bits), 8)]
    assert run_lengths.decode_brush(packed, (2, 1), (2, 1)).tolist() == [[False, True]]


@pytest.mark.parametrize("seed", range(5))
def test_cocos_counts_are_read_as_pycocotools_reads_them(seed):
    inside = np.random.default_rng(seed).random((40, 3)).repeat(30, 1) < 0.2 * seed
    written = {"size": [40, 90], "counts": rle.encode(inside)["counts"].decode()}
    assert (run_lengths.decode_coco(written, (90, 40)) == inside).all()


@pytest.mark.parametrize("form", ["cvat", "coco", "label studio", "yolo"])
def test_a_rotated_box_gives_its_upright_bounds_and_is_reported(home, tmp_path, form):
    """A box of 20 by 10 around 30, 20 is turned by 90 degrees."""
    counts, source = {"train": 2, "val": 1}, tmp_path / "s"
    if form == "cvat":
        file = a.write_cvat(source, counts) / "annotations.xml"
        box = '<box label="red" xtl="20" ytl="15" xbr="40" ybr="25" rotation="90.0"/>'
        write(file, file.read_text().replace('48">\n</image>', f'48">{box}</image>'))
    elif form == "coco":
        with editing(a.write_coco(source, counts) / "annotations/instances_train2017.json") as coco:
            box = {"bbox": [20, 15, 20, 10], "attributes": {"rotation": 90}}
            coco["annotations"].append({"image_id": 101, "category_id": 7} | box)
    elif form == "label studio":
        with editing(next(a.write_label_studio(source, counts).glob("*.json"))) as tasks:
            tasks[1]["annotations"][0]["result"] = [
                region := a.region(a.Thing("red", (35, 10, 55, 20)))
            ]
            region["value"]["rotation"] = 90
    else:
        shares = np.array([(35, 10), (35, 30), (25, 30), (25, 10)]) / (a.WIDTH, a.HEIGHT)
        write(
            a.write_yolo(source, counts) / "labels/train/s0tr0001.txt",
            " ".join(map(str, [0, *shares.ravel()])),
        )
    version = add_annotated(home, source)
    assert targets_of(home, version)["s0tr0001"] == [("red", (25, 10, 35, 30))]
    remark = (
        "outlines, read as their bounds"
        if form == "yolo"
        else "rotated, and read as their upright bounds"
    )
    assert remarks(version) == {remark: 1}


@pytest.mark.parametrize(
    "points, settings", [(" 0.5 0.5 2 0 0 0", ""), (" 0.5 0.5", "kpt_shape: [1, 2]\n")]
)
def test_yolos_keypoints_are_no_polygon(home, tmp_path, points, settings):
    source = a.write_yolo(tmp_path / "s", COUNTS)
    write(source / "data.yaml", (source / "data.yaml").read_text() + settings)
    for file in source.glob("labels/*/*"):
        write(file, file.read_text().replace("\n", f"{points}\n"))
    version = add_annotated(home, source)
    assert_read(home, version, make_scenes(COUNTS), "boxes")
    assert list(remarks(version)) == ["with keypoints, which are ignored"]


def test_outlines_stack_by_z_order_and_then_with_the_smaller_on_top(home, tmp_path):
    file = (
        a.write_cvat(tmp_path / "s", {"train": 2, "val": 1}, outlines="polygons")
        / "annotations.xml"
    )
    shapes = (
        '<polygon label="red" points="2,2;6,2;6,6;2,6"/><polygon label="blue" points="0,0;30,0;30,30;0,30"/>'
        '<polygon label="red" points="10,10;14,10;14,14;10,14" z_order="-1"/><points label="red" points="1,1"/>'
        '<ellipse label="red" cx="45" cy="20" rx="10" ry="4"/>'
    )
    write(file, file.read_text().replace('48">\n</image>', f'48">{shapes}</image>'))
    version = add_annotated(home, tmp_path / "s")
    mask = np.array(targets_of(home, version)["s0tr0001"])
    assert (mask[3, 3], mask[12, 12], mask[20, 53], mask[26, 45]) == (2, 1, 2, 0)
    assert left_out(version) == {"neither box nor outline": 1}


def test_formats_that_differ_are_asked_about(home, tmp_path):
    source, scenes = a.write_voc(tmp_path / "s", COUNTS), make_scenes(COUNTS)
    a.write_darknet(tmp_path / "yolo", COUNTS)
    shutil.copytree(
        tmp_path / "yolo/obj", source / "labels", ignore=shutil.ignore_patterns("*.png")
    )
    assert add_annotated(home, source).report["facts"]["format"] == "Pascal VOC"
    for scene in scenes[:3]:
        write(source / f"labels/{scene.stem}.txt", "0 0.5 0.5 0.5 0.5\n" * 5)
    with raises("annotation.several_formats", "annotation_format=voc", "annotation_format=yolo"):
        add_annotated(home, source)
    assert_read(
        home, add_annotated(home, source, read_as={"annotation_format": "voc"}), scenes, "boxes"
    )


def test_what_is_not_read_is_refused_by_name(home, tmp_path):
    source = tmp_path / "s"
    a.save(source / "images/a.png", make_scenes()[0].pixels)
    with raises("annotation.none_found"):
        add_annotated(home, source, "boxes")
    write(
        source / "panoptic.json", '{"images": [{"id": 1, "file_name": "a.png"}], "annotations": []}'
    )
    with raises("annotation.no_objects"):
        add_annotated(home, source, "boxes")
    panoptic = {"images": [{"id": 1, "file_name": "a.png"}], "annotations": [{"segments_info": []}]}
    file = write(source / "panoptic.json", json.dumps(panoptic))
    with raises("annotation.panoptic"):
        add_annotated(home, source)
    file.unlink()
    write(
        source / "annotations.xml",
        '<annotations><track id="0"><box frame="0"/></track></annotations>',
    )
    with raises("annotation.video_tracks"):
        add_annotated(home, source)
    with raises("annotation.no_images"):
        add_annotated(home, a.write_yolo(tmp_path / "y", COUNTS) / "data.yaml", "boxes")
