"""Secrets reach the job, and nothing that is stored or shared."""

import pytest

from tests.support.runs import run_stages
from tests.support.sources import write
from tests.support.specs import project
from trainway.core.errors import DamagedFile, TrainwayError
from trainway.models.registry import Registry
from trainway.production.model_runs import RegisteredVersion

TRAIN = """
import json, os, pathlib, sys
import net
pathlib.Path("model.pkl").write_text("weights")
lengths = [len(text) for text in (*sys.argv[1:], os.environ["PGPASSWORD"])]
json.dump({"accuracy": float(lengths == [10, 11, 15, 11])}, open("metrics.json", "w"))
"""
SCRIPT = {
    "command": "python train.py --password ${PGPASSWORD} {hf_token}",
    "params": {"hf_token": "hf: ${PGPASSWORD}"},
    "load": "serving:load",
}


@pytest.fixture
def spec(tmp_path):
    settings = {"env": {"PGPASSWORD": "${PGPASSWORD}"}, "webhook": "http://127.0.0.1:9/MADEUP-hook"}
    file = project(tmp_path / "code", TRAIN, script=SCRIPT, **settings)
    for name, text in {
        "net.py": "",
        "serving.py": "def load(path): return len",
        "notes.py": "UNRELATED = 1",
        "credentials.json": "MADEUP-file",
        "settings.yaml": f"MADEUP: hf_{'a' * 34}",
    }.items():
        write(file.parent / name, text)
    return file


def test_a_reference_is_filled_in_for_the_job_alone(home, spec, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "MADEUP-word")
    record = run_stages(home, spec).read()
    assert record.metrics["accuracy"] == 1
    assert "credentials.json, settings.yaml" in str(record.warnings)

    def holders(text, folder):
        files = (path for path in (home / folder).rglob("*") if path.is_file())
        return [file.name for file in files if text in file.read_bytes()]

    assert holders(b"MADEUP-word", "") == holders(b"MADEUP-file", "") == []
    assert holders(b"MADEUP", "mlflow") == []
    version = RegisteredVersion.find(home, "spec/1")
    assert version.spec_for(None, []).webhook is None
    published = {file.name for file in (version.folder / "data/code").rglob("*.py")}
    assert published == {"train.py", "net.py", "serving.py"}

    next((home / "mlflow/artifacts").rglob("model.pkl")).write_text("damaged")
    with pytest.raises(DamagedFile, match="spec/1"):
        Registry(home).promote("spec", 1)


def test_a_reference_that_is_not_set_is_named(home, spec, monkeypatch):
    monkeypatch.delenv("PGPASSWORD", raising=False)
    with pytest.raises(TrainwayError, match=r"\$\{PGPASSWORD\}, which is not set"):
        run_stages(home, spec)
