"""The check of the import contracts can fail, also beside another checkout."""

import os
import shutil
import subprocess
import sys

from tests.support.paths import ROOT

PACKAGES = ("app", "flows", "tasks", "training", "trainway")


def test_a_forbidden_import_in_each_page_is_reported(tmp_path):
    for name in PACKAGES:
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    pages = [one for one in (tmp_path / "app/web").glob("*.py") if one.stem != "main"]
    for page in pages:
        page.write_text(f"{page.read_text()}from trainway.runs.run import Run\n")
    checked = subprocess.run(
        [sys.executable, ROOT / "tests/import_contracts.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    missed = [one for one in pages if f"web.{one.stem} -> trainway.runs.run" not in checked.stdout]
    assert (checked.returncode, missed) == (1, [])
