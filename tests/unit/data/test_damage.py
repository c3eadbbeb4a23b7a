"""Registration and packing after a kill, and after damage to each file that they store."""

import shutil

import pytest

from tests.support.damage import DAMAGES
from tests.support.errors import raises
from tests.support.sources import add, write, write_pictures, write_table
from trainway.core.errors import DamagedFile, RunCancelled
from trainway.core.home import Home
from trainway.data.kind import Packing
from trainway.data.sources import archives
from trainway.data.store.versions import Store
from trainway.recipes.common.data_ops import DataOps
from trainway.recipes.data_kinds import kind_named, register
from trainway.recipes.image.data_kind import KIND as IMAGES
from trainway.spec.model import Data

PICTURES = [f"{label}/{number}.png" for label in "ab" for number in range(2)]


def packed(home, source):
    """The digest and what training reads. Like a run, it registers again if the store is damaged."""
    label = {"label": "y"} if str(source).endswith(".csv") else {}
    for is_last in (False, True):
        version, ops = add(home, source, **label), DataOps(home)
        try:
            if version.kind == "images":
                folder = ops.pack(IMAGES, Packing(version.digest, ["train"], options={"side": 4}))
            else:
                folder = ops.pack(kind_named("table"), Packing(version.digest, ["train"]))
        except DamagedFile:
            assert not is_last
        else:
            return version.digest, {p.name: p.read_bytes() for p in (home / folder).iterdir()}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("source", ["set", "set.zip", "t.csv"])
def test_no_damaged_file_of_the_home_changes_what_training_reads(tmp_path, web, source, damage):
    shutil.make_archive(tmp_path / "www/set", "zip", write_pictures(tmp_path / "set", PICTURES))
    write_table(tmp_path / "www/t.csv", [{"x": n + 0.5, "y": "ab"[n % 2]} for n in range(20)])
    source = tmp_path / source if source == "set" else f"{web.url}/{source}"
    expected = packed(home := Home.open(tmp_path / "home"), source)
    stored = [
        p.relative_to(home.root) for p in home.root.rglob("*") if p.is_file() and p.stat().st_size
    ]
    assert len(stored) > 10
    for number, name in enumerate(stored):
        shutil.rmtree(home.root)
        packed(Home.open(home.root), source)
        if (home.root / name).exists():  # A few are named by the time.
            DAMAGES[damage](home.root / name)
        if number % 2:  # Otherwise they would hide damage to what they were made from.
            for folder in [*home.root.glob("cache/shards-*"), *home.root.glob("cache/table-*")]:
                shutil.rmtree(folder)
        assert packed(Home.open(home.root), source) == expected, name


def test_a_damaged_version_is_named_and_hides_no_other(home, tmp_path):
    for seed in range(2):
        add(home, write_pictures(tmp_path / "set", PICTURES, seed))
    store = Store(home)
    write(store.path_of_version(store.find("set:2")), "{")
    assert [version.version for version in store.versions("set")] == [1]
    with raises("dataset.damaged_file", "2.json"):
        store.find("set")
    assert add(home, tmp_path / "set").version == 3


@pytest.mark.parametrize("form", ["zip", "gztar"])
def test_an_archive_that_was_cut_off_goes_on_where_it_was(
    home, new_home, colours, tmp_path, monkeypatch, form
):
    archive = shutil.make_archive(tmp_path / "set", form, colours)
    expected = add(new_home(), colours).digest
    written, copy = [], shutil.copyfileobj
    monkeypatch.setattr(archives.shutil, "copyfileobj", lambda *a: written.append(1) or copy(*a))

    def stopped_at(label, count):
        def stop(shown, done, total):
            if shown.startswith(label) and len(written) >= count:
                raise RunCancelled("stop")

        with pytest.raises(RunCancelled):
            register(home, "set", Data(source=archive), progress=stop)

    stopped_at("Unpacking", 20)
    stopped_at("Checking", 0)
    assert add(home, archive).digest == expected
    assert (len(written), list(home.root.glob("scratch/*"))) == (57, [])


def test_a_downloaded_archive_takes_the_room_of_one_copy(home, colours, tmp_path, web):
    shutil.make_archive(tmp_path / "www/set", "zip", colours)
    version = add(home, f"{web.url}/set.zip")
    files = [*home.root.glob("downloads/**/*"), *home.root.glob("datasets/objects/*/*")]
    sizes = {file.stat().st_ino: file.stat().st_size for file in files if file.is_file()}
    assert sum(sizes.values()) < 1.02 * version.bytes
    assert add(home, f"{web.url}/set.zip", "other").digest == version.digest
    assert web.answers == [200, 304]
