import shutil
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image

from tests.support.data import write_images
from tests.support.errors import raises
from trainway.data.sources.digits import write_idx
from trainway.data.store.versions import Store
from trainway.recipes.data_kinds import register
from trainway.recipes.image.data.shard_packer import pack
from trainway.recipes.image.data.shards import Shards
from trainway.spec.model import Data


def add(home, source, name="set", **options):
    return register(
        home, name, Data(source=source if isinstance(source, list) else str(source)), **options
    )


def sides(home, version):
    return {sample.id: sample.split for sample in Store(home).manifest(version.digest).samples}


def test_the_same_content_is_the_same_version_in_any_form(home, colours, tmp_path, web):
    first = add(home, colours)
    assert (first.version, first.splits) == (1, {"train": 36, "val": 21})
    assert first.classes == ["blue", "green", "red"]
    tar = shutil.make_archive(tmp_path / "www/all", "gztar", colours.parent, colours.name)
    forms = [
        tar,
        shutil.make_archive(tmp_path / "flat", "zip", colours),
        shutil.copytree(colours, tmp_path / "outer/copy").parent,
        f"{web.url}/all.tar.gz",
        "set:1",
    ]
    assert {(v.version, v.digest) for v in (add(home, form) for form in forms)} == {
        (1, first.digest)
    }


def test_litter_changes_nothing(home, colours, tmp_path):
    messy = shutil.copytree(colours, tmp_path / "messy")
    write_images(messy / "train", 1, classes=[".ipynb_checkpoints", "__MACOSX"])
    for name in ("._0.png", ".DS_Store", "Thumbs.db"):
        (messy / "train/red" / name).write_bytes(b"litter")
    (messy / "train/red/loop").symlink_to(messy)
    assert add(home, messy).digest == add(home, colours).digest


def test_unreadable_files_are_named_and_capital_suffixes_found(home, tmp_path):
    folder = write_images(tmp_path / "set", 10)
    image = Image.open(folder / "red/0.png").resize((200, 200))
    image.save(folder / "red/LOUD.JPEG")
    (folder / "red/cut.jpg").write_bytes((folder / "red/LOUD.JPEG").read_bytes()[:1500])
    version = add(home, folder)
    assert [(s["path"], "truncated" in s["reason"]) for s in version.skipped] == [
        ("red/cut.jpg", True)
    ]
    assert "red/LOUD.JPEG" in sides(home, version)
    for number in range(5):
        (folder / f"red/empty{number}.png").touch()
    with raises("data.too_many_left_out", "6 of 37", "unreadable"):
        add(home, folder)


def test_a_class_missing_from_val_keeps_the_numbering(home, colours, tmp_path):
    folder = shutil.copytree(colours, tmp_path / "set")
    shutil.rmtree(folder / "val/blue")
    (folder / "val/red").rename(folder / "val/Red")
    (folder / "val").rename(folder / "Validation")
    version = add(home, folder)
    assert version.warnings == ["val has no sample of blue."]
    shards = Shards(pack(Store(home), version.digest, ["val"], 8))
    assert sorted(shards.labels) == [1] * 7 + [2] * 7


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (["train", "car", "bus", "van"], ["bus", "car", "train", "van"]),
        (["train/a", "train/b"], ["a", "b"]),
        (["train/a", "train/b", "test"], ["a", "b"]),
        (["train/a", "train/b", "val/a", "extra/c"], ["a", "b"]),
        (["deep/er/a", "deep/er/b/more"], ["a", "b"]),
        (["training_set/a", "training_set/b", "test_set/a", "test_set/b"], ["a", "b"]),
        (["train/a", "train/b", "holdout/a", "holdout/b"], ("image.ambiguous_folders",)),
        (["a/train", "a/val", "b/train", "b/val"], ("image.ambiguous_folders",)),
        (["10", "9", "2"], ["2", "9", "10"]),
        (["a"], ("image.no_class_folders",)),
        (["train/a", "val/a"], ("label.too_few_classes", "class a")),
        (["val/a", "test/a"], ("split.no_train_folder",)),
        (["train/a", "train/b", "val/c"], ("label.class_not_in_train", "c is in val")),
    ],
)
def test_layouts(home, tmp_path, folders, expected):
    folder = write_images(tmp_path / "set", 3, classes=folders)
    if isinstance(expected, list):
        assert add(home, folder).classes == expected
    else:
        with raises(*expected):
            add(home, folder)


def test_a_version_keeps_its_bytes_and_samples_keep_their_side(home, tmp_path):
    folder = write_images(tmp_path / "set", 10)
    original = (folder / "red/0.png").read_bytes()
    first = add(home, folder)
    assert first.counts["red"] == {"train": 8, "val": 2}
    write_images(folder, 10, seed=5, prefix="new")
    (folder / "blue/1.png").rename(folder / "blue/renamed.png")
    second = add(home, folder)
    before, after = sides(home, first), sides(home, second)
    after["blue/1.png"] = after["blue/renamed.png"]
    assert (second.version, second.splits) == (2, {"train": 48, "val": 12})
    assert {name: after[name] for name in before} == before
    shutil.rmtree(folder)
    assert (Store(home).lay_out_files(first.digest) / "red/0.png").read_bytes() == original


def test_archives_stay_in_their_folder_and_damage_is_named(home, colours, tmp_path):
    with zipfile.ZipFile(tmp_path / "out.zip", "w") as archive:
        archive.writestr("../../escaped.png", b"x")
    with raises("archive.unsafe_path"):
        add(home, tmp_path / "out.zip")
    with tarfile.open(tmp_path / "link.tar", "w") as archive:
        link = tarfile.TarInfo("a/0.png")
        link.type, link.linkname = tarfile.SYMTYPE, str(colours / "train/red/0.png")
        archive.addfile(link)
    with raises("archive.broken_link"):
        add(home, tmp_path / "link.tar")
    shutil.make_archive(tmp_path / "cut", "gztar", colours)
    (tmp_path / "cut.tar.gz").write_bytes((tmp_path / "cut.tar.gz").read_bytes()[:20_000])
    with raises("archive.damaged"):
        add(home, tmp_path / "cut.tar.gz")
    assert Store(home).names() == []


def test_idx_files_from_several_urls(home, tmp_path, web):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 5, 4))
    for split in ("train", "t10k"):
        write_idx(tmp_path / f"www/{split}-images-idx3-ubyte", pixels)
        write_idx(tmp_path / f"www/{split}-labels-idx1-ubyte", np.arange(8) % 2)
    version = add(home, [f"{web.url}/{path.name}" for path in (tmp_path / "www").iterdir()])
    assert version.splits == {"train": 8, "test": 8}
    assert version.digest == add(home, tmp_path / "www").digest
    shards = Shards(pack(Store(home), version.digest, ["test"], None))
    assert (np.asarray(shards.image(3))[:, :, 1] == pixels[3]).all()
    write_idx(tmp_path / "www/train-labels-idx1-ubyte", np.arange(7) % 2)
    with raises("image.idx_count_mismatch", "8 images", "7 labels"):
        add(home, tmp_path / "www")


def test_leaks_and_disputed_labels_draw_warnings(home, colours, tmp_path):
    folder = shutil.copytree(colours, tmp_path / "set")
    shutil.copy(folder / "train/red/0.png", folder / "val/blue/copy.png")
    after = add(home, folder)
    pair = "1, such as val/blue/copy.png and train/red/0.png."
    assert after.warnings == [
        f"Held-out samples that are in train too: {pair} No score counts them.",
        f"Samples with two labels: {pair}",
    ]
