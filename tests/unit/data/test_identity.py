"""A row keeps its split however the export changes, and a repeating identifier is a group."""

import numpy as np
import pandas
import pytest

from tests.support.errors import raises
from tests.support.sources import add, samples_of, write_pictures, write_table
from tests.support.tables import customers
from trainway.data.splits.identity import load_samples, recognise
from trainway.data.store.versions import Store
from trainway.pipeline.gate.units import changed_unit_doubts
from trainway.recipes.data_kinds import kind_named
from trainway.spec.gate import Gate


def register(home, frame, **settings):
    frame.to_csv("t.csv", index=False)
    return add(home, "t.csv", label="churn", **settings)


def sides(home, frame, **settings):
    """By the frame's index."""
    samples = samples_of(home, register(home, frame, **settings))
    return dict(zip(frame.index, (sample.split for sample in samples), strict=True))


KEYS = {
    "found": (lambda frame: frame, {}),
    "none": (lambda frame: frame.drop(columns="customer_id"), {}),
    "set": (lambda frame: frame.rename(columns={"customer_id": "who"}), {"id": "WHO"}),
    "row number": (lambda f: f.drop(columns="customer_id").assign(id=range(len(f))), {}),
}
CHANGES = {
    "a column moves": lambda frame: frame.assign(tenure=frame.tenure + 1),
    "a column is added": lambda frame: frame.assign(extra=frame.usage * 2),
    "a column goes": lambda frame: frame.drop(columns="spend"),
    "both": lambda frame: frame.assign(tenure=frame.tenure + 30, extra=frame.usage * 2),
}


@pytest.mark.parametrize("count", [300, 5000])  # At the second, each tenure is some other row's.
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("key", KEYS)
def test_rows_of_a_reordered_export_keep_their_splits(home, key, change, count):
    with_key, settings = KEYS[key]
    frame = customers(count + 40)
    before = sides(home, with_key(frame[:count]), **settings)
    after = sides(home, with_key(CHANGES[change](frame).sample(frac=1, random_state=0)), **settings)
    assert {row: after[row] for row in before} == before


