"""The docs' commands, run as they are written."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests import reference
from tests.support.data import write_images
from tests.support.markdown import commands_in, texts_in
from tests.support.paths import BIN, ROOT
from tests.support.processes import servers_up
from trainway.spec.load import PRESETS, presets

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = commands_in(PAGES)


# These want a site, a script, a model or a download that another test has, and are only parsed here.
ELSEWHERE = re.compile(
    r"trainway (doctor --target|up\b|serve |run |predict (NAME|churn|mnist|cells|streets)|scale .*--target"
    r"|data register (imagenette|export.zip)|data show cells|.*--target box|models attach"
    r"|runs --where (git|data)\."
    r"|train .*(data.source=|--output (job|review))|resume RUN\s+(#|--set compute))"
)


ONLY_SHOWN = re.compile(rf"trainway (submit|train (\S+ --target|{'|'.join(presets())}))")


def first_profile(kind):
    return next(text for text in texts_in(PAGES, "yaml") if f"kind: {kind}" in text)


def test_the_reference_of_the_python_api_is_current():
    found = (reference.DOCS / "api.md").read_text()
    assert found == reference.api_page(), "run: python -m tests.reference"


@pytest.mark.release
def test_the_commands_run_as_they_are_written(home, tmp_path):
    """In the docs' order, on a small `pets.yaml`. What would download or queue is a dry run."""
    for folder in ("photos", "new-photos", "field-photos"):
        write_images(tmp_path / folder, 10, len(folder))
    shutil.copy("photos/red/0.png", "new-photo.jpg")
    shutil.copy(ROOT / "examples/hello.py", "train.py")
    (home / "targets").mkdir()
    files = {
        "pets.yaml": "data: {source: photos}\nmodel: {name: small-cnn}\ncompute: {processes_per_node: 1}\n"
        "train: {epochs: 10, image_size: 8, lr: 1e-2, batch_size: 8}",
        home / "targets/hpc.yaml": first_profile("slurm"),
        home / "targets/k8s.yaml": first_profile("kubernetes"),
        "azure.yaml": (PRESETS / "targets/azure.yaml").read_text(),
        "job.sh": "#!/bin/sh\n#SBATCH -N 1\ntrue\n",
        "setup.sh": "",
        "my-job.yml": "command: python train.py\ncode: .\nenvironment: azureml:torch:1",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    env = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    lines = [line.partition(" #")[0].strip() for line in COMMANDS if not ELSEWHERE.match(line)]
    failures = {}
    with servers_up(home.root):
        # Several pages take the model `pets` for granted, and some repeat another's command.
        for line in ["trainway train pets.yaml", *dict.fromkeys(lines)]:
            shown = ONLY_SHOWN.match(line) and "--dry-run" not in line
            line = re.sub(r"^trainway \w+", r"\g<0> --dry-run", line) if shown else line
            line = line.replace("submit", "submit --scheduler slurm").replace("RUN", "latest")
            done = subprocess.run(line, shell=True, env=env, capture_output=True, text=True)
            if done.returncode:
                failures[line] = (done.stdout + done.stderr)[-2000:]
    assert not failures, "\n".join(f"{line}\n{output}" for line, output in failures.items())
    assert all(map(os.path.getsize, ["labels.parquet", "vectors.parquet", "spec.schema.json"]))
