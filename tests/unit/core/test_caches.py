import os

import pytest

from tests.support.damage import DAMAGES
from trainway.core import caches


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("limit", [0, 1000])
def test_a_damaged_folder_is_removed(tmp_path, monkeypatch, damage, limit):
    monkeypatch.setattr(caches, "MAX_CHECKED_BYTES", limit)
    with caches.build_cached_folder(tmp_path / "folder") as scratch:
        (scratch / "file").write_text("content")
        os.utime(scratch / "file", (0, 0))
    assert caches.is_cached(tmp_path / "folder")
    DAMAGES[damage](tmp_path / "folder/file")
    assert not caches.is_cached(tmp_path / "folder")
    assert not list(tmp_path.glob("*folder*"))


def test_a_value_with_one_wrong_digit_is_not_read(tmp_path):
    caches.write_cached(file := tmp_path / "cursor.json", {"loss": 170})
    assert caches.read_cached(file) == {"loss": 170}
    file.write_text(file.read_text().replace("170}", "970}"))
    assert caches.read_cached(file) is None
