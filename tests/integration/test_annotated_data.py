"""Images with boxes or masks, through the public API."""

import pytest

from tests.support.annotated import pack, write_coco, write_masks
from trainway.client.api import Client

COUNTS = {"train": 6, "val": 3}


@pytest.mark.parametrize("writer, kind", [(write_coco, "boxes"), (write_masks, "masks")])
def test_they_are_registered_compared_and_cleaned(home, tmp_path, writer, kind):
    client = Client(home.root)
    first = client.data.register(writer(tmp_path / "a", COUNTS), "set")
    client.data.register(writer(tmp_path / "b", COUNTS | {"val": 4}), "set")
    difference = client.data.diff("set", 1, 2)
    assert (first.kind, len(difference["added"]), difference["changed"]) == (kind, 1, [])
    folder = pack(home, first, side=16).folder
    client.clean()
    assert not folder.exists() and not list(home.root.glob("cache/*/*.bin"))
