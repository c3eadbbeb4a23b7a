"""What is particular to PBS, on its stand-in."""

import os
import signal
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import clusters
from tests.support.data import orders
from tests.support.processes import cli, wait_for
from tests.support.runs import driven_beside, run_stages
from tests.support.specs import GATED, project, table_spec
from tests.support.targets import ended, job_on, target_from
from trainway.core.errors import BadInput
from trainway.pipeline.start import open_run
from trainway.runs.job_files import JobFiles
from trainway.runtime.job import Topology
from trainway.runtime.rank_files import by_rank
from trainway.spec.model import Compute


def test_on_pbs_a_job_that_runs_out_of_time_queues_its_successor(home, pbs, tmp_path):
    (tmp_path / "slow.py").write_text(
        "import os, pathlib, time\n"
        "if not os.path.exists('../checkpoints'):\n"
        "    os.makedirs('../checkpoints/1-step-1')\n"
        "    pathlib.Path('../checkpoints/1-step-1/complete.json').touch()\n"
        "    time.sleep(100)\n"
    )
    site = target_from(home, clusters.profile(kind="pbs", storage=tmp_path / "s"))
    job = job_on(site, home, (tmp_path / "slow.py").read_text().replace("../", ""))
    job = replace(job, seconds=12, max_restarts=1)
    ended(site, job, site.scheduler.submit(job))
    (files := JobFiles(site.storage, job.folder)).poll()
    first, second = (start["job_id"] for start in files.starts.values())
    assert first != second
    assert files.outcome(1)["state"] == "succeeded"


def test_where_a_user_may_have_one_job_the_flow_submits_the_successor(home, pbs, tmp_path):
    (pbs / "one job").touch()
    script = {"command": "python train.py {output}", "checkpoints": "last.pt", "resume": "again"}
    source = (
        "import pathlib, sys, time\n"
        "if 'again' not in sys.argv:\n"
        "    pathlib.Path('last.pt').write_text('saved')\n"
        "    time.sleep(100)\n"
    )
    profile = clusters.profile(kind="pbs", storage=tmp_path / "s")
    compute = {"target": profile, "time_limit": "15s", "launcher": "none", "processes_per_node": 1}
    record = run_stages(
        home, project(tmp_path / "code", source, script=script, compute=compute)
    ).read()
    assert [attempt.state for attempt in record.attempts] == ["timeout", "succeeded"]
    assert "could not queue its successor: qsub: would exceed" in " ".join(record.warnings)


def test_a_job_waits_for_room_in_the_queue(home, pbs, tmp_path):
    (pbs / "one job").touch()
    site, labels = target_from(home, clusters.profile(kind="pbs", storage=tmp_path / "s")), []
    first = job_on(site, home, "import os, time\nwhile not os.path.exists('go'): time.sleep(0.1)")
    site.scheduler.submit(first)

    def progress(label, *_):
        labels.append(label)
        Path(first.folder, "go").touch()

    second = replace(job_on(site, home, ""), folder=f"{first.folder}-2")
    assert (
        ended(site, second, site.scheduler.submit_when_there_is_room(second, progress))
        == "succeeded"
    )
    assert "Waiting for room in the queue: qsub: would exceed" in labels[0]


@pytest.mark.parametrize(
    ("small", "expected"),
    [
        (None, ["-q prod", "select=2:", "walltime=00:15:00"]),
        ("debug", ["-q debug", "select=1:", "walltime=00:05:00"]),
    ],
)
def test_a_job_below_its_queues_minimum_is_fitted_to_it(home, pbs, tmp_path, small, expected):
    profile = clusters.profile(kind="pbs", storage=tmp_path / "s", queue="prod", small_queue=small)
    site = target_from(home, profile)
    job = replace(job_on(site, home, "print('once')"), seconds=600)
    assert ended(site, job, site.scheduler.submit(job)) == "succeeded"
    assert [text for text in expected if text not in Path(job.folder, "job.sh").read_text()] == []
    assert [log.read_text() for log in Path(job.folder).rglob("rank-*.log")] == ["once\n"]
    if small:
        site.provision(Compute(), Topology())
    else:
        with pytest.raises(BadInput, match=r"prod takes jobs of 2 nodes or more.*small_queue"):
            site.provision(Compute(), Topology())


def test_each_node_has_its_own_gpus_and_too_few_cores_draw_a_warning(home, pbs, tmp_path):
    (pbs / "gpus").touch()
    site = target_from(home, clusters.profile(kind="pbs", storage=tmp_path / "s"))
    shown = "import os; print(os.environ.get('CUDA_VISIBLE_DEVICES'), os.environ['PALS_CPU_BIND'])"
    job = replace(job_on(site, home, shown), topology=Topology(2, 1, 4096), launcher="mpiexec")
    assert ended(site, job, site.scheduler.submit(job)) == "succeeded"
    logs = by_rank(Path(job.folder, "attempts/0001"), "log").values()
    assert [log.read_text() for log in logs] == ["GPU-first none\n", "None none\n"]
    warnings = [
        e["text"] for e in JobFiles(site.storage, job.folder).events() if e["kind"] == "warning"
    ]
    assert len(warnings) == 1 and "4096 threads, but may use only" in warnings[0]


@pytest.mark.release
def test_doctor_fits_its_queue_and_writes_a_report_without_private_names(home, pbs, tmp_path):
    site = {"queue": "prod", "account": "secret-lab", "setup": "export MY_TOKEN=abc123xyz"}
    profile = clusters.profile(kind="pbs", storage=tmp_path / "s", **site)
    assert cli("doctor", "--target", profile, "--report")["ok"]
    text = Path("trainway-report.md").read_text()
    assert "#PBS -A <account>" in text and "pbs_version" in text and "2 ranks on cpu" in text
    assert [word for word in ("secret-lab", "abc123xyz", str(tmp_path)) if word in text] == []


@pytest.mark.release
def test_on_pbs_dask_reads_a_table_and_a_killed_fit_keeps_its_folds(home, pbs, tmp_path):
    orders().to_csv("t.csv", index=False)
    (tmp_path / "gated.py").write_text(GATED)
    (fits := tmp_path / "fits").touch()
    site = clusters.profile(kind="pbs", storage=tmp_path / "storage", interface="lo")
    spec = table_spec("t.csv", "late", model={"name": "gated:Gated"}, train={"folds": 2})
    run = open_run(home, spec, site, [f"data.dask={site}", "data.workers=1", f"env.FITS={fits}"])
    ending = driven_beside(run)
    wait_for(lambda: ending.done() or len(fits.read_text().split()) == 2, 400)
    assert not ending.done(), ending.result()
    os.kill(int(fits.read_text().split()[1]), signal.SIGKILL)
    record = ending.result(600)
    assert [attempt.resumed_from_step for attempt in record.attempts] == [0, 1]
    assert (len(fits.read_text().split()), record.metrics["cv_accuracy"] > 0.9) == (4, True)
