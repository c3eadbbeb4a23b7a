"""`trainway clean`, on records and files as runs leave them."""

import os
from pathlib import Path

import pytest

from tests.support.damage import DAMAGES
from tests.support.data import write_images
from tests.support.processes import command
from tests.support.runs import edit_record, stored_record
from tests.support.specs import small
from tests.support.tables import customers
from trainway import Client
from trainway.core.errors import BadInput
from trainway.core.files import digest_of, file_checksum, write_json
from trainway.data.store.versions import Store
from trainway.models.registry import Registry
from trainway.pipeline.resume import prepare_to_resume
from trainway.pipeline.start import open_run
from trainway.recipes.data_kinds import register
from trainway.recipes.image.data.shard_packer import pack
from trainway.spec.model import Data


def write_checkpoint(run, step):
    (folder := run.folder / f"train/checkpoints/00000{step}-step-{step}").mkdir(parents=True)
    (folder / "rank-0.pt").write_text(f"the state at step {step}")
    marker = {"format": 1, "ranks": 1, "files": {"rank-0.pt": file_checksum(folder / "rank-0.pt")}}
    write_json(folder / "complete.json", marker | {"digest": digest_of(marker)})
    return folder


@pytest.mark.parametrize("file", ["rank-0.pt", "complete.json"])
@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize(("damaged", "kept"), [([3], "2"), ([2, 3], "1"), ([1, 2, 3], "123")])
def test_the_checkpoint_that_is_kept_is_verified_first(
    home, colours, capsys, file, damage, damaged, kept
):
    run = open_run(home, "digits", None, small(colours))
    edit_record(run, status="failed", jobs={"train": {"folder": str(run.folder / "train")}})
    for step in (1, 2, 3):
        folder = write_checkpoint(run, step)
        if step in damaged:
            DAMAGES[damage](folder / file)
    notes = command(capsys, "clean")["notes"]
    assert "".join(sorted(path.name[-1] for path in run.folder.glob("train/checkpoints/*"))) == kept
    assert any("None of those" in note for note in notes) == (kept == "123")


def test_a_damaged_record_keeps_the_data_that_it_may_need(home, tmp_path, capsys):
    for seed in range(2):
        register(home, "set", Data(source=str(write_images(tmp_path / "set", 3, seed))))
    run = open_run(home, "digits", None, small(tmp_path / "set"))
    run.store.path.write_text("")
    assert str(run.store.path) in command(capsys, "clean")["notes"][0]
    assert len(Store(home).versions("set")) == 2


def test_only_what_nothing_needs_is_freed(home, tmp_path, capsys):
    store, folder, versions = Store(home), tmp_path / "set", []
    for seed in range(5):
        write_images(folder, 3, seed)
        versions.append(register(home, "set", Data(source=str(folder))))
    registry = Registry(home)
    registry.add("model", "none", "model", {"trainway.dataset_digest": versions[0].digest})

    def run_on(version, status):
        run = open_run(home, "digits", None, small(folder))
        shards = pack(store, version.digest, ["train"], 8).relative_to(home.root)
        jobs = {"train": {"folder": str(run.folder / "train")}}
        dataset = version.model_dump(include={"name", "version", "digest"})
        edit_record(
            run,
            status=status,
            owner=None,
            dataset=dataset,
            jobs=jobs,
            inputs={"train": str(shards)},
        )
        for step in (1, 2):
            write_checkpoint(run, step)
        return run

    def left():
        steps = [
            sorted(p.name[-1] for p in r.folder.glob("train/checkpoints/*")) for r in (live, ended)
        ]
        return [version.version for version in store.versions("set")], *steps

    live, ended = run_on(versions[1], "running"), run_on(versions[2], "failed")
    pack(store, versions[3].digest, ["train"], 8)
    foretold = command(capsys, "clean", "--dry-run")
    assert left() == ([1, 2, 3, 4, 5], ["1", "2"], ["1", "2"])
    with home.lock("dataset-other"):
        assert "being registered" in command(capsys, "clean", "--dry-run")["notes"][0]
    assert command(capsys, "clean")["freed"] == foretold["freed"]
    assert left() == ([1, 2, 3, 4, 5], ["1", "2"], ["2"])
    command(capsys, "clean", "--yes")
    assert left() == ([1, 2, 3, 4, 5], ["1", "2"], ["2"])
    assert "set:3, set:4" in command(capsys, "clean", "--keep", "0")["notes"][0]
    assert left() == ([1, 2, 3, 4, 5], ["1", "2"], [])
    assert "set:3" in command(capsys, "clean", "--keep", "0", "--yes", as_json=False)
    assert left() == ([1, 2, 5], ["1", "2"], [])
    assert len(list(Path(store.objects).glob("*/*"))) == 27
    assert all(store.has_bytes_of(version.digest) for version in store.versions("set"))
    assert list(home.root.glob("cache/shards-*")) == [home / live.read().inputs["train"]]
    with pytest.raises(BadInput, match="has freed"):
        prepare_to_resume(ended, [])
    write_images(folder, 3, 2)
    again = register(home, "set", Data(source=str(folder)))
    assert (again.version, again.digest, store.has_bytes_of(again.digest)) == (
        6,
        versions[2].digest,
        True,
    )


def test_a_version_stays_if_it_is_corrected_or_a_schedule_names_it(home, tmp_path):
    for seed in range(4):
        customers(60, seed).to_csv("t.csv", index=False)
        version = Client().data.register("t.csv", "t", label="churn")
        if seed == 2:
            row = customers(60, seed).churn[0]
            Client().data.relabel(version, {"t.csv#2": "no" if row == "yes" else "yes"})
    parameters = {"spec": str(tmp_path / "nightly.yaml"), "overrides": ["data.source=t:2"]}
    (tmp_path / "nightly.yaml").write_text("{recipe: tabular, data: {source: t.csv, label: churn}}")
    pools = {"own trainway": {"id": "", "schedules": {"nightly": {"parameters": parameters}}}}
    write_json(home / "schedules/copies.json", {"format": 1, "pools": pools})
    Client().clean("0", datasets=True)
    (tmp_path / "nightly.yaml").write_text("{mistyped")
    assert "schedule's spec cannot be read" in Client().clean("0", datasets=True)["notes"][0]
    assert [one.version for one in Store(home).versions("t")] == [2, 4, 5]


def test_a_models_copy_goes_once_nothing_reads_it(home, colours, capsys):
    old, fresh, scored, continued = copies = [home / f"cache/model-{n * 32}" for n in "abcd"]
    for copy in copies:
        copy.mkdir(parents=True)
        (copy / "weights").write_text("12345")
        os.utime(copy, None if copy == fresh else (0, 0))
    run = open_run(home, "digits", None, small(colours))
    spec = stored_record(run)["spec"]
    spec["model"]["weights"] = str(continued / "weights")
    edit_record(
        run, status="failed", spec=spec, inputs={"model": f"cache/{scored.name}/data/model"}
    )
    assert command(capsys, "clean")["bytes"] == 5
    assert [copy for copy in copies if not copy.exists()] == [old]
