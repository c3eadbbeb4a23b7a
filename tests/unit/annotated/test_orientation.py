"""Boxes and masks follow an image's EXIF orientation as the tool that drew them meant."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.support import annotated as a
from tests.support.annotated import add_annotated, editing, make_scenes, remarks
from tests.support.errors import raises

COUNTS = {"train": 3, "val": 1}
UNDOING = {6: 8, 8: 6}  # Each other orientation undoes itself.


def tagged(pixels, orientation):
    image = Image.fromarray(pixels)
    image.getexif()[0x112] = orientation
    return image


def orient(source, orientation, drawn_upright, scene=0):
    """Give a scene's image an orientation. The annotations fit its upright pixels, or else the stored ones."""
    scene = make_scenes(COUNTS, outlines=True)[scene]
    pixels = np.array([(120, 120, 120), *a.COLOURS.values()], np.uint8)[scene.mask]
    if drawn_upright:
        pixels = np.asarray(
            ImageOps.exif_transpose(tagged(pixels, UNDOING.get(orientation, orientation)))
        )
    (file,) = (one for one in source.rglob(scene.name) if "masks" not in one.parts)
    a.save(file, image := tagged(pixels, orientation), exif=image.getexif())
    return source


def assert_fits(home, version):
    """The first sample's red object is where its red pixels are."""
    packed = a.pack(home, version)
    is_red = (packed.pixels(0) == a.COLOURS["red"]).all(2)
    assert packed.sizes[0].tolist() == list(is_red.shape[::-1])
    if version.kind == "masks":
        assert ((np.asarray(packed.mask(0)) == 2) == is_red).all()
    else:
        assert tuple(packed.boxes(0).corners[1]) == Image.fromarray(is_red).getbbox()


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("upright", [True, False])
@pytest.mark.parametrize(
    "form, kind", [("polygons", "boxes"), ("polygons", "masks"), ("rle", "masks"), ("", "masks")]
)
def test_the_size_tells_or_else_the_user(home, tmp_path, orientation, upright, form, kind):
    source = (a.write_coco if form else a.write_masks)(
        tmp_path / "s", COUNTS, outlines=form or True
    )
    orient(source, orientation, upright)
    answer = {}
    if orientation < 5:
        with raises("annotation.unclear_orientation", "s0tr0000.png"):
            add_annotated(home, source, kind)
        answer = {"exif": "upright" if upright else "stored"}
    version = add_annotated(home, source, kind, read_as=answer)
    assert_fits(home, version)
    assert ("turned upright with their image" in remarks(version)) != upright


@pytest.mark.parametrize("upright", [True, False])
def test_the_sizes_of_other_images_tell(home, tmp_path, upright):
    source = orient(a.write_coco(tmp_path / "s", COUNTS, outlines="rle"), 3, upright)
    assert_fits(home, add_annotated(home, orient(source, 6, upright, scene=2)))


@pytest.mark.parametrize("upright", [True, False])
def test_yolo_states_no_size(home, tmp_path, upright):
    source = orient(a.write_yolo(tmp_path / "s", COUNTS), 6, upright)
    with raises("annotation.unclear_orientation"):
        add_annotated(home, source)
    assert_fits(
        home, add_annotated(home, source, read_as={"exif": "upright" if upright else "stored"})
    )


@pytest.mark.parametrize("writer", [a.write_cvat, a.write_label_studio])
def test_cvat_and_label_studio_show_images_upright(home, tmp_path, writer):
    assert_fits(home, add_annotated(home, orient(writer(tmp_path / "s", COUNTS), 3, True)))


def test_an_image_without_objects_needs_no_answer(home, tmp_path):
    assert (
        add_annotated(home, orient(a.write_yolo(tmp_path / "s", COUNTS), 6, True, scene=1)).splits
        == COUNTS
    )


@pytest.mark.parametrize("outlines", [None, "polygons"])
def test_label_studios_coco_states_the_stored_size_and_scales_only_its_polygons_by_it(
    home, tmp_path, outlines
):
    source = orient(a.write_coco(tmp_path / "s", COUNTS, outlines=outlines), 6, True)
    with editing(source / "annotations/instances_train2017.json") as coco:
        coco["info"] = {"contributor": "Label Studio"}
        coco["images"][0] |= {"width": a.HEIGHT, "height": a.WIDTH}
        for one in coco["annotations"][:2]:
            stretch = a.HEIGHT / a.WIDTH, a.WIDTH / a.HEIGHT
            parts = (np.reshape(part, (-1, 2)) * stretch for part in one["segmentation"])
            one["segmentation"] = [part.ravel().tolist() for part in parts]
    assert_fits(home, add_annotated(home, source))
