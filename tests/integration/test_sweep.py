import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path

import pytest

from tests.support.paths import BIN
from tests.support.processes import cli, command, processes_of, start_cli, wait_for
from tests.support.runs import drive, run_stages
from tests.support.specs import small
from tests.support.sweeps import toy
from tests.support.targets import profile_for
from trainway.core.errors import BadInput, RunCancelled, TrainwayError
from trainway.models.registry import Registry
from trainway.pipeline.resume import prepare_to_resume
from trainway.pipeline.start import open_run
from trainway.pipeline.validation import load_spec
from trainway.runs import driver
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking


def notes(kind=None):
    lines = Path("notes").read_text().splitlines() if Path("notes").exists() else []
    return [line.split()[-1] if kind else line for line in lines if line.startswith(kind or "")]


def most_at_once():
    return max(accumulate(1 if line.startswith("start") else -1 for line in notes()))


def hold(*qualities, on=True):
    for quality in qualities:
        Path(f"hold-{quality}").touch() if on else Path(f"hold-{quality}").unlink()


def states(run):
    return {one.params["script.params.quality"]: one.state for one in run.read().trials}


def test_a_sweep_prunes_outlives_a_failure_and_registers_only_its_best(home, capsys):
    order = [*map(int, toy(*range(6))[1])]
    qualities = dict(zip(order, (0.5, -1, 0.9, 0.7, 0.1, 0.8), strict=True))
    spec, _ = toy(*(qualities[n] for n in range(6)), prune="median", parallel=1)
    hold(0.1)  # so that only pruning can end it
    record = drive(run := open_run(home, spec, flow="sweep"))
    assert states(run) == dict.fromkeys(("0.5", "0.9", "0.7", "0.8"), "succeeded") | {
        "-1": "failed",
        "0.1": "pruned",
    }
    assert "a bad value" in record.trials[1].cause and record.trials[4].steps == 1
    # By the reported accuracy, 0.5 would have won.
    assert record.sweep.best.score == 0.9
    assert record.metrics["accuracy"] == pytest.approx(0.1)
    assert [one.id for one in run.trial_runs() if one.read().metrics] == [f"{run.id}-t3"]
    (version,) = Registry(home).versions("toy")
    assert version.run_id == Tracking(run.trial_runs()[2]).run_id and record.model.promoted
    family = f"tags.mlflow.parentRunId = '{record.mlflow.run_id}'"
    found = Tracking(run).client.search_runs([record.mlflow.experiment_id], family)
    assert sorted(one.info.status for one in found) == ["FAILED", *["FINISHED"] * 4, "KILLED"]
    best = load_spec(record.sweep.spec)
    assert (best.script.params, best.sweep) == ({"quality": "0.9"}, None)
    assert [one["run_id"] for one in command(capsys, "runs")] == [run.id]
    shown = command(capsys, "status", "latest", as_json=False)
    assert "1 of 6 trials, which saved 9 of 50 steps" in shown and "best" in shown
    with pytest.raises(BadInput, match="is a trial"):
        prepare_to_resume(run.trial_runs()[0], [])


def test_budgets_end_a_sweep_and_raising_them_takes_it_further(home):
    spec, order = toy(0.1, 0.2, 0.3, trials=2, time_limit="2s")
    hold(*order)
    with pytest.raises(TrainwayError, match="No trial finished within the budget"):
        drive(run := open_run(home, spec, flow="sweep"))
    assert set(states(run).values()) == {"stopped"} and not processes_of(home.root / "runs")
    hold(*order, on=False)
    with pytest.raises(BadInput, match="would not compare"):
        prepare_to_resume(run, ["sweep.search=random"])
    prepare_to_resume(run, ["sweep.time_limit=1h"])
    assert drive(run).sweep.best.score == max(map(float, order[:2]))
    prepare_to_resume(run, ["sweep.trials=3"])
    assert drive(run).sweep.best.score == pytest.approx(0.3)
    assert sorted(notes("end")) == ["0.1", "0.2", "0.3"]


