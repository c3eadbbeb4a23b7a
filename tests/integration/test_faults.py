"""Real signals to the real processes of a run, below the flow."""

import os
import signal
import subprocess

import pytest

from tests.support import clusters, faults
from tests.support.faults import after_a_new_checkpoint, curve, process_of, step_saved
from tests.support.paths import ROOT
from tests.support.processes import processes_of, wait_for
from tests.support.runs import drive, driven_beside, run_stages, submit_and_leave
from tests.support.specs import project
from tests.support.training import difference, last_state
from trainway.core.errors import BadInput, TrainwayError
from trainway.models.packages import weights_sha256
from trainway.models.registry import Registry
from trainway.pipeline.resume import prepare_to_resume
from trainway.pipeline.start import open_run
from trainway.runs import driver
from trainway.runs.run import Run

NOISY = [
    "compute.processes_per_node=2",
    "model.args={dropout: 0.3, width: 8}",
    "train.augment={color: 0.2}",
    "train.early_stopping.patience=99",
    "train.checkpoint_steps=7",
]


@pytest.mark.parametrize(
    ("ranks", "blows"),
    [
        (2, [("rank 1", signal.SIGKILL), ("rank 0", signal.SIGTERM)]),
        pytest.param(
            3,
            [
                ("wrapper 2", signal.SIGKILL),
                ("launcher", signal.SIGKILL),
                ("runner", signal.SIGKILL),
            ],
            marks=pytest.mark.release,
        ),
    ],
)
def test_a_run_that_is_struck_again_and_again_ends_as_an_undisturbed_one(home, ranks, blows):
    settings = [*NOISY, "train.epochs=6", f"compute.processes_per_node={ranks}"]
    calm = run_stages(home, "digits", settings)
    run = open_run(home, "digits", None, [*settings, "compute.max_restarts=1"])
    ending, saved_before = driven_beside(run), []
    for attempt, (role, number) in enumerate(blows, 1):
        saved_before.append(after_a_new_checkpoint(run, attempt))
        process_of(run, role).send_signal(number)
    record = ending.result(400)
    assert record.model.weights_sha256 == calm.read().model.weights_sha256
    assert difference(last_state(run), last_state(calm)) == 0
    for name in ("train/loss", "tune/accuracy"):
        assert curve(run, name) == curve(calm, name)
    assert len(record.attempts) == len(blows) + 1
    for attempt, step in zip(record.attempts[1:], saved_before, strict=True):
        assert attempt.resumed_from_step >= step
    assert record.attempts[0].cause.startswith(f"Rank {ranks - 1} on ")
    assert record.attempts[1].state == ("preempted" if ranks == 2 else "failed")
    faults.assert_one_of_each(run)


@pytest.fixture(scope="module")
def finished(new_home, colours):
    settings = "train.batch_size_per_process=6", "train.epochs=2", "gate.min=null"
    return run_stages(new_home(), "digits", [f"data.source={colours}", "name=colours", *settings])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ([], "has finished. To extend it"),
        (["train.lr=0.1"], "has finished"),
        (["train.epochs=1"], "train.epochs.*can only get longer"),
        (["train.epochs=9", "train.seed=1"], "train.seed.*cannot change from 0"),
        (["train.epochs=9", "model.args.width=3"], "model.args.width.*another model"),
        (["train.epochs=9", "train.early_stopping=true"], "train.early_stopping.metric"),
        (["train.epoch=9"], "Did you mean .*epochs"),
    ],
)
def test_a_change_that_would_spoil_the_checkpoint_is_refused_by_name(finished, change, words):
    before = finished.read()
    with pytest.raises(BadInput, match=words):
        prepare_to_resume(finished, change)
    assert finished.read() == before


def test_a_finished_run_is_extended_on_another_number_of_ranks(finished):
    first = finished.read()
    prepare_to_resume(finished, ["train.epochs=4", "compute.processes_per_node=1"])
    record = drive(finished)
    assert [attempt.resumed_from_step for attempt in record.attempts] == [0, 6]
    assert (record.batch, record.compute.processes_per_node) == (first.batch, 1)
    assert [step for step, _ in curve(finished)] == list(range(1, 13))
    registry = Registry(finished.home)
    files = [
        next(registry.download(v).rglob("*.safetensors")) for v in registry.versions("colours")
    ]
    assert [weights_sha256(file) for file in files] == [
        first.model.weights_sha256,
        record.model.weights_sha256,
    ]


