"""`--dry-run --output`, in a folder that holds the user's own files."""

from pathlib import Path

import pytest

from trainway.core.errors import BadInput
from trainway.environments import snapshots
from trainway.pipeline.preview import preview
from trainway.spec.load import PRESETS


def export(home, into):
    Path("spec.yaml").write_text("recipe: script\nscript: {command: python train.py}")
    Path("train.py").touch()
    preview(home, "spec.yaml", str(PRESETS / "targets/azure.yaml"), [], Path(into).absolute())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


@pytest.mark.parametrize("own", ["environment.yml", "job.yml", "code/mine.py"])
def test_nothing_of_the_users_is_overwritten(home, own):
    (file := Path("out", own)).parent.mkdir(parents=True)
    file.write_text("mine")
    with pytest.raises(BadInput, match=f"would overwrite {own.partition('/')[0]} in"):
        export(home, "out")
    assert contents(Path("out")) == {file: b"mine"}


@pytest.mark.parametrize("into", ["job", "."])
def test_an_export_replaces_the_last_and_is_not_part_of_the_code(home, into):
    export(home, into)
    (first,) = Path(into).glob("data-code-*.yml")
    Path("helper.py").touch()
    export(home, into)
    (second,) = Path(into).glob("data-code-*.yml")
    assert first != second
    assert sorted(snapshots.user_files(Path.cwd(), home)) == ["helper.py", "spec.yaml", "train.py"]
