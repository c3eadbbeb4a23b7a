"""Trainway's own programs, with a user's modules on the path."""

import subprocess
import sys

from trainway.runtime import fast_start


def test_a_users_training_module_does_not_hide_the_ranks_programs(tmp_path):
    (tmp_path / "training.py").write_text("raise SystemExit('the module of the user')")
    command = fast_start.command(sys.executable, "training.engine.packages")
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
