from tests.support.errors import raises
from trainway.core.home import Home


def test_a_home_on_a_network_belongs_to_one_host(tmp_path, monkeypatch):
    Home.open(tmp_path / "h")
    monkeypatch.setattr("socket.gethostname", lambda: "another")
    assert Home.open(tmp_path / "h").root == tmp_path / "h"  # a laptop may change its name
    monkeypatch.setattr("trainway.core.home.is_on_network", lambda path: True)
    with raises("home.other_host", "TRAINWAY_HOME"):
        Home.open(tmp_path / "h")
    (tmp_path / "h/home.json").write_text('{"format": 99}')
    with raises("file.newer_format", "format 99"):
        Home.open(tmp_path / "h")
