"""The stages of the flow `predict` that `train` does not have."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

from trainway.core.files import build_folder
from trainway.core.formatting import counted
from trainway.models.config import read_config
from trainway.models.predictions import PredictOptions
from trainway.pipeline.stages import stage
from trainway.production.predict import outputs, parts, unknown
from trainway.recipes.common.job_settings import PredictionSettings
from trainway.recipes.common.output_formats import Predicted
from trainway.runs.jobs import new_job, one_process_per_node, submit_and_wait
from trainway.runs.results import Compute, Predictions
from trainway.runs.run import Run


def results_of(run: Run) -> Path:
    return run.folder / "results"


@stage("inputs", stored=lambda record: record.predictions)
def gather_inputs(run: Run) -> Predictions:
    """Read the inputs into numbered parts, which a job can be given."""
    record, folder = run.read(), run.home / "cache" / f"inputs-{run.id}"
    assert run.spec.data and record.uses
    config = read_config(run.home / record.inputs["model"])
    shutil.rmtree(folder, ignore_errors=True)
    with build_folder(folder) as made, tempfile.TemporaryDirectory(dir=run.folder) as scratch:
        # An archive's images must last until a job on this machine has read them.
        unpacked = (
            folder.with_name(f"{folder.name}-files")
            if run.target.is_this_machine
            else Path(scratch)
        )
        shutil.rmtree(unpacked, ignore_errors=True)
        unpacked.mkdir()
        base = Path(record.uses.base)
        reader = parts.reader_for(config)(
            run.home, config, run.spec.data, base, unpacked, run.progress, run.target
        )
        count = parts.write(reader, record.request["inputs"], made)
        outputs.require_suitable_inputs(made, record.request.get("output_format"), config)
    run.store.add_inputs({"parts": str(folder.relative_to(run.home.root))})
    run.log.info(f"There are {count:,} inputs.")
    return Predictions(rows=count)


@stage("prediction", stored=lambda record: record.predictions)
def predict(run: Run, gathered: Predictions, compute: Compute) -> Predictions:
    """Run the model on the parts, and write its rows to the output in the inputs' order."""
    request, storage, count = run.read().request, run.target.storage, gathered.rows
    package = run.home / compute.inputs["model"]
    config = read_config(package)
    options = PredictOptions.from_json(request)
    settings: PredictionSettings = {
        "package": storage.put(package),
        "inputs": storage.put(run.home / compute.inputs["parts"]),
        "options": parts.stored_options(config, options),
    }
    program = run.protocol.command(run.python, "training.programs.predict")
    job = one_process_per_node(new_job(run, "predict", program, settings=settings))

    def show_progress(*_: object) -> None:
        done = len(storage.sizes(f"{job.folder}/output", r"\d\.jsonl$"))
        run.progress(
            "Predicting", min(count, done * parts.reader_for(config).items_per_part), count
        )

    submit_and_wait(run, job, show_progress)
    storage.fetch(f"{job.folder}/output", results_of(run))
    unknown.settle_parts(results_of(run), config)
    items = partial(parts.items_in, run.home / compute.inputs["parts"])
    rows = partial(parts.rows_in, results_of(run))
    predicted = Predicted(config, request["inputs"], items, rows, run.target)
    written = outputs.deliver(
        predicted, count, Path(request["output"]), request.get("output_format")
    )
    for warning in outputs.warnings_of(written):
        run.log.warning(warning)
    run.log.info(f"Wrote {counted(count, 'prediction')} to {written.output}.")
    return written
