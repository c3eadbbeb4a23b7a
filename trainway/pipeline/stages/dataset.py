"""Stage 1: the dataset version that the run trains on."""

import shutil
from pathlib import Path

from trainway.data.report import report_text
from trainway.data.store.versions import Store, Version
from trainway.pipeline.gate.checks import check_data
from trainway.pipeline.gate.doubts import data_doubts
from trainway.pipeline.gate.inherited import inherited_doubts
from trainway.pipeline.gate.projects import require_own_project
from trainway.pipeline.stages import stage
from trainway.pipeline.stages.environment import provide_environment
from trainway.recipes.common.data_access import register_for
from trainway.recipes.registry import recipe_of
from trainway.runs.results import Dataset
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.spec.fields import ON_TARGET

SKIPPED_SHOWN = 10


@stage("dataset", stored=lambda record: record.dataset)
def register_dataset(run: Run) -> Dataset | None:
    """Register the spec's source, unless its content is a version already. A script may have none."""
    data = run.spec.data
    if data is None:
        require_own_project(run)
        return None
    if str(data.source).startswith(ON_TARGET):  # it is read there, which takes an environment
        run.store.save(provide_environment(run))
    version = register_for(run, recipe_of(run.spec).data_kind_for(run))
    dataset = Dataset(name=version.name, version=version.version, digest=version.digest)
    run.store.save(dataset)  # so that `clean` keeps it from now on
    _publish_report(run, version)
    files = "1 file" if version.files == 1 else f"{version.files:,} files"
    run.log.info(f"Dataset {dataset} has {report_text.splits_of(version) or files}.")
    if group := version.report.get("group"):
        run.log.info(
            f"Samples that share {group} count as one group. data.group can say otherwise."
        )
    for warning in version.warnings:
        if warning not in version.report.get("doubts", []):
            run.log.warning(warning)
    if not (run.read().uses or recipe_of(run.spec).output_dataset(run.spec)):
        require_own_project(run)
        check_data(run, version)
        for doubt in (*data_doubts(run, version), *inherited_doubts(run, version)):
            run.log.doubt(doubt)
    for skipped in version.skipped[:SKIPPED_SHOWN]:
        run.log.warning(f"Skipped {skipped['path']}: {skipped['reason']}.")
    if (more := len(version.skipped) - SKIPPED_SHOWN) > 0:
        run.log.warning(f"Skipped {more:,} more; `trainway data show {version.name}` lists them.")
    return dataset


def report_of(run: Run) -> Path:
    return run.folder / "data" / "report.md"


def _publish_report(run: Run, version: Version) -> None:
    (folder := report_of(run).parent).mkdir(exist_ok=True)
    report_of(run).write_text(report_text.markdown(version), "utf-8", "backslashreplace")
    (folder / "report.json").write_text(version.model_dump_json(indent=1), "utf-8")
    if (sheet := Store(run.home).sheet(version.digest)).exists():
        shutil.copyfile(sheet, folder / "contact-sheet.jpg")
    if run.read().mlflow:
        Tracking(run).artifacts(folder, "data")
