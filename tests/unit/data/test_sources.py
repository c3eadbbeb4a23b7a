"""Where data comes from, how it is taken in, and what is said about it."""

import csv
import json
import shutil
import tarfile
import zipfile
from collections import namedtuple
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

from tests.support.data import write_images
from tests.support.errors import raises
from tests.support.processes import command
from trainway.core.errors import RunCancelled
from trainway.data.sources import listing
from trainway.data.store import objects
from trainway.data.store.versions import Store
from trainway.recipes.data_kinds import register
from trainway.recipes.image.data import shard_files, shard_packer, summaries
from trainway.recipes.image.data.shard_packer import pack
from trainway.recipes.image.data.shards import Shards
from trainway.spec.model import Data


def add(home, source, name="set", kind=None, **settings):
    return register(home, name, Data(source=str(source), **settings), kind)


def content(home, version):
    """Each image's bytes, label and split, whatever it is called."""
    manifest = Store(home).manifest(version.digest)
    return sorted((manifest.content_of(s), s.label, s.split) for s in manifest.samples)


@pytest.fixture
def decodes(monkeypatch):
    """Counts the images that are checked."""
    calls, real = [], summaries.decode
    monkeypatch.setattr(summaries, "decode", lambda content: calls.append(1) or real(content))
    return calls


@pytest.mark.parametrize(
    "spell",
    [
        lambda path, root: path,
        lambda path, root: path.replace("/", "\\"),
        lambda path, root: f" ./{path.upper()} ",
        lambda path, root: f"{root}/{path}",
        lambda path, root: "C:\\Users\\me\\" + path.replace("/", "\\").removesuffix(".png"),
    ],
)
def test_a_table_of_files_is_the_same_as_class_folders(home, colours, tmp_path, spell):
    folder = shutil.copytree(colours, tmp_path / "set")
    paths = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.png"))
    rows = [
        [
            spell(p, folder),
            "x",
            p.split("/")[1].title() if "/0." in p else p.split("/")[1],
            p[0] == "v",
        ]
        for p in paths
    ]
    with (folder / "labels.csv").open("w", encoding="utf-16", newline="") as file:
        csv.writer(file, delimiter=";").writerows(
            [["Export"], [], ["File", "other", "Kind", "is_valid"], *rows]
        )
    expected = content(home, add(home, colours, "folders"))
    assert content(home, add(home, folder / "labels.csv", kind="images", label="kind")) == expected
    assert content(home, add(home, folder, label="kind")) == expected


def test_a_listed_image_that_is_missing_or_changes_is_noticed(home, tmp_path):
    folder = write_images(tmp_path / "set", 5)
    rows = [f"{p.relative_to(folder)},{p.parent.name}" for p in folder.rglob("*.png")]
    (table := folder / "list.csv").write_text("\n".join(["path,label", *rows]))
    (folder / "red/1.png").unlink()
    first = add(home, table)
    assert [skipped["path"] for skipped in first.skipped] == ["red/1.png"]
    Image.new("RGB", (9, 9)).save(folder / "red/0.png")
    assert add(home, table).version == 2


def test_a_table_in_an_archive_reads_nothing_outside_it(home, colours, tmp_path):
    rows = [f"{path},{path.parent.name}" for path in colours.rglob("*.png")]
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("list.csv", "\n".join(["path,label", *rows]))
    with raises("source.no_usable_files", "no images"):
        add(home, tmp_path / "a.zip", kind="images")
    with raises("data.too_many_left_out", "57 of 57", "unreadable"):
        add(home, tmp_path / "a.zip", kind="images", label="label")


def test_listed_folders_that_only_sound_like_splits_or_have_moved(home, tmp_path):
    folder = write_images(tmp_path / "set/dev", 5, classes=["valid", "blurry"]).parent
    for path in folder.rglob("*.png"):
        path.rename(path.with_name(f"{path.parent.name}{path.name}"))
    rows = [f"C:\\old\\{path.name},{path.parent.name}" for path in folder.rglob("*.png")]
    (folder / "list.csv").write_text("\n".join(["path,label", *rows]))
    assert add(home, folder / "list.csv").counts["valid"] == {"train": 4, "val": 1}


