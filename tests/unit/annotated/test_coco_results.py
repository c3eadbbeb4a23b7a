"""COCO results have the ids of their COCO file, and lie as its own boxes do."""

import io
import json

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.support.errors import raises
from trainway.data.report.findings import Findings
from trainway.data.sources.listing import list_files
from trainway.recipes.annotated.data.orientation import read_header
from trainway.recipes.common.output_formats import Predicted
from trainway.recipes.detection import coco_results
from trainway.recipes.image.inference import decode
from trainway.spec.model import Data

STORED_BOX = [4, 2, 10, 6]  # x, y, width and height, in an image of 40 x 20


def write_source(folder, orientation=1, size=(40, 20), categories=None):
    folder.mkdir(parents=True, exist_ok=True)
    image, exif = Image.new("L", (40, 20)), Image.Exif()
    image.paste(255, (4, 2, 14, 8))
    exif[0x0112] = orientation
    image.save(folder / "a.png", exif=exif)
    document = {
        "images": [{"id": 0, "file_name": "a.png", "width": size[0], "height": size[1]}],
        "annotations": [],
        "categories": [{"id": id, "name": name} for name, id in (categories or {"cat": 5}).items()],
    }
    (folder / "_annotations.coco.json").write_text(json.dumps(document))
    return folder


def results_for(folder, labels=("cat",), **read_as):
    """The results of a detector that finds the white patch in the upright image, under each label."""
    entries = coco_results.read_entries(
        list_files(folder, Findings()), Data(source="x", read_as=read_as)
    )
    items = json.loads(
        json.dumps([{"input": path, "coco": entry} for path, entry in entries.items()])
    )
    coco_results.require_clear_images(iter(items))
    corners = ImageOps.exif_transpose(Image.open(items[0]["input"])).getbbox()
    rows = [{"boxes": [{"label": label, "score": 1, "box": corners} for label in labels]}]
    config = {"classes": ["ant", "cat", "dog"], "category_ids": {}}
    coco_results.write_results(Predicted(config, [], items.__iter__, rows.__iter__), folder / "out")
    return json.loads((folder / "out").read_text())


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_are_turned_back_for_a_file_that_has_the_image_as_stored(tmp_path, orientation):
    source, is_unclear = write_source(tmp_path, orientation), orientation in (2, 3, 4)
    if is_unclear:
        with raises("annotation.unclear_orientation"):
            results_for(source)
    (result,) = results_for(source, exif="stored" if is_unclear else "")
    assert result["bbox"] == STORED_BOX


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_a_header_gives_the_size_that_decoding_does(format):
    file, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 20)).save(file, format, exif=exif)
    assert read_header(file.getvalue()) == (decode(file.getvalue()).size, 6) == ((20, 40), 6)


def test_boxes_stay_upright_for_a_file_that_has_the_image_upright(tmp_path):
    (result,) = results_for(write_source(tmp_path, 6, size=(20, 40)))
    assert result["bbox"] == [12, 4, 6, 10]


def test_boxes_are_scaled_to_the_stated_size_of_images_that_were_resized(tmp_path):
    (result,) = results_for(write_source(tmp_path, size=(80, 40)), image_size="scale")
    assert result["bbox"] == np.multiply(STORED_BOX, 2).tolist()


def test_a_class_that_the_file_lacks_keeps_its_boxes_under_an_unused_id(tmp_path):
    source = write_source(tmp_path, categories={"Cat": 5, "bird": 9})
    results = results_for(source, ["dog", "cat", "ant"])
    assert [(one["category_name"], one["category_id"]) for one in results] == [
        ("dog", 11),
        ("cat", 5),
        ("ant", 10),
    ]


def test_two_images_with_one_id_are_refused(tmp_path):
    write_source(tmp_path / "train"), write_source(tmp_path / "valid")
    with raises("predict.repeated_image_id", "valid"):
        results_for(tmp_path)
    with raises("predict.repeated_image_id", "a.png"):
        coco_results.require_clear_images(iter([{"input": "a.jpg"}, {"input": "sub/a.png"}]))
