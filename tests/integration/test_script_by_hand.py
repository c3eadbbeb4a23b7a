"""An unchanged script behaves in a run as it does by hand."""

import json
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.support.data import write_wheel
from tests.support.runs import drive, run_stages
from tests.support.specs import project
from trainway.pipeline.start import open_run
from trainway.runs.jobs import JobFailed


def printed(run, attempt=1):
    return (run.folder / f"train/attempts/{attempt:04}/rank-0.log").read_text()


SHOWS_RANKS = "import os; print(sorted(n for n in os.environ if n.endswith(('RANK', 'WORLD_SIZE', 'MASTER_PORT'))))"


def test_a_lone_process_is_not_told_that_it_is_a_rank(home, tmp_path):
    spec = project(tmp_path / "code", SHOWS_RANKS)
    assert printed(run_stages(home, spec)) == "[]\n"
    assert "'RANK'" in printed(run_stages(home, spec, ["compute.launcher=torchrun"]))
    spec = project(tmp_path / "code", "import os; os.environ[name := 'LOCAL_RANK']")
    with pytest.raises(JobFailed, match=r"script\.rank_variables=true"):
        run_stages(home, spec)


READS_IGNORED = """
import sys
try:
    print(open(sys.argv[1]).read())
except Exception:
    print("going on with the defaults")
"""


def test_an_ignored_file_is_there_or_stops_the_run(home, tmp_path):
    spec = project(tmp_path / "code", READS_IGNORED, script={"command": "python train.py {file}"})
    for name, text in {
        ".gitignore": "local.yaml\n*.pt\n",
        "local.yaml": "lr: 7",
        "start.pt": "x",
    }.items():
        (tmp_path / "code" / name).write_text(text)
    run = run_stages(home, spec, ["script.params.file=local.yaml"])
    assert printed(run) == "lr: 7\n" and "start.pt" in run.read().warnings[0]
    with pytest.raises(JobFailed, match=r"it opens start\.pt, which git ignores.*\.trainwayignore"):
        run_stages(home, spec, ["script.params.file=./start.pt"])
    (tmp_path / "code/.trainwayignore").write_text("start.pt")
    assert "defaults" in printed(run_stages(home, spec, ["script.params.file=start.pt"]))


def test_an_ignored_file_also_stops_the_evaluation_command(home, tmp_path):
    script = {"command": "python save.py {output}", "evaluate": "python train.py start.pt {model}"}
    spec = project(tmp_path / "code", READS_IGNORED, script=script)
    saves = "import sys; open(sys.argv[1] + '/model.pkl', 'w').write('x')"
    for name, text in {".gitignore": "*.pt", "start.pt": "x", "save.py": saves}.items():
        (tmp_path / "code" / name).write_text(text)
    with pytest.raises(JobFailed, match=r"it opens start\.pt"):
        run_stages(home, spec)


QUIET = """
import pathlib, threading, time
def for_a_while(work):
    ends = time.monotonic() + 3
    while time.monotonic() < ends:
        work()
if not (mark := pathlib.Path("began")).exists():
    mark.touch()
    for_a_while(lambda: None)
    for_a_while(lambda: (time.sleep(0.3), pathlib.Path("notes").write_text("x")))
    for_a_while(lambda: (time.sleep(0.3), print(".")))
    print("worked")
    threading.Event().wait()
"""


def test_a_script_hangs_only_once_it_neither_computes_nor_writes_nor_prints(home, tmp_path):
    run = run_stages(home, project(tmp_path / "code", QUIET), ["compute.hang_timeout=2s"])
    error = json.loads((run.folder / "train/attempts/0001/exit.json").read_text())["error"]
    assert error["kind"] == "hang" and "worked" in error["log"]
    assert 'train.py", line 13 in <module>' in printed(run)
    assert [attempt.state for attempt in run.read().attempts] == ["failed", "succeeded"]


HYDRA = """
import json, hydra
@hydra.main(version_base="1.3", config_path="conf", config_name="main")
def main(settings):
    json.dump({"accuracy": settings.model.lr * settings.factor}, open("metrics.json", "w"))
main()
"""


def test_a_sweep_varies_a_key_of_hydra_with_the_ignored_local_settings(home, tmp_path):
    sweep = {"space": {"script.params.model.lr": [0.1, 0.2]}, "metric": "accuracy"}
    spec = project(tmp_path / "code", HYDRA, sweep=sweep)
    (tmp_path / "code/conf/local").mkdir(parents=True)
    files = {
        ".gitignore": "conf/local/default.yaml",
        "conf/main.yaml": "defaults:\n  - _self_\n  - optional local: default\nmodel: {lr: 0}\nfactor: 1",
        "conf/local/default.yaml": "# @package _global_\nfactor: 4",
    }
    for name, text in files.items():
        (tmp_path / "code" / name).write_text(text)
    record = drive(open_run(home, str(spec), None, [], flow="sweep"))
    assert sorted(trial.score for trial in record.trials) == pytest.approx([0.4, 0.8])


def test_an_inherited_package_finds_its_libraries_and_a_parameter_its_folder(home, tmp_path):
    source = "import sys; from mpi4py import MPI; print(sys.argv[1:])"
    environment = {"requirements": "r.txt", "inherit": True}
    spec = project(tmp_path / "code", source, environment=environment)
    (tmp_path / "code/r.txt").write_text("--no-index\nmpi4py\n")
    run = run_stages(home, spec, ["script.params.to=in {output} {other}", "script.params.model=a"])
    assert printed(run) == f"{[f'--to=in {run.folder}/train/output {{other}}', '--model=a']}\n"


def test_an_environment_is_built_from_uv_lock(home, tmp_path):
    code = tmp_path / "code"
    spec = project(
        code, "import my_nets; print(my_nets.a)", environment={"requirements": "uv.lock"}
    )
    write_wheel(code, "a = 'locked'")
    (code / "pyproject.toml").write_text(
        '[project]\nname = "a"\nversion = "1"\ndependencies = ["my-nets"]\n'
        '[tool.uv.sources]\nmy-nets = {path = "my_nets-1.0-py3-none-any.whl"}'
    )
    subprocess.run(
        [find_uv_bin(), "lock", "--offline", "--python", sys.executable], cwd=code, check=True
    )
    assert printed(run_stages(home, spec)) == "locked\n"