def test_a_mistyped_metric_costs_one_trial_and_can_be_mended(home):
    spec, order = toy(0.1, 0.2, metric="scor", better="higher", parallel=1)
    with pytest.raises(BadInput, match=r"no \{qualty\}"):
        open_run(home, spec, None, ["sweep.space.script.params.qualty=[1]"], flow="sweep")
    with pytest.raises(BadInput, match="Did you mean score"):
        drive(run := open_run(home, spec, flow="sweep"))
    assert notes("start") == order[:1]
    prepare_to_resume(run, ["sweep.metric=accuracy"])
    record = drive(run)
    assert notes("start") == order and record.sweep.best.score == 0.9
    assert record.doubts == []


def test_a_script_that_ranks_its_trials_by_its_reported_score_is_doubted(home):
    spec, _ = toy(0.1, 0.2, metric=None, parallel=1)
    record = drive(open_run(home, spec, flow="sweep"))
    assert (record.sweep.metric, record.sweep.best.score) == ("accuracy", 0.9)
    assert "both ranks the trials and is reported" in record.doubts[0]


@pytest.fixture(
    params=["local", *(pytest.param(kind, marks=pytest.mark.release) for kind in ("pbs", "slurm"))]
)
def target(request, tmp_path):
    if request.param == "local":
        return None
    return profile_for(request.param, request, tmp_path / "my storage", python=BIN / "python")


def test_cancelling_stops_all_trials_and_resuming_finishes_them(home, target):
    spec, order = toy(0.1, 0.2, 0.3, 0.4, 0.5, search="random" if target else "grid")
    hold(*order[1:])
    run = open_run(home, spec, target, flow="sweep")
    with ThreadPoolExecutor() as threads:
        driven = threads.submit(drive, run)
        wait_for(
            lambda: (
                driven.done() or (len(notes("start")) == 3 and "succeeded" in states(run).values())
            )
        )
        driver.cancel(Run(home, run.id))
        with pytest.raises(RunCancelled):
            driven.result()
    assert most_at_once() == 2 and len(notes("start")) == 3
    assert {one.read().status for one in run.trial_runs()} == {"succeeded", "cancelled"}
    assert not processes_of(run.target.storage.path("runs"))
    hold(*order[1:], on=False)
    prepare_to_resume(run, [])
    record = drive(run)
    assert sorted(notes("end")) == sorted(order) and record.sweep.best.score == 0.5
    if target:
        assert [len(entry.members) for entry in record.jobs.values()] == [5, 4]
        assert all(set("_[") & set(one.read().attempts[-1].job_id) for one in run.trial_runs())


@pytest.mark.release
@pytest.mark.parametrize("target", ["pbs"], indirect=True)
def test_where_arrays_are_refused_the_trials_are_a_job_each(home, target, pbs):
    (pbs / "no arrays").touch()
    record = drive(open_run(home, toy(0.1, 0.2)[0], target, flow="sweep"))
    assert [trial.state for trial in record.trials] == ["succeeded"] * 2
    assert any("illegal -J value" in warning for warning in record.warnings)


@pytest.mark.release
@pytest.mark.parametrize("target", ["local", "slurm"], indirect=True)
def test_a_killed_sweep_repeats_no_trial(home, target):
    spec, order = toy(0.1, 0.2, 0.3, 0.4, 0.5)
    hold(*order[1:3])
    flow = start_cli("sweep", spec, *["--target", target] * bool(target), "--json")
    wait_for(lambda: len(notes("start")) == 3 or flow.poll() is not None)
    flow.kill()
    flow.communicate()
    hold(*order[1:3], on=False)
    wait_for(lambda: len(notes("end")) == (5 if target else 3))  # an array needs no flow
    done = cli("resume", "latest")
    assert sorted(notes("start")) == sorted(order) and most_at_once() == 2
    assert [one["state"] for one in done["trials"]] == ["succeeded"] * 5 and done["model"][
        "version"
    ] == 1


