"""A run records its repository, and the uncommitted difference without secrets."""

import subprocess

import pytest

from tests.support.runs import drive
from tests.support.specs import project, small
from trainway.client.api import Client
from trainway.models.registry import Registry
from trainway.pipeline.model_card import card_of
from trainway.pipeline.reproduce import open_reproduction
from trainway.pipeline.start import open_run
from trainway.runs.git import difference
from trainway.runs.shared.records import record_of
from trainway.runs.tracking import Tracking
from trainway.spec.load import PRESETS

TOKEN = "hf_" + "abcdefghij" * 3 + "klmn"
SAVES = "import json\nopen('model.pkl', 'w').write('w')\njson.dump({'accuracy': 1}, open('metrics.json', 'w'))\n"


def git(folder, *arguments):
    who = ["-c", "user.name=A", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *who, *arguments], cwd=folder, text=True).strip()


def commit(folder, files=()):
    write(folder, files)
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Change")
    return git(folder, "rev-parse", "HEAD")


def write(folder, files):
    for name, text in dict(files).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def code(tmp_path):
    project(tmp_path / "code", SAVES)
    git(tmp_path / "code", "init", "-qb", "work")
    return tmp_path / "code"


def opened(home, code, *overrides):
    return open_run(home, str(code / "spec.yaml"), None, overrides)


def test_the_state_reaches_the_json_mlflow_the_card_and_colleagues(home, code):
    head = commit(code)
    git(code, "remote", "add", "origin", "https://me:hunter2hunter2@example.org/a/b.git")
    write(code, {"train.py": SAVES + "# edited\n", "new [1].py": "a = 1\n"})
    run = opened(home, code)
    record = drive(run)
    state = {"commit": head, "branch": "work", "remote": "https://example.org/a/b.git"}
    assert record.summary()["git"] == state | {"dirty": True}
    logged = (tracking := Tracking(run)).logged()
    assert logged.data.tags["mlflow.source.git.commit"] == head
    assert logged.data.tags["mlflow.source.git.repoURL"] == state["remote"]
    assert record_of(logged, "", "").git == record.git
    assert "uncommitted.diff" in [a.path for a in tracking.client.list_artifacts(tracking.run_id)]
    assert card_of(Registry(home), str(record.model)).lineage["Git commit"] == head
    assert [row.id for row in Client().runs.search(where="git.branch=work")] == [run.id]

    git(code, "stash", "-qu")
    assert opened(home, code).read().git.dirty is False
    again = open_reproduction(home, run.id)
    assert again.read().git == record.git
    git(code, "apply", str(again.folder / "uncommitted.diff"))
    assert "edited" in (code / "train.py").read_text() and (code / "new [1].py").exists()


def test_the_difference_names_what_it_leaves_out(home, code, monkeypatch):
    monkeypatch.setenv("WAREHOUSE", "opensesame")
    monkeypatch.setattr(difference, "MAX_FILE_BYTES", 2000)
    before = {"removed.py": f"a = '{TOKEN}'\n", "credentials.json": "sesame", "rows.csv": "a\n"}
    before |= {".trainwayignore": "private.py", "private.py": "", "notes.md": ""}
    commit(code, before)
    (code / "credentials.json").unlink()
    changes = {
        "removed.py": "a = None\n",
        "added.py": f"login('{TOKEN}')\n",
        "default.py": "import os\nos.getenv(\n    'DB_PASSWORD',\n    'sesame77',\n)\n",
        "value.yaml": "host: opensesame\n",
        "notes.md": "Run it with --hf-token sesame99\n",
        "rows.csv": "sesame\n",
        "private.py": "sesame\n",
        "large.py": "# sesame\n" * 1000,
    }
    write(code, changes | {"fine.py": "token = tokens[0]\npassword = args.password\n"})
    run = opened(home, code, "env.A=${WAREHOUSE}")
    patch = (run.folder / "uncommitted.diff").read_text()
    assert "sesame" not in patch and TOKEN not in patch and "+token = tokens[0]" in patch
    named = {line.rpartition(": ")[2] for line in patch.splitlines() if line.startswith("# Left")}
    assert named == {*changes, "credentials.json"}


def test_a_repository_may_lack_a_commit_a_branch_or_git(home, code, monkeypatch):
    git(code, "add", "train.py")
    run = opened(home, code)
    state = {"commit": None, "branch": "work", "remote": None, "dirty": True}
    assert run.read().summary()["git"] == state
    assert "+import json" in (run.folder / "uncommitted.diff").read_text()
    head = commit(code)
    git(code, "checkout", "-q", "--detach")
    detached = {"commit": head, "branch": None, "dirty": False}
    assert opened(home, code).read().summary()["git"] == state | detached
    monkeypatch.setenv("PATH", str(code))
    run = opened(home, code)
    assert run.read().git is None and "git cannot be run" in run.log.path.read_text()


def test_a_built_in_recipe_has_its_specs_repository_but_a_preset_has_none(home, code, colours):
    preset = (PRESETS / "digits.yaml").read_text()
    head = commit(code, {"own.yaml": preset, ".gitignore": "scratch", "scratch/own.yaml": preset})

    def state_of(spec):
        return open_run(home, str(spec), None, small(colours)).read().git

    assert state_of(code / "own.yaml").commit == head
    assert state_of("digits") is None and state_of(code / "scratch/own.yaml") is None


def test_a_trial_has_its_sweeps_state(home, code):
    head = commit(code, {"train.py": "import sys; sys.argv\n" + SAVES})
    write(code, {"new.py": "a = 1\n"})
    sweep = ["script.command=python train.py {a}", "sweep.space={script.params.a: [1]}"]
    run = open_run(home, str(code / "spec.yaml"), None, [*sweep, "script.params.a=0"], flow="sweep")
    drive(run)
    (trial,) = run.trial_runs()
    assert trial.read().git.commit == head and (trial.folder / "uncommitted.diff").exists()
