"""Job scripts and a site's commands, in a real shell."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.clusters import profile
from tests.support.paths import SUPPORT
from tests.support.targets import rendered
from trainway.targets.cluster import adhoc_jobs
from trainway.targets.cluster.batch_system import Request
from trainway.targets.remote import file_server
from trainway.targets.remote.site import Site


@pytest.mark.system
def test_scripts_pass_shellcheck(home):
    if not shutil.which("shellcheck"):
        pytest.skip("needs shellcheck")
    site = profile(kind="pbs", storage="/a b", container="apptainer", setup="/etc/site.sh")
    Path("apptainer.sh").write_text(rendered(home, site, "environment.image=/images/a.sif"))
    Path("plain.sh").write_text(adhoc_jobs.for_command("pbs", Request(), ["echo", "a b"], __file__))
    files = [*(SUPPORT / "scripts").glob("*.sh"), "apptainer.sh", "plain.sh"]
    assert subprocess.run(["shellcheck", *files]).returncode == 0
    assert "apptainer exec --no-home '--bind=/a b:/a b'" in Path("apptainer.sh").read_text()


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), max_size=3))
def test_a_submitted_commands_arguments_stay_text(words):
    script = adhoc_jobs.for_command("slurm", Request(), ["first", *words], None)
    shown = script[script.index("\nexec ") :].replace("exec ", "printf '%s\\0' ", 1)
    assert subprocess.check_output(["bash", "-c", shown]).decode().split("\0")[4:-1] == words


@pytest.mark.parametrize(("begun", "times_sent"), [(bytes(range(4)), 1), (b"torn", 2)])
def test_a_copy_that_was_cut_off_goes_on_unless_it_is_damaged(
    tmp_path, begun, times_sent, monkeypatch
):
    (tmp_path / "from/in").mkdir(parents=True)
    files = {"in/big": bytes(range(256)) * 40_000, "empty": b"", "whole": b"abc"}
    for name, content in files.items():
        (tmp_path / "from" / name).write_bytes(content)
    (tmp_path / ".to.partial/in").mkdir(parents=True)
    (tmp_path / ".to.partial/in/big").write_bytes(begun)
    write, sent = file_server.write, []
    monkeypatch.setattr(
        file_server, "write", lambda *given: sent.append(len(given[1])) or write(*given)
    )
    Site().upload(tmp_path / "from", str(tmp_path / "to"))
    Site().download(str(tmp_path / "to"), tmp_path / "back")
    assert sum(sent) == times_sent * len(files["in/big"]) - len(begun) + len(files["whole"])
    assert [name for name in files if (tmp_path / "back" / name).read_bytes() != files[name]] == []


def test_a_job_inherits_nothing_of_the_job_that_submits_it(monkeypatch):
    outer = {
        "SLURM_NTASKS": "9",
        "SLURM_CONF": "c",
        "RANK": "1",
        "SQUEUE_PARTITION": "other",
        "MLFLOW_TRACKING_URI": "sqlite:///a",
    }
    for name, value in outer.items():
        monkeypatch.setenv(name, value)
    names = Site().run(sys.executable, "-c", "import os; print(*os.environ)").out.split()
    assert set(outer) & set(names) == {"SLURM_CONF"}