def test_a_tar_that_ends_in_a_zip_or_between_two_members(home, colours, tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(colours, "set")
        last = archive.offset
        archive.add(
            shutil.make_archive(tmp_path / "notes", "zip", colours / "val/red"), "set/notes.xlsx"
        )
    assert add(home, tmp_path / "a.tar").splits == {"train": 36, "val": 21}
    (tmp_path / "cut.tar").write_bytes((tmp_path / "a.tar").read_bytes()[: last + 100])
    with raises("archive.damaged"):
        add(home, tmp_path / "cut.tar")


def test_parquet_as_hugging_face_stores_it(home, colours, tmp_path):
    names = ["red", "green", "blue"]
    about = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
    (tmp_path / "data").mkdir()
    for split, file in (("train", "train"), ("val", "validation")):
        rows = [
            {"image": {"bytes": p.read_bytes(), "path": None}, "label": names.index(p.parent.name)}
            for p in (colours / split).rglob("*.png")
        ]
        table = pyarrow.Table.from_pylist([*rows, rows[0] | {"label": -1}])
        table = table.replace_schema_metadata({"huggingface": json.dumps(about)})
        pyarrow.parquet.write_table(table, tmp_path / f"data/{file}-00000-of-00001.parquet")
    version = add(home, tmp_path / "data")
    assert content(home, version) == content(home, add(home, colours, "folders"))
    assert [skipped["reason"] for skipped in version.skipped] == ["it has no label"] * 2


def test_groups_stay_on_one_side_across_versions(home, tmp_path):
    folder = tmp_path / "set"

    def sides():
        version = add(home, folder, group=r"patient(\d+)")
        return {(s.group, s.split) for s in Store(home).manifest(version.digest).samples}

    for patient in range(10):
        write_images(folder, 2, patient, prefix=f"Patient{patient}_")
    first = sides()
    assert (len(first), sum(side == "val" for _, side in first)) == (10, 2)
    for patient in range(10):
        write_images(folder, 1, 100 + patient, prefix=f"patient{patient}_new")
    assert sides() == first
    with raises("split.missing_group", "blue/"):
        add(home, folder, group="video")
    add(home, folder, "plain", group="none")
    grouped = Store(home).manifest(add(home, folder, "plain", group=r"patient\d+").digest).samples
    assert len({(s.group, s.split) for s in grouped}) == 10


def test_the_report_finds_copies_that_were_saved_again(home, tmp_path, capsys):
    random = np.random.default_rng(0)
    for name in [f"train/a/{n}" for n in range(22)] + [
        "train/b/0",
        "train/b/1",
        "val/a/0",
        "val/b/0",
    ]:
        (file := tmp_path / f"set/{name}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (6, 6, 3), np.uint8)).resize((120, 80)).save(file)
    Image.open(tmp_path / "set/train/a/3.png").resize((90, 60)).save(
        tmp_path / "set/val/b/small.jpg"
    )
    shutil.copy(tmp_path / "set/train/a/4.png", tmp_path / "set/train/a/twin.png")
    add(home, tmp_path / "set")
    shown = command(capsys, "data", "show", "set")
    report, pair = shown["report"], ["val/b/small.jpg", "train/a/3.png"]
    assert report["duplicates"]["examples"] == [["train/a/twin.png", "train/a/4.png"], pair]
    assert report["leaks"] == report["two_labels"] == {"count": 1, "examples": [pair]}
    assert report["imbalance"] == {"ratio": 11.5, "largest": "a", "smallest": "b"}
    assert report["sizes"]["width"] == {"min": 90, "median": 120, "max": 120}
    assert Image.open(shown["contact_sheet"]).width > 500
    assert "class_weights" in command(capsys, "data", "show", "set", as_json=False)


def test_a_new_version_costs_only_what_changed_and_diff_says_what(
    home, tmp_path, decodes, capsys, monkeypatch
):
    folder, store = write_images(tmp_path / "set", 10), Store(home)
    first = pack(store, add(home, folder).digest, ["train", "val"], 8)
    write_images(folder, 1, 9, ["red"], "new")
    Image.new("RGB", (9, 9)).save(folder / "red/0.png")
    (folder / "red/1.png").unlink()
    (folder / "red/2.png").rename(folder / "blue/was-red.png")
    decodes.clear()
    version = add(home, folder)
    assert (len(decodes), len(list(Path(store.objects).glob("*/*")))) == (2, 32)
    written, real = [], shard_files.write
    monkeypatch.setattr(shard_files, "write", lambda *a: written.extend(a[0]) or real(*a))
    second = Shards(pack(store, version.digest, ["train", "val"], 8))
    assert len(written) == 2
    moved = second.pixels(second.ids().index("blue/was-red.png"))
    assert (moved == Shards(first).pixels(Shards(first).ids().index("red/2.png"))).all()
    found = command(capsys, "data", "diff", "set", 1, 2)
    assert {
        key: found[key] for key in ("added", "removed", "changed", "renamed", "relabelled", "moved")
    } == {
        "added": ["red/new0.png"],
        "removed": ["red/1.png"],
        "changed": ["red/0.png"],
        "renamed": [{"from": "red/2.png", "to": "blue/was-red.png"}],
        "relabelled": [{"id": "blue/was-red.png", "from": "red", "to": "blue"}],
        "moved": [],
    }
    assert "red → blue" in command(capsys, "data", "diff", "set", 1, 2, as_json=False)


def test_a_stopped_registration_leaves_no_version_and_goes_on(home, colours, decodes, monkeypatch):
    monkeypatch.setattr("trainway.data.store.context.FILES_PER_TASK", 2)

    def stop(label, done, total):
        if done > 20:
            raise RunCancelled("stop")

    with pytest.raises(RunCancelled):
        register(home, "set", Data(source=str(colours), workers=1), progress=stop)
    assert Store(home).names() == []
    decodes.clear()
    assert add(home, colours).splits == {"train": 36, "val": 21}
    assert len(decodes) == 57 - 22


def test_in_place_nothing_is_copied_and_changes_are_refused(home, colours, tmp_path):
    folder, store = shutil.copytree(colours, tmp_path / "set"), Store(home)
    version = add(home, folder, copy=False)
    assert not Path(store.objects).exists()
    assert len(Shards(pack(store, version.digest, ["val"], 8))) == 21
    assert (
        store.lay_out_files(version.digest) / "val/red/0.png"
    ).resolve() == folder / "val/red/0.png"
    (folder / "val/red/0.png").touch()
    assert add(home, "set:1").digest == version.digest
    Image.new("RGB", (9, 9)).save(folder / "val/red/0.png")
    with raises("dataset.source_changed", "red/0.png has changed"):
        add(home, "set:1")
    assert add(home, colours).digest == version.digest == add(home, "set:1").digest


def test_what_is_too_large_to_keep_decoded_is_compressed(home, tmp_path, monkeypatch):
    for number in range(6):
        (tmp_path / f"set/{number % 2}").mkdir(parents=True, exist_ok=True)
        image = Image.linear_gradient("L").rotate(30 * number).convert("RGB")
        image.save(tmp_path / f"set/{number % 2}/{number}.png")
    digest = add(home, tmp_path / "set").digest
    monkeypatch.setattr(shard_packer, "MAX_DECODED_BYTES", 1000)
    small, whole = (
        Shards(pack(Store(home), digest, ["train"], 64, form=f)) for f in ("auto", "decoded")
    )
    assert small.index["length"].sum() < whole.index["length"].sum() / 4
    assert np.abs(small.pixels(1) - whole.pixels(1).astype(int)).mean() < 2


def test_limits_refuse_before_any_work(home, colours, tmp_path, monkeypatch, decodes):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: namedtuple("Disk", "free")(1000))
        with raises("home.disk_full", " kB", "data.copy=false"):
            add(home, colours)
    with monkeypatch.context() as patch:
        patch.setattr(listing, "MAX_FILES", 50)
        with raises("source.too_many_files", "50 files"):
            add(home, colours)
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w") as archive:
        archive.writestr("a/0.png", b"x")
        archive.infolist()[0].file_size = 2**31
    with raises("archive.too_large"):
        add(home, tmp_path / "bomb.zip")
    assert not decodes
    Image.new("1", (13_000, 13_000)).save(tmp_path / "huge.png")
    (reason,) = objects.inspect_samples(
        [(str(tmp_path / "huge.png"), False)], None, f"{summaries.__name__}:summarise_image", False
    )
    assert "150,000,000 pixels" in reason
