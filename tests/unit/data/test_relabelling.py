import pytest

from tests.support.data import orders, write_images
from trainway.api import Client
from trainway.core.errors import BadInput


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
    assert data.register(tmp_path / "images", "pets", copy=copy).version == 1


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
    for labels, words in (
        ({row.id: "yse"}, "Did you mean yes"),
        ({"x": "no"}, "no sample"),
        ({row.id: "no"}, "already"),
    ):
        with pytest.raises(BadInput, match=words):
            data.relabel("orders:1", labels)
