"""A version of annotated images: its packing, report, pictures and differences."""

import base64
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.support import annotated as a
from tests.support.annotated import BOXES, MASKS, add_annotated, editing, make_scenes, save
from tests.support.errors import raises
from tests.support.sources import write
from trainway.data.kind import Packing
from trainway.data.labels.relabel import relabel
from trainway.data.report import report_text
from trainway.data.report.previews import preview_samples
from trainway.data.store.difference import KINDS, compare_versions
from trainway.data.store.versions import Store
from trainway.recipes.annotated.data import stored
from trainway.recipes.annotated.drawing import colour_of
from trainway.recipes.annotated.packed import PackedImages
from trainway.recipes.common.data_ops import DataOps

COUNTS = {"train": 6, "val": 3}
SCENES = make_scenes(COUNTS)
BOTH = [(a.write_coco, BOXES), (a.write_masks, MASKS)]


def changes(home):
    found = compare_versions(Store(home), "set", "1", "2", {"boxes": BOXES, "masks": MASKS}.get)
    return {kind: found[kind] for kind in KINDS if found[kind]}


@pytest.mark.parametrize("form", ["decoded", "compressed"])
def test_shrinking_takes_masks_along_and_leaves_boxes_and_sizes(home, tmp_path, form):
    masks = a.pack(
        home, add_annotated(home, a.write_masks(tmp_path / "m", COUNTS)), side=25, form=form
    )
    boxes = a.pack(
        home, add_annotated(home, a.write_coco(tmp_path / "b", COUNTS)), side=25, form=form
    )
    assert masks.mask(0).size == masks.image(0).size == boxes.image(0).size == (33, 25)
    assert (masks.mask(0).mode, masks.category_ids) == ("L", {})
    assert set(np.unique(masks.mask(0))) == {0, 1, 2}
    assert masks.sizes.tolist() == boxes.sizes.tolist() == [[64, 48]] * 9
    assert boxes.boxes(0).corners.tolist() == [list(thing.box) for thing in SCENES[0].things]
    assert boxes.boxes(1).corners.shape == (0, 4)
    assert boxes.index["split"].tolist() == [b"train"] * 6 + [b"val"] * 3


@pytest.mark.parametrize("writer, kind", BOTH)
def test_a_part_is_packed_once_and_has_plain_thumbnails(home, tmp_path, writer, kind):
    version = add_annotated(home, writer(tmp_path / "s", COUNTS))
    first, *others = (one.id for one in Store(home).manifest(version.digest).select(["val"]))
    request = Packing(version.digest, ["val"], [first])
    folder = kind.pack(Store(home), request)
    assert folder.name.startswith(f"{kind.cache_prefix}-") and PackedImages(folder).ids() == others
    (folder / "targets.npz").unlink()
    assert len(PackedImages(kind.pack(Store(home), request)).sizes) == 2
    (thumbnail,) = kind.thumbnails(folder, others[-1:])
    assert (
        np.asarray(Image.open(io.BytesIO(base64.b64decode(thumbnail)))) == SCENES[-1].pixels
    ).all()


@pytest.mark.parametrize("writer, kind", BOTH)
def test_files_that_stay_where_they_are(home, tmp_path, writer, kind):
    source = writer(tmp_path / "s", COUNTS)
    version = add_annotated(home, source, copy=False)
    assert len(list(home.root.glob("datasets/objects/*/*"))) == 1
    assert a.targets_of(home, version) == (a.masks_in if kind is MASKS else a.boxes_in)(SCENES)
    save(max(source.rglob("*.png")), SCENES[0].mask)
    with raises("dataset.source_changed"):
        a.pack(home, version, side=16)


@pytest.mark.parametrize("writer, kind", BOTH)
def test_damaged_targets_are_noticed_and_restored(home, tmp_path, writer, kind):
    source = writer(tmp_path / "s", COUNTS)
    version = add_annotated(home, source)
    path = Store(home).paths(version.digest)(stored.NAME)
    write(path, path.read_bytes().replace(b"64", b"46"))
    with raises("dataset.damaged_file"):
        DataOps(home).pack(kind, Packing(version.digest, ["val"]))
    assert len(a.pack(home, add_annotated(home, source))) == 9


def test_the_stored_file_keeps_its_layout(home, tmp_path):
    for split in ("train", "val"):
        file = save(tmp_path / f"s/{split}/a.png", SCENES[split == "val"].pixels)
        write(file.with_suffix(".xml"), a.voc_xml("a.png", [("cat", (1, 2, 11.5, 12))]))
    path = Store(home).paths(add_annotated(home, tmp_path / "s").digest)(stored.NAME)
    line = '{"boxes":[["cat",1.0,2.0,11.5,12.0,false,105.0]],"image":"train/a.png","size":[64,48]}'
    assert path.read_text().splitlines()[:2] == ['{"format":1}', line]
    with raises("file.newer_format"):
        stored.load_targets(lambda name: write(tmp_path / name, '{"format":2}\n'))


