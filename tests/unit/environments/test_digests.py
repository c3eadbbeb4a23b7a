from tests.support.data import write_wheel
from tests.support.errors import raises
from trainway.environments import snapshots
from trainway.environments.definition import define
from trainway.spec.model import Environment


def test_the_digest_follows_content_and_not_comments(home, tmp_path):
    def digest():
        return define(Environment(requirements=str(tmp_path / "outer.txt")), ["torch"], home).digest

    write_wheel(tmp_path, "a = 1")
    (tmp_path / "outer.txt").write_text("-r requirements.txt\n")
    first = digest()
    (tmp_path / "outer.txt").write_text("# why\n\n-r requirements.txt  # these\n", "utf-16")
    assert digest() == first
    write_wheel(tmp_path, "a = 2")
    assert digest() != first
    (tmp_path / "outer.txt").write_text("trainway>=0.1")
    with raises("environment.trainway_in_requirements", "outer.txt"):
        digest()


def test_a_snapshot_takes_what_git_would(home, tmp_path, monkeypatch):
    files = {
        ".git/HEAD": "",
        ".gitignore": "*.log\n",
        "code/.gitignore": "/out/\n!keep.log\n",
        **dict.fromkeys(["code/a.py", "code/keep.log", "code/sub/out/b.py"], "kept"),
        **dict.fromkeys(
            ["code/x.log", "code/out/c.py", "code/.env.local", "code/env/pyvenv.cfg"], ""
        ),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = snapshots.user_files(tmp_path / "code", home)
    assert set(found) == {".gitignore", "a.py", "keep.log", "sub/out/b.py"}
    first = snapshots.take_snapshot(home, found)
    (tmp_path / "code/a.py").write_text("changed")
    assert (first / "a.py").read_text() == "kept"
    assert snapshots.take_snapshot(home, found) != first
    with (tmp_path / "code/sub/big.bin").open("wb") as file:
        file.truncate(snapshots.MAX_BYTES + 1)
    with raises("environment.code_too_large", "is sub"):
        snapshots.user_files(tmp_path / "code", home)