@pytest.mark.parametrize("count", [400, 4000])
def test_rows_that_stay_in_a_rolling_window_keep_their_splits(home, count):
    frame = customers(count * 2).drop(columns="customer_id").round(3)
    before = sides(home, frame[:count])
    window = frame[count * 2 // 3 : count * 5 // 3]
    after = sides(home, window.assign(tenure=window.tenure + 1))
    moved = [row for row in before.keys() & after.keys() if before[row] != after[row]]
    assert len(moved) <= count / 400  # Rows that differ only in the moving column are alike.


@pytest.mark.parametrize(
    ("change", "words"),
    [(lambda days: days * 12, ["tenure is now 12 times"]), (lambda days: days + 400, [])],
)
def test_a_changed_unit_is_told_from_a_column_that_moves(home, change, words):
    frame, store = customers(), Store(home)
    versions = (
        register(home, frame),
        register(home, frame.assign(tenure=change(frame.tenure))[::-1]),
    )
    old, new = (
        load_samples(store, kind_named(one.kind), store.manifest(one.digest)) for one in versions
    )
    doubts = changed_unit_doubts(Gate(), old, new, recognise(old, new).likely)
    assert all(word in doubt for word, doubt in zip(words, doubts, strict=True))


def test_an_identifier_outlasts_a_change_of_every_column_and_a_night_without_the_row(home):
    frame = customers()
    before = sides(home, frame)
    for night in range(1, 4):
        sides(home, customers(300, seed=night)[:100])
    assert sides(home, customers(300, seed=9)[::-1]) == before


def test_a_version_without_traits_is_recognised_by_its_files(home):
    frame = customers()
    before = sides(home, frame)
    Store(home).path_of_traits(Store(home).find("set").digest).write_text("{damaged")
    assert sides(home, customers(seed=1)[::-1]) == before


@pytest.mark.parametrize(
    ("column", "code", "words"),
    [
        ("region", "table.id_not_unique", "data.group=region"),
        ("custmer", "table.no_such_column", "custmer"),
    ],
)
def test_a_wrong_id_is_refused(home, column, code, words):
    with raises(code, words):
        register(home, customers(), id=column)


def visits(column="patient_id", patients=40):
    frame = customers(patients * 6).drop(columns="customer_id")
    return frame.assign(**{column: [f"P{n // 6:03}" for n in range(len(frame))]})


def whole_groups(home, version):
    samples = samples_of(home, version)
    groups = {sample.group for sample in samples} - {""}
    assert len({(s.group, s.split) for s in samples if s.group}) == len(groups)
    return len(groups)


@pytest.mark.parametrize(
    "column", ["patient_id", "PatientID", "Subject", "MRN", "device id", "pid", "customer_email"]
)
def test_a_repeating_identifier_is_the_group_and_no_feature(home, column):
    version = register(home, visits(column))
    assert (version.report["group"], whole_groups(home, version)) == (column, 40)
    assert column not in [one["name"] for one in version.report["columns"]]


@pytest.mark.parametrize(
    ("frame", "settings"),
    [
        (visits(), {"group": "none"}),
        (visits(), {"columns": {"patient_id": "category"}}),
        (visits(), {"time": "tenure"}),
        (visits("category_id"), {}),
        (visits("zip_code"), {}),
        (visits("store_id", 8), {}),
        (pandas.concat([customers(), customers()[:5]]), {}),
    ],
)
def test_other_columns_make_no_groups(home, frame, settings):
    assert whole_groups(home, register(home, frame, **settings)) == 0


def test_rows_that_are_equal_by_chance_do_not_join_their_groups(home):
    frame = visits(patients=130).assign(
        usage=lambda f: f.usage > 0.5, tenure=lambda f: f.tenure % 60
    )
    version = register(home, frame.drop(columns=["spend", "region"]))
    assert whole_groups(home, version) == 130
    assert version.splits["val"] == pytest.approx(len(frame) / 5, abs=12)


def test_a_row_without_the_identifier_stands_alone(home):
    frame = visits()
    frame.loc[:11, "patient_id"] = ""
    assert whole_groups(home, register(home, frame)) == 38


def test_a_group_is_added_to_a_dataset_and_then_keeps_its_split(home):
    frame = visits("ward")
    register(home, frame)
    grouped = sides(home, frame, group="ward")
    assert whole_groups(home, Store(home).find("set:2")) == 40
    assert 0.15 < list(grouped.values()).count("val") / len(frame) < 0.25
    more = pandas.concat([frame, customers(240, seed=1).assign(ward=frame.ward)[frame.columns]])
    later = list(samples_of(home, register(home, more, group="ward")))
    assert [sample.split for sample in later] == list(grouped.values()) * 2


@pytest.mark.parametrize(
    ("pattern", "groups"),
    [
        ("{label}/patient{n}_{k}.png", 20),
        ("{label}/Subject-{n:03}/{k}.png", 20),
        ("{label}/P{n:03}_view{k}.png", 20),
        ("{label}/{n}_{k}.png", 20),
        ("{label}/{n}345_x{k}.png", 20),
        ("{label}/LIDC-IDRI-{n:04}_slice{k}.png", 20),
        ("{label}/x{n}_jpg.rf.{k}ab.png", 20),
        ("{label}/IMG_{n}{k}.png", 0),
        ("{label}/202401{n:02}_12000{k}.png", 0),
        ("{label}/n0{c}_{n}{k}.png", 0),
    ],
)
def test_groups_are_found_in_file_names(home, tmp_path, pattern, groups):
    names = [
        pattern.format(label="ab"[n % 2], c=n % 2, n=n, k=k) for n in range(20) for k in range(3)
    ]
    assert whole_groups(home, add(home, write_pictures(tmp_path / "set", names))) == groups


def test_a_stray_file_undoes_no_groups(home, tmp_path):
    names = [f"{'ab'[n % 2]}/{2000 * n + 345}_{k}.png" for n in range(20) for k in range(3)]
    pictures = write_pictures(tmp_path / "set", [*names, "a/scan.png"])
    assert whole_groups(home, add(home, pictures)) == 20


@pytest.mark.parametrize("stem", ["{n}_{c}", "case_{n}"])
def test_numbers_that_start_afresh_in_each_folder_are_no_groups(home, tmp_path, stem):
    names = [
        f"{s}/{c}/{stem.format(n=n, c=c)}.png"
        for s in ("train", "test")
        for c in "ab"
        for n in range(20)
    ]
    assert whole_groups(home, add(home, write_pictures(tmp_path / "set", names))) == 0


@pytest.mark.parametrize("folders", [True, False])
def test_groups_are_found_in_the_metadata_of_images(home, tmp_path, folders):
    labels = np.repeat(["a", "b"], 30)
    names = [f"{label if folders else 'images'}/{n}.png" for n, label in enumerate(labels)]
    rows = [
        {"file_name": name, "patient_id": n // 3} | ({} if folders else {"label": labels[n]})
        for n, name in enumerate(names)
    ]
    write_table(write_pictures(tmp_path / "set", names) / "metadata.csv", rows)
    assert whole_groups(home, add(home, tmp_path / "set")) == 20


def test_groups_are_found_beside_texts(home, tmp_path):
    rows = [{"text": f"note {n}", "speaker_id": n // 4, "label": "ab"[n % 2]} for n in range(80)]
    assert whole_groups(home, add(home, write_table(tmp_path / "t.csv", rows), label="label")) == 20