def test_another_export_of_the_same_content_is_no_new_version(home, tmp_path):
    add_annotated(home, source := a.write_coco(tmp_path / "s", COUNTS))
    with editing(source / "annotations/instances_train2017.json") as coco:
        coco["annotations"].reverse()
        coco["info"] = {"date_created": "today"}
    assert add_annotated(home, source).version == 1


def test_a_difference_shows_the_images_whose_boxes_have_changed(home, tmp_path):
    add_annotated(home, source := a.write_coco(tmp_path / "s", COUNTS))
    with editing(source / "annotations/instances_train2017.json") as coco:
        coco["annotations"][0]["bbox"][2] -= 1
        coco["annotations"].append({"image_id": 101, "category_id": 7, "bbox": [1, 1, 5, 5]})
    add_annotated(home, source)
    assert changes(home) == {
        "changed": ["train2017/s0tr0000.png", "train2017/s0tr0001.png"],
        "relabelled": [{"id": "train2017/s0tr0001.png", "from": "no objects", "to": "1 red"}],
    }
    shutil.rmtree(home / "datasets/objects")  # as if it had been registered on a cluster
    assert changes(home)["changed"] == [stored.NAME]


def test_a_difference_shows_the_images_whose_masks_have_changed(home, tmp_path):
    add_annotated(home, source := a.write_masks(tmp_path / "s", COUNTS))
    save(source / "masks/train" / SCENES[0].name, SCENES[0].mask[::-1])
    for role in ("images", "masks"):
        (source / role / "val" / SCENES[-1].name).rename(source / role / "val/new.png")
    add_annotated(home, source)
    renamed = {"from": f"images/val/{SCENES[-1].name}", "to": "images/val/new.png"}
    assert changes(home) == {"changed": [f"images/train/{SCENES[0].name}"], "renamed": [renamed]}


@pytest.mark.parametrize("writer, kind", BOTH)
def test_previews_and_the_contact_sheet_draw_the_annotations(home, tmp_path, writer, kind):
    source = writer(tmp_path / "s", COUNTS)
    for number, file in enumerate(one for one in source.rglob("*.png") if "masks" not in one.parts):
        save(file, np.full((48, 64, 3), number, np.uint8))
    version = add_annotated(home, source)
    (preview,) = preview_samples(
        home, kind, version.digest, [Store(home).manifest(version.digest).samples[0].id]
    )
    assert preview.label.endswith("blue, red")
    for content in (preview.image, Store(home).sheet(version.digest).read_bytes()):
        pixels = np.asarray(Image.open(io.BytesIO(content))).astype(int)
        assert (abs(pixels - colour_of(version.classes.index("red"))).max(2) < 30).any()


def test_the_report(home, tmp_path):
    source = a.write_yolo(tmp_path / "s", {"train": 30, "val": 3})
    write(source / "labels/train/s0tr0001.txt", "2 0.5 0.5 0.9 0.9\n")
    write(source / "data.yaml", "names: [red, blue, rare, unused]\n")
    version = add_annotated(home, source)
    text = report_text.markdown(version)
    assert (
        "multi-label" not in text and "train.threshold" not in text and "times the training" in text
    )
    facts, ((header, rows),) = report_text.facts(version), report_text.grids(version)
    assert (facts["Task"], facts["Format"], facts["Width"]) == (
        "detection",
        "YOLO",
        "64 to 64 pixels, median 64",
    )
    assert header == ["Class", "train", "val", "Objects", "Small", "Medium", "Large"]
    assert rows[1] == ("rare", 1, 0, 1, 0, 1, 0) and len(rows) == 3
    assert json.loads(version.model_dump_json())["report"] == version.report


def test_a_label_cannot_correct_boxes(home, tmp_path):
    version = add_annotated(home, a.write_coco(tmp_path / "s", COUNTS))
    with raises("label.has_targets"):
        relabel(Store(home), BOXES, version, {"train2017/s0tr0001.png": "red"})


def test_bccd(home, shared_data):
    version = add_annotated(home, shared_data / "bccd.tgz")
    assert (version.splits, version.warnings) == ({"train": 205, "val": 87, "test": 72}, [])
    counts = {"total": 4888, "used": 4886, "left_out": {"without an area": 2}}
    assert version.report["inputs"]["annotations"] == counts


def test_camvid(home, shared_data):
    version = add_annotated(home, shared_data / "camvid.tgz")
    assert (version.splits, version.warnings) == ({"train": 367, "val": 101, "test": 233}, [])
    assert (version.classes[0], len(version.classes)) == ("sky", 11)
