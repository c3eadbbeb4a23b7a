"""The last stage of a run that makes a dataset, in place of evaluation and registration."""

import tempfile
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.core.formatting import counted
from trainway.data.store.register import register_source
from trainway.data.store.versions import Store
from trainway.pipeline.stages import stage
from trainway.recipes.registry import recipe_of
from trainway.runs.record import Record
from trainway.runs.results import OutputDataset, Training
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.spec.model import Data
from trainway.tracking.tag_names import OUTPUT_DATASET_TAG


def makes_dataset(run: Run) -> bool:
    return "output" in run.read().stages


@stage("output", stored=lambda record: record.output_dataset)
def register_output(run: Run, training: Training) -> OutputDataset:
    """Make the job's output the newest version of its dataset, unless it is that already."""
    recipe, store = recipe_of(run.spec), Store(run.home)
    name = recipe.output_dataset(run.spec)
    assert name
    earlier = {one.version for one in store.versions(name)}
    run.progress("Fetching the output")
    with tempfile.TemporaryDirectory(dir=run.folder) as scratch:
        recipe.fetch_output(run, folder := Path(scratch, "output"))
        data = Data(source=f"the run {run.id}", dask="process")
        version = register_source(
            run.home, name, data, [recipe.data_kind], run.progress, folder=folder
        )
    with run.home.lock(f"dataset-{name}"):
        version = store.make_newest(version, str(data.source))
    output = OutputDataset(name=name, version=version.version, digest=version.digest)
    for skipped in version.skipped[:10]:
        run.log.warning(f"Skipped {skipped['path']}: {skipped['reason']}.")
    Tracking(run).tags({OUTPUT_DATASET_TAG: str(output)})
    if version.version in earlier:
        run.log.info(f"The output is unchanged, and so is still {output}.")
    else:
        run.log.info(f"Registered {output}, with {counted(version.files, 'file')}.")
    return output


def is_output_outdated(run: Run, earlier: Record) -> bool:
    """Tell whether an earlier run's dataset has been deleted since, or is no longer the newest."""
    if not (output := earlier.output_dataset):
        return False
    try:
        return Store(run.home).find(output.name).digest != output.digest
    except BadInput:
        return True
