import pytest

from tests.support.data import orders, write_images
from tests.support.errors import raises
from trainway.client.api import Client
from trainway.data.store.versions import Store


@pytest.mark.parametrize("copy", [True, False])
def test_corrections_make_the_next_version_and_leave_the_source(home, tmp_path, copy):
    data = Client().data
    first = data.register(write_images(tmp_path / "images", 6), "pets", copy=copy)
    second = data.relabel("pets:1", {"red/0.png": "blue", "red/1.png": "red"})
    changes = data.diff("pets", 1, 2)
    assert changes["relabelled"] == [{"id": "red/0.png", "from": "red", "to": "blue"}]
    assert (changes["moved"], second.splits) == ([], first.splits)
    (sample,) = data.samples(second, ["red/0.png"])
    assert (sample.label, sample.image[:2]) == ("blue", b"\xff\xd8")
    assert data.register(tmp_path / "images", "pets", copy=copy).version == 2
    write_images(tmp_path / "images", 1, seed=1, prefix="new")
    (tmp_path / "images/red/0.png").rename(tmp_path / "images/red/renamed.png")
    third = data.register(tmp_path / "images", "pets", copy=copy)
    assert (third.version, data.samples(third, ["red/renamed.png"])[0].label) == (3, "blue")


def label_of(data, version, row):
    return data.samples(version, [f"orders.csv#{row + 2}"])[0].label


@pytest.mark.parametrize("has_log", [True, False])  # 0.2.0 kept none
def test_a_corrected_row_stays_so_until_the_source_or_an_audit_says_otherwise(home, has_log):
    frame, data = orders().assign(late=["no", "yes", "very", "no"] * 50), Client().data

    def register(frame):
        frame.to_csv("orders.csv", index=False)
        return data.register("orders.csv", "orders", label="late")

    data.relabel(register(frame), {"orders.csv#2": "yes", "orders.csv#5": "yes"})
    if not has_log:
        Store(home).path_of_corrections("orders").unlink()
    frame.loc[3, "late"] = "very"
    moved = register(frame.assign(price=frame.price + 1).iloc[::-1])
    assert [label_of(data, moved, 199 - row) for row in (0, 3, 4)] == ["yes", "very", "no"]
    assert label_of(data, register(frame.assign(late=frame.late.str.upper())), 0) == "YES"
    data.relabel(moved, {"orders.csv#201": "no"})
    assert label_of(data, register(frame), 0) == "no"


def test_a_changed_held_out_label_draws_a_warning_and_mistakes_are_refused(home):
    orders().to_csv("orders.csv", index=False)
    data = Client().data
    rows = data.samples(
        data.register("orders.csv", "orders", label="late"),
        [f"orders.csv#{n}" for n in range(2, 40)],
    )
    row = next(one for one in rows if (one.split, one.label) == ("val", "no"))
    assert row.cells["late"] == "no"
    assert "1 held-out label changed" in data.relabel("orders:1", {row.id: "yes"}).warnings[-1]
    for labels, code, words in (
        ({row.id: "yse"}, "label.no_such_class", "Did you mean yes"),
        ({"x": "no"}, "dataset.no_such_sample", "called x"),
        ({row.id: "yes"}, "label.unchanged", "orders:2"),
    ):
        with raises(code, words):
            data.relabel("orders:2", labels)


def test_corrections_of_an_earlier_version_are_applied_to_the_newest(home, tmp_path):
    data, images = Client().data, write_images(tmp_path / "images", 6)
    data.register(images, "pets")
    write_images(images, 2, seed=1, prefix="new")
    (images / "red/0.png").rename(images / "red/renamed.png")
    (images / "red/1.png").unlink()
    data.register(images, "pets")
    labels = {"red/0.png": "blue", "red/1.png": "blue"}
    made = data.relabel("pets:1", labels)
    changes = data.diff("pets", 2, made.version)
    assert changes["relabelled"] == [{"id": "red/renamed.png", "from": "red", "to": "blue"}]
    assert (made.version, changes["added"], changes["removed"]) == (3, [], [])
    assert "Left out 1 correction" in made.warnings[-1]
    assert data.relabel("pets:1", labels).version == 3
    assert data.relabel("pets:1", {"red/0.png": "red"}).digest == data.get("pets").digest
    with raises("dataset.no_such_sample", "none of these samples"):
        data.relabel("pets:1", {"red/1.png": "blue"})


@pytest.mark.parametrize("name", ["first.csv", "second.csv"])
def test_a_changed_quantity_is_a_changed_label_under_any_file_name(home, name):
    table, data = orders().assign(cost=lambda own: own.id * 1.5), Client().data
    table.to_csv("first.csv", index=False)
    data.register("first.csv", "costs", label="cost")
    table.loc[[3, 7], "cost"] = 0.125
    table.to_csv(name, index=False)
    data.register(name, "costs", label="cost")
    changes = data.diff("costs", 1, 2)
    assert changes["relabelled"] == [
        {"id": f"{name}#5", "from": "4.5", "to": "0.125"},
        {"id": f"{name}#9", "from": "10.5", "to": "0.125"},
    ]
    assert not (changes["added"] or changes["removed"] or changes["changed"])
