"""Which file is an image's mask, and which class each of its values means."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageFilter

from tests.support import annotated as a
from tests.support.annotated import add_annotated, make_scenes, masks_in, save, targets_of
from tests.support.errors import raises
from tests.support.sources import write

SCENES = make_scenes({"train": 6, "val": 2})
COLOURS = a.MASK_COLOURS


def lay_out(
    folder,
    values=(0, 1, 2),
    image="images/{split}/{stem}.png",
    mask="masks/{split}/{stem}.png",
    table=None,
):
    """Write the scenes with these values for their background, blue and red."""
    for scene in SCENES:
        save(folder / image.format(**scene._asdict()), scene.pixels)
        dtype = np.uint16 if np.max(values) > 255 else np.uint8
        save(folder / mask.format(**scene._asdict()), np.array(values, dtype)[scene.mask])
    if table:
        write(folder / table[0], table[1])
    return folder


def assert_read(home, version, classes, indices=(0, 1, 2)):
    assert version.classes == classes
    assert targets_of(home, version) == {s.stem: np.array(indices)[s.mask].tolist() for s in SCENES}


@pytest.mark.parametrize(
    "image, mask",
    [
        ("{split}/images/{stem}.png", "{split}/labels/{stem}.png"),
        ("{split}/{stem}.png", "{split}annot/{stem}.png"),
        ("{split}/{stem}.png", "{split}_labels/{stem}_L.png"),
        ("{split}_images/{stem}.png", "{split}_masks/{stem}_mask.gif"),
        ("img_dir/{split}/{stem}.png", "ann_dir/{split}/{stem}.tif"),
        ("{split}/Raw/{stem}.png", "{split}/Ground Truth/{stem}_segmentation.bmp"),
        ("crack_segmentation/{split}/{stem}.png", "crack_segmentation/{split}/mask_{stem}.png"),
    ],
)
def test_layouts(home, tmp_path, image, mask):
    source = lay_out(tmp_path / "s", image=image, mask=mask, table=("README.md", "Cracks"))
    version = add_annotated(home, source)
    assert_read(home, version, ["0", "1", "2"])
    assert version.splits == {"train": 6, "val": 2}


def test_each_split_may_number_its_images_afresh(home, tmp_path):
    for scene in SCENES:
        save(tmp_path / f"s/{scene.split}/image/{scene.stem[-1]}_sat.png", scene.pixels)
        save(tmp_path / f"s/{scene.split}/mask/{scene.stem[-1]}_mask.png", scene.mask)
    packed = a.pack(home, add_annotated(home, tmp_path / "s"))
    assert [np.asarray(packed.mask(n)).tolist() for n in range(8)] == list(
        masks_in(SCENES).values()
    )


TWO = ["background", "foreground"]


@pytest.mark.parametrize(
    "values, classes, indices",
    [
        ((0, 255, 255), TWO, (0, 1, 1)),
        ((0, 1, 1), TWO, (0, 1, 1)),
        ((0, 1, 255), TWO, (0, 1, 255)),
        ([(0, 0, 0), (255, 255, 255), (255, 255, 255)], TWO, (0, 1, 1)),
        ([(9, 9, 9, 0), (200, 0, 0, 255), (200, 0, 0, 255)], TWO, (0, 1, 1)),
        ((0, 128, 255), ["0", "128", "255"], (0, 1, 2)),
        ((2, 1, 3), ["1", "2", "3"], (1, 0, 2)),
        ((0, 1000, 2000), ["0", "1000", "2000"], (0, 1, 2)),
        ([(0, 0, 0), (1, 1, 1), (2, 2, 2)], ["0", "1", "2"], (0, 1, 2)),
        (COLOURS, ["background", "#000080", "#800000"], (0, 1, 2)),
        ([(0, 0, 0), (128, 0, 0), (224, 224, 192)], TWO, (0, 1, 255)),
    ],
)
def test_values_without_a_table(home, tmp_path, values, classes, indices):
    assert_read(home, add_annotated(home, lay_out(tmp_path / "s", values)), classes, indices)


@pytest.mark.parametrize(
    "values, file, text",
    [
        (COLOURS, "label_colors.txt", "0 0 0\tsoil\n0 0 128\twater\n128 0 0\tfire\n"),
        (COLOURS, "classes.csv", "Name;Colour\nsoil;#000000\nwater;#000080\nfire;#800000\n"),
        (COLOURS, "classes.json", '{"soil": [0, 0, 0], "water": [0, 0, 128], "fire": [128, 0, 0]}'),
        (
            (0, 1, 2),
            "class_dict_seg.csv",
            "name, r, g, b\nsoil,0,0,0\nwater,0,0,128\nfire,128,0,0\n",
        ),
        ((0, 1, 2), "id2label.json", '{"2": "fire", "0": "soil", "1": "water"}'),
        ((0, 1, 2), "classes.txt", "0 soil\n1 water\n2 fire\n"),
        ((0, 1, 2), "labels.txt", "__ignore__\nsoil\nwater\nfire\n"),
        ((1, 2, 3), "classes.txt", "soil\nwater\nfire\n"),
        ((0, 127, 255), "classes.txt", "soil\nwater\nfire\n"),
        ((0, 7, 255), "classes.csv", "id,name\n0,soil\n7,water\n255,fire\n"),
    ],
)
def test_tables(home, tmp_path, values, file, text):
    source = lay_out(tmp_path / "s", values, table=(file, text))
    assert_read(home, add_annotated(home, source), ["soil", "water", "fire"])


def test_a_listed_class_without_pixels_keeps_the_indices(home, tmp_path):
    source = lay_out(tmp_path / "s", (0, 2, 255), table=("classes.txt", "a\nb\nc\n"))
    version = add_annotated(home, source)
    assert_read(home, version, ["a", "b", "c"], (0, 2, 255))
    assert version.report["facts"]["unlabelled_pixels"] != "0%"


@pytest.mark.parametrize("text", ["crack\n", "background\ncrack\n"])
def test_black_and_white_take_their_names_from_a_list(home, tmp_path, text):
    source = lay_out(tmp_path / "s", (0, 255, 255), table=("classes.txt", text))
    assert_read(home, add_annotated(home, source), ["background", "crack"], (0, 1, 1))


def test_palettes_in_different_orders_are_read_as_colours(home, tmp_path):
    source = lay_out(tmp_path / "s")
    for number, scene in enumerate(SCENES):
        mask = Image.fromarray((scene.mask + number) % 3)
        mask.putpalette(np.roll(COLOURS, number, 0).ravel().tolist())
        save(source / "masks" / scene.split / scene.name, mask)
    assert_read(home, add_annotated(home, source), ["background", "#000080", "#800000"])


@pytest.mark.parametrize(
    "values, table, code, answer, classes, indices",
    [
        ((0, 1, 2), ("classes.txt", "a\nb\n"), "unclear_numbers", {"class_numbers": "from_one"}, ["background", "a", "b"], (0, 1, 2)),
        ((0, 1, 2), ("classes.txt", "a\nb\n"), "unclear_numbers", {"class_numbers": "from_zero"}, ["a", "b"], (0, 1, 255)),
        ((0, 1, 9), ("classes.txt", "a\nb\n"), "unknown_values", {"unknown_values": "classes"}, ["a", "b", "9"], (0, 1, 2)),
        (COLOURS, ("labelmap.txt", "a:0,0,0::\nb:0,0,128::\n"), "unknown_values", {"unknown_values": "unlabelled"}, ["a", "b"], (0, 1, 255)),
        ((0, 1, 2), ("classes.txt", "Void\na\nb\n"), "unclear_void", {"void_class": "unlabelled"}, ["a", "b"], (255, 0, 1)),
        ((0, 1, 2), ("classes.txt", "a\nb\nvoid\n"), "unclear_void", {"void_class": "class"}, ["a", "b", "void"], (0, 1, 2)),
    ],
)  # fmt: skip
def test_values_that_a_table_leaves_unclear_are_asked_about(
    home, tmp_path, values, table, code, answer, classes, indices
):
    source = lay_out(tmp_path / "s", values, table=table)
    with raises(f"mask.{code}"):
        add_annotated(home, source)
    assert_read(home, add_annotated(home, source, read_as=answer), classes, indices)


def test_masks_of_1_among_masks_of_255_are_asked_about(home, tmp_path):
    source = lay_out(tmp_path / "s", (0, 1, 1))
    save(source / "masks/train" / SCENES[0].name, SCENES[0].mask.clip(0, 1) * 255)
    with raises("mask.unclear_255"):
        add_annotated(home, source)
    assert_read(
        home, add_annotated(home, source, read_as={"white_pixels": "foreground"}), TWO, (0, 1, 1)
    )


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_blurred_black_and_white_is_asked_about(home, tmp_path, suffix):
    source = lay_out(tmp_path / "s", (0, 255, 255), mask=f"masks/{{split}}/{{stem}}.{suffix}")
    for file in source.glob("masks/*/*.png"):
        Image.open(file).filter(ImageFilter.SMOOTH).save(file)
    with raises("mask.blurred"):
        add_annotated(home, source)
    assert_read(
        home, add_annotated(home, source, read_as={"blurred_masks": "threshold"}), TWO, (0, 1, 1)
    )


@pytest.mark.parametrize("values", [(0, 1, 2), COLOURS])
def test_jpegs_of_several_classes_are_refused(home, tmp_path, values):
    with raises("mask.blended_classes"):
        add_annotated(home, lay_out(tmp_path / "s", values, mask="masks/{split}/{stem}.jpg"))


def test_smoothed_colours_are_asked_about(home, tmp_path):
    source = lay_out(tmp_path / "s", COLOURS)
    for file in source.glob("masks/*/*"):
        Image.open(file).filter(ImageFilter.SMOOTH).save(file)
    with raises("mask.unknown_values"):
        add_annotated(home, source)
    version = add_annotated(home, source, read_as={"unknown_values": "unlabelled"})
    assert version.classes == ["background", "#000080", "#800000"]


def test_too_many_classes_and_too_few(home, tmp_path):
    with raises("label.too_few_classes"):
        add_annotated(home, lay_out(tmp_path / "s", (0, 0, 0)))
    save(
        tmp_path / "s/masks/train" / SCENES[0].name,
        (np.arange(48 * 64, dtype=np.uint16) // 8).reshape(48, 64),
    )
    with raises("mask.too_many_classes", 383):
        add_annotated(home, tmp_path / "s")


def test_tables_that_are_wrong_or_differ_are_refused(home, tmp_path):
    source = lay_out(tmp_path / "s", table=("labelmap.txt", "a:0,0,0::\nb:0,0,1::\nc:0,0::\n"))
    with raises("annotation.invalid_class_table", "c:0,0::"):
        add_annotated(home, source)
    write(source / "labelmap.txt", "a\nb\nc\n")
    write(source / "classes.txt", "a\nc\nb\n")
    with raises("annotation.several_class_tables"):
        add_annotated(home, source)


def test_two_sets_of_masks_are_asked_about(home, tmp_path):
    source = lay_out(lay_out(tmp_path / "s"), COLOURS, mask="masks_color/{split}/{stem}.png")
    with raises("annotation.several_formats", "masks_color"):
        add_annotated(home, source)
    assert_read(
        home, add_annotated(home, source, read_as={"annotation_format": "masks"}), ["0", "1", "2"]
    )


def test_a_mask_for_each_class_is_refused(home, tmp_path):
    source = lay_out(tmp_path / "s", mask="masks/blue/{stem}.png")
    shutil.copytree(source / "masks/blue", source / "masks/red")
    with raises("data.too_many_left_out", "one mask"):
        add_annotated(home, source)


def test_masks_that_are_missing_damaged_or_smaller(home, tmp_path):
    source = lay_out(tmp_path / "s")
    files = sorted(source.glob("masks/*/*"))
    files[1].unlink()
    write(files[2], files[2].read_bytes()[:60])
    assert add_annotated(home, source).splits == {"train": 4, "val": 2}
    for file in lay_out(source).glob("masks/*/*"):
        Image.open(file).resize((128, 96), Image.Resampling.NEAREST).save(file)
    with raises("annotation.sizes_disagree"):
        add_annotated(home, source)
    assert_read(home, add_annotated(home, source, read_as={"image_size": "scale"}), ["0", "1", "2"])


def test_an_image_may_have_the_bytes_of_its_mask(home, tmp_path):
    source = lay_out(tmp_path / "s")
    shutil.copy(source / "masks/train" / SCENES[1].name, source / "images/train")
    assert_read(home, add_annotated(home, source), ["0", "1", "2"])
