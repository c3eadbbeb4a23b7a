"""Trainway as it is installed from a wheel or from git, away from the checkout."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support.paths import ROOT
from tests.support.processes import cli, servers_up, venv_beside
from tests.support.specs import project

PACKAGES = ("app/", "deployments/", "flows/", "tasks/", "training/", "trainway/")
MOVED = ("examples/", "prefect.yaml")  # into `deployments`
LOGS_TO_MLFLOW = """
import mlflow
mlflow.set_experiment("its own")
for step, accuracy in ((9, 0.95), (1, 0.6)):
    mlflow.log_metric("accuracy", accuracy, step=step)
open("model.pkl", "w").write("weights")
"""


def tracked_files():
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    listed = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    return [name for name in listed.split("\0") if (ROOT / name).is_file()]


@pytest.fixture
def source(tmp_path):
    """What a clone holds, with the `.gitignore` that the build obeys."""
    for name in tracked_files():
        (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "source" / name)
    return tmp_path / "source"


def build_wheel(source):
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True)
    (wheel,) = source.glob("dist/*.whl")
    return wheel


def test_the_wheel_holds_every_tracked_source_file(source):
    expected = {name for name in tracked_files() if name.startswith(PACKAGES)}
    expected |= {f"deployments/{name}" for name in tracked_files() if name.startswith(MOVED)}
    assert "trainway/runtime/site/sitecustomize.py" in expected
    assert expected - set(zipfile.ZipFile(build_wheel(source)).namelist()) == set()


@pytest.mark.parametrize(
    "form",
    [
        pytest.param("wheel", marks=pytest.mark.system),
        pytest.param("git", marks=pytest.mark.release),
    ],
)
def test_installed_outside_the_checkout(form, source, tmp_path):
    if form == "wheel":
        package = build_wheel(source)
    else:
        who = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        for words in (["init", "-q"], ["add", "."], [*who, "commit", "-qm", "All"]):
            subprocess.run(["git", *words], cwd=source, check=True)
        package = f"git+{source.as_uri()}"
    python = venv_beside(tmp_path / "venv")
    options = "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"
    subprocess.run([python, "-m", "pip", "install", *options, package], check=True)
    shutil.rmtree(source)
    work = tmp_path / "my work"
    for name in ("app", "flows", "tasks", "training"):  # the user's own, which must not be imported
        (work / name).mkdir(parents=True)
        (work / name / "__init__.py").write_text("raise SystemExit('imported the wrong package')")
    installed = {"program": python.with_name("trainway"), "cwd": work}
    with servers_up(tmp_path / "home", **installed):
        words = ("run", "train-digits") if form == "wheel" else ("train", "digits")
        assert cli(*words, home=tmp_path / "home", **installed)["model"]["promoted"]
        spec = project(tmp_path / "script", LOGS_TO_MLFLOW, gate={"min": 0.9})
        run = cli("train", spec, status=3, home=tmp_path / "home", **installed)
    assert (run["gate"]["score"], run["model"]["promoted"]) == (0.6, False)