@pytest.mark.parametrize("status", ["pending", "failed"])
def test_cancelling_a_run_without_a_flow_stops_its_job(home, tmp_path, status):
    (tmp_path / "count.py").write_text(
        "import os, time\nfrom trainway.runtime.events import EventLog\n"
        "for step in (1, 2, 3): EventLog.of_this_job().write('metrics', step=step, values={'n': step})\n"
        "open('../counted', 'w'); time.sleep(600)"
    )
    (tmp_path / "s.yaml").write_text(
        "recipe: script\nscript: {command: count.py}\ncompute: {launcher: mpiexec}"
    )
    run = open_run(home, "s.yaml")
    folder, job_id = submit_and_leave(run, status)
    wait_for((run.folder / "train/counted").exists)
    driver.cancel(run)
    assert run.target.scheduler.status(folder, job_id).state == "cancelled"
    if status == "pending":
        assert (run.read().step, curve(run, "n")) == (3, [(1, 1), (2, 2), (3, 3)])


@pytest.mark.release
def test_a_script_with_the_helper_survives_a_kill_and_a_warning(home, tmp_path):
    command = "python resumable.py --out {output} --epochs 10 --workers 1"
    (tmp_path / "rings.yaml").write_text(
        f"recipe: script\nscript: {{code: {ROOT / 'examples'}, command: '{command}'}}\n"
        "compute: {processes_per_node: 2}"
    )
    calm, run = run_stages(home, "rings.yaml"), open_run(home, "rings.yaml")
    ending = driven_beside(run)
    for attempt, (role, number) in enumerate([("rank 0", 9), ("runner", signal.SIGUSR1)], 1):
        after_a_new_checkpoint(run, attempt)
        process_of(run, role).send_signal(number)
    record = ending.result(400)
    assert [attempt.state for attempt in record.attempts] == ["failed", "preempted", "succeeded"]
    assert 0 < record.attempts[1].resumed_from_step < record.attempts[2].resumed_from_step
    assert record.model.weights_sha256 == calm.read().model.weights_sha256
    assert curve(run, "loss") == curve(calm, "loss")


@pytest.mark.release
def test_a_full_disk_fails_clearly_and_keeps_the_last_checkpoint(home):
    if os.geteuid():
        pytest.skip("needs root, to mount a small disk")
    (disk := home / "runs").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "small", disk], check=True)
    try:
        run = open_run(
            home, "digits", None, [*NOISY, "train.epochs=6", "compute.processes_per_node=1"]
        )
        ending = driven_beside(run)
        step = after_a_new_checkpoint(run, 1)
        with pytest.raises(OSError, match="No space"):
            (disk / "filler").write_bytes(bytes(50 * 2**20))
        with pytest.raises((TrainwayError, OSError)):
            ending.result(200)
        assert run.read().status == "failed"
        assert "disk" in run.read().error.cause and "full" in run.read().error.cause
        wait_for(lambda: run.target.scheduler.status(str(run.folder / "train"), "").state.is_final)
        assert step_saved(run) >= step
        (disk / "filler").unlink()
        prepare_to_resume(run, [])
        record = drive(Run(home, run.id))
        assert (record.status, record.attempts[-1].resumed_from_step >= step) == ("succeeded", True)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_frozen_runner_is_ended_and_its_job_submitted_again(home, tmp_path):
    source = "import os, time\n"
    source += "if os.environ['TRAINWAY_ATTEMPT_DIR'].endswith('1'):\n    time.sleep(600)\n"
    site = clusters.profile(kind="local", heartbeat_timeout="10s")
    run = open_run(
        home, str(project(tmp_path / "code", source)), site, ["compute.processes_per_node=1"]
    )
    ending = driven_beside(run)
    wait_for((run.folder / "train/attempts/0001/rank-0.log").exists)
    faults.process_of(run, "runner").suspend()
    assert [attempt.state for attempt in ending.result(120).attempts] == ["lost", "succeeded"]
    assert processes_of(run.folder) == []