@pytest.mark.release
@pytest.mark.parametrize("target", ["slurm"], indirect=True)
def test_an_element_that_is_cancelled_leaves_the_others_alone(home, target):
    spec, order = toy(0.1, 0.2, 0.3, 0.4)
    hold(*order[:2])
    run = open_run(home, spec, target, flow="sweep")
    with ThreadPoolExecutor() as threads:
        driven = threads.submit(drive, run)
        wait_for(lambda: driven.done() or len(notes("start")) == 2)
        array = run.read().jobs["array-1"].id
        driver.cancel(run.trial_runs()[3])  # which is still queued
        subprocess.run(["scancel", f"{array}_0"], check=True)
        wait_for(lambda: order[2] in notes("end"))
        hold(*order[:2], on=False)
        assert [one.state for one in driven.result().trials] == [
            "cancelled",
            "succeeded",
            "succeeded",
            "cancelled",
        ]


def test_tabular_trials_run_on_dask_and_are_ranked_by_folds_of_train(home):
    rows = "".join(f"{n},{n % 7},{'high' if n > 99 else 'low'}\n" for n in range(200))
    Path("rows.csv").write_text(f"x,noise,level\n{rows}")
    Path("rows.yaml").write_text(
        "recipe: tabular\ndata: {source: rows.csv, label: level}\n"
        "model: {name: 'sklearn.tree:DecisionTreeClassifier'}\n"
        "sweep: {search: tpe, space: {model.args.min_samples_leaf: [1, 150, -1]}}"
    )
    record = drive(run := open_run(home, "rows.yaml", flow="sweep"))
    found = {one.params["model.args.min_samples_leaf"]: one for one in record.trials}
    assert found[1].score > 0.95 > 0.6 > found[150].score and "min_samples_leaf" in found[-1].cause
    assert found[1].score == pytest.approx(record.metrics["cv_accuracy"])
    assert all(one.read().attempts[0].job_id.startswith("dask-") for one in run.trial_runs())
    assert load_spec(record.sweep.spec).model.args == {"min_samples_leaf": 1}


@pytest.mark.release
def test_image_trials_never_see_the_reported_split_and_the_best_spec_gives_the_same_model(
    home, colours
):
    own = (
        "sweep.space.train.lr=[1e-6, 1e-2]",
        "compute.processes_per_node=auto",
        "compute.threads=1",
    )
    record = drive(run := open_run(home, "digits", None, small(colours, *own), flow="sweep"))
    assert record.sweep.best.params == {"train.lr": 0.01} and record.metrics["split"] == "val"
    for one in run.trial_runs():
        logged = Tracking(one).client.get_run(Tracking(one).run_id).data.metrics
        assert "tune/accuracy" in logged and "val/accuracy" not in logged
    again = run_stages(home, record.sweep.spec).read()
    assert again.model.weights_sha256 == record.model.weights_sha256


@pytest.mark.release
def test_a_scaling_study_measures_each_size(home, capsys):
    own = "scale.ranks=1,2", "scale.steps=40", "train.batch_size=24"
    run = open_run(home, "digits", None, own, flow="scale")
    record = drive(run)
    one, two = record.scale.sizes
    assert (one.ranks, two.ranks, one.threads) == (1, 2, two.threads)
    assert one.communication == 0 < two.communication < 1 and one.efficiency == 1
    assert two.efficiency == pytest.approx(two.samples_per_second / one.samples_per_second / 2)
    assert all(0 < row.data < 1 and row.seconds_to_goal > 0 for row in (one, two))
    assert [trial.steps for trial in record.trials] == [40, 40] and not Registry(home).names()
    assert record.scale.check.fitted_to == [1] and Path(record.scale.plot).exists()
    assert any("From 2 ranks on" in warning for warning in record.warnings)
    assert "4 (projected)" in command(capsys, "status", run.id, as_json=False)
