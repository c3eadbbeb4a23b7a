"""Driving runs below the flow. Only this module calls stages and edits records."""

import threading
from concurrent.futures import Future

from trainway.core.files import read_json, write_json
from trainway.models.predictions import PredictOptions
from trainway.models.registry import Registry
from trainway.pipeline import lifecycle
from trainway.pipeline.stages import (
    comparison,
    compute,
    dataset,
    environment,
    evaluation,
    output,
    registration,
    training,
)
from trainway.pipeline.start import open_run
from trainway.production import model_runs, retraining
from trainway.production.predict import local
from trainway.production.predict import stages as prediction
from trainway.production.predict.request import PredictRequest
from trainway.recipes.registry import recipe_of
from trainway.runs.tracking import Tracking
from trainway.studies import scale, sweep


def stages_of_train(run):
    """Go through the stages of `train`, yielding each one's name before it begins."""
    yield "dataset"
    data = dataset.register_dataset(run)
    yield "environment"
    built = environment.build_environment(run)
    if run.read().flow == "retrain" and not retraining.has_changed(run, data, built):
        return
    yield "compute"
    ranks = compute.provision_compute(run, data, built)
    yield "training"
    trained = training.train_model(run, ranks)
    if output.makes_dataset(run):
        yield "output"
        output.register_output(run, trained)
        return
    yield "evaluation"
    scores = evaluation.evaluate_model(run, data, trained)
    yield "registration"
    registration.register_model(run, scores)


def _retrain(run):
    if retraining.is_alone(run):
        list(stages_of_train(run))


def _sweep(run):
    best = sweep.run_trials(run, dataset.register_dataset(run), environment.build_environment(run))
    sweep.register_best(run, best, sweep.evaluate_best(run, best))


def _scale(run):
    scale.measure_sizes(run, dataset.register_dataset(run), environment.build_environment(run))


def _reproduce(run):
    next(name for name in stages_of_train(run) if name == "registration")
    comparison.compare_with_original(run, evaluation.stored_evaluation(run.read()))


def _evaluate(run):
    data = dataset.register_dataset(run)
    ranks = compute.provision_compute(run, data, environment.build_environment(run))
    evaluation.evaluate_model(run, data, ranks)


def _predict(run):
    gathered = prediction.gather_inputs(run)
    ranks = compute.provision_compute(run, None, environment.build_environment(run))
    prediction.predict(run, gathered, ranks)


_FLOWS = {
    "train": lambda run: list(stages_of_train(run)),
    "retrain": _retrain,
    "reproduce": _reproduce,
    "sweep": _sweep,
    "scale": _scale,
    "evaluate": _evaluate,
    "predict": _predict,
}


def drive(run):
    """Take a run through the stages of its flow, without Prefect, and return its record."""
    with lifecycle.drive_with_tracking(run):
        _FLOWS[run.read().flow](run)
    return run.read()


def run_stages(home, spec, overrides=(), target=None):
    """Open a training run, drive it to its end, and return the run."""
    run = open_run(home, str(spec), target, overrides)
    drive(run)
    return run


def driven_beside(run):
    """Drive a run on a thread, and return a future of its record."""
    ending = Future()

    def work():
        try:
            ending.set_result(drive(run))
        except Exception as error:  # noqa: BLE001
            ending.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return ending


def begin_tracking(run):
    """Give a run its MLflow run, and return the access to it."""
    lifecycle.begin_tracking(run)
    return Tracking(run)


def run_up_to(run, stage):
    """Do a training run's stages before `stage`, and leave it without a driver."""
    begin_tracking(run)
    next(name for name in stages_of_train(run) if name == stage)


def submit_and_leave(run, status):
    """Submit a run's training job, as a driver does that then dies. Return the job's folder and id."""
    run_up_to(run, "training")
    job = recipe_of(run.spec).training_job(run)
    entry = {"folder": job.folder, "id": run.target.scheduler.submit(job)}
    stages = stored_record(run)["stages"] | {"training": {"state": "running"}}
    edit_record(run, status=status, jobs={"train": entry}, stages=stages)
    return entry["folder"], entry["id"]


def evaluated(home, model, source, *overrides, target=None):
    """The record of an evaluation of a registered model."""
    return drive(model_runs.open_evaluation(home, model, str(source), target, overrides))


def predicted(home, model, inputs, output=None, new_tokens=None):
    """The rows of a prediction on this machine."""
    options = PredictOptions(new_tokens=new_tokens)
    request = PredictRequest(model, [*map(str, inputs)], options, output and str(output))
    with local.predict_locally(home, request) as (rows, _):
        return list(rows())


def predicted_on(target, home, model, inputs, output, *overrides, **options):
    """The record of a batch prediction."""
    request = PredictRequest(
        model, [*map(str, inputs)], PredictOptions(**options), output, overrides
    )
    return drive(model_runs.open_prediction(home, request, target))


def stored_record(run):
    """The record as JSON, whose form is released and so outlasts the code's types."""
    return read_json(run.folder / "run.json")


def edit_record(run, **fields):
    """Replace fields of the stored JSON of a run that nothing drives."""
    write_json(run.folder / "run.json", stored_record(run) | fields)


def model_files(home, reference):
    """A registered model's own files, by name."""
    registry = Registry(home)
    folder = registry.download(registry.find(reference)) / "data/model"
    return {
        path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()
    }
