"""Every file and row of a source is a sample or is listed, in each reader."""

import tempfile
from pathlib import Path

import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.support.errors import raises
from tests.support.sources import add, picture, samples_of, write, write_pictures, write_table
from trainway.data.report import report_text

FORMATS = [".csv", ".tsv", ".jsonl", ".json", ".parquet", ".xlsx"]
quick = settings(max_examples=25)


def counts(version, unit):
    found = version.report["inputs"][unit]
    return found["total"], found["used"], sum(found["left_out"].values())


@quick
@given(
    st.sampled_from(["table", "text", "images", "embedded"]),
    st.sampled_from(FORMATS),
    st.lists(st.sampled_from(["", "N/A", "?", "unlabeled"]), max_size=8),
    st.lists(st.just('["a", "b"]'), max_size=2),
    st.randoms(use_true_random=False),
)
def test_every_row_is_a_sample_or_is_listed(new_home, kind, suffix, missing, several, random):
    home, folder = new_home(), Path(tempfile.mkdtemp(dir="."))
    labels = ["a", "b"] * 12 + missing + several
    random.shuffle(labels)
    column = {"table": "size", "text": "text"}.get(kind, "image")
    values = {"table": "{}.5", "text": "a, text\n{}", "images": "{}.png"}
    rows = [
        {column: values[kind].format(n) if kind in values else picture(n), "label": label}
        for n, label in enumerate(labels)
    ]
    if kind == "images":
        write_pictures(folder, [row["image"] for row in rows])
    write_table(folder / f"rows{'.parquet' if kind == 'embedded' else suffix}", rows)
    version = add(home, folder, label="label", missing=["N/A", "?", "unlabeled"])
    left_out = len(missing + several)
    assert version.kind == kind.replace("embedded", "images")
    assert counts(version, "rows") == (len(labels), 24, left_out)
    assert sum(version.splits.values()) == 24
    assert sum("#" in skipped["path"] for skipped in version.skipped) == left_out
    assert counts(version, "files")[0] == len(list(folder.iterdir()))


STRAYS = {
    "train/a/no suffix": picture(100, "jpeg"),
    "train/a/named.dat": picture(101),
    "train/b/stereo.mpo": picture(102, "jpeg"),
    "train/b/empty.png": b"",
    "train/b/clip.mp4": b"a video",
    "train/b/0.xmp": b"<xmp/>",
    "train/b/.DS_Store": b"litter",
    "train/loose.png": picture(103),
    "test/0.png": picture(104),
    "LICENSE": b"terms",
}


@quick
@given(st.sets(st.sampled_from(sorted(STRAYS))))
def test_every_file_of_class_folders_is_used_or_counted(new_home, strays):
    home, folder = new_home(), Path(tempfile.mkdtemp(dir="."))
    good = [f"train/{label}/{n}.png" for label in "ab" for n in range(12)]
    write_pictures(folder, good)
    for name in strays:
        write(folder / name, STRAYS[name])
    version = add(home, folder)
    pictures = strays & set(list(STRAYS)[:3])
    assert {sample.path for sample in samples_of(home, version)} == {*good, *pictures}
    listed = strays - pictures - {"LICENSE", "train/b/.DS_Store"}
    assert {skipped["path"] for skipped in version.skipped} == listed
    used = 24 + len(pictures) + ("LICENSE" in strays)
    assert counts(version, "files") == (24 + len(strays), used, 24 + len(strays) - used)


def test_a_file_of_texts_that_is_not_read_is_listed_and_shown(home, tmp_path):
    write(tmp_path / "set/a.txt", "one\n\ntwo\n\nthree\n")
    write(tmp_path / "set/b.docx", "x" * 100)
    write(tmp_path / "set/README.md", "About")
    version = add(home, tmp_path / "set")
    assert [skipped["path"] for skipped in version.skipped] == ["README.md", "b.docx"]
    assert "are in files that are not read, such as b.docx" in version.warnings[0]
    assert report_text.facts(version)["Source's files"] == "3 = 1 used + 2 not data"


def test_a_photo_from_an_iphone_is_a_sample_and_its_video_is_not_a_loss(home, tmp_path):
    for number in range(4):
        photo = pillow_heif.from_pillow(Image.new("RGB", (64, 64), (60 * number, 0, 0)))
        video = write(tmp_path / f"set/{'ab'[number % 2]}/IMG_{number}.MOV", "a video")
        photo.save(video.with_suffix(".HEIC"))
    version = add(home, tmp_path / "set")
    assert version.splits == {"train": 2, "val": 2}
    assert version.report["inputs"]["files"]["left_out"] == {"not data": 4}


@pytest.mark.parametrize("folder", ["a", "c"])
def test_pictures_in_a_format_that_is_not_read_are_a_loss(home, tmp_path, folder):
    write_pictures(tmp_path / "set", [f"{label}/{n}.png" for label in "ab" for n in range(5)])
    for number in range(5):
        write(tmp_path / f"set/{folder}/scan{number}.dcm", "DICM")
    with raises("data.too_many_left_out", "5 of 15 images are unreadable", "scan0.dcm"):
        add(home, tmp_path / "set")


@pytest.mark.parametrize("column", ["text", "size"])
def test_rows_without_a_label_have_one_limit(home, tmp_path, column):
    rows = [{column: f"{n}.5", "label": "ab   "[n % 5]} for n in range(50)]
    with raises("data.too_many_left_out", "30 of 50", "without a label", "50%"):
        add(home, write_table(tmp_path / "t.csv", rows), label="label")


def test_a_part_that_misspells_the_label_is_not_dropped(home, tmp_path):
    for part, label in enumerate(["label", "lable"]):
        rows = [{"x": n + 0.5, label: "ab"[n % 2]} for n in range(20)]
        write_table(tmp_path / f"set/part{part}.csv", rows)
    with raises("table.no_such_column", "part1.csv", "label"):
        add(home, tmp_path / "set", label="label")
