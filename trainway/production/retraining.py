"""What the flow `retrain` decides before it spends any compute."""

import os

from trainway.models.packages import package_in
from trainway.models.registry import Registry
from trainway.pipeline.fingerprint import changes_since
from trainway.pipeline.stages.output import is_output_outdated
from trainway.recipes.registry import recipe_of
from trainway.runs.attempts import is_going_on
from trainway.runs.record import UNFINISHED
from trainway.runs.results import Dataset, Environment
from trainway.runs.run import Run
from trainway.runs.run_index import index_entries
from trainway.runs.shared.notices import collect_notices
from trainway.runs.tracking import Tracking
from trainway.tracking.tag_names import NETWORK_TAG, RECIPE_TAG


def _skip(run: Run, reason: str) -> bool:
    run.store.skip(reason)
    run.log.info(f"Skipped: {reason}")
    return False


def is_alone(run: Run) -> bool:
    """Tell whether no earlier retraining of the run's model is unfinished, and skip the run if one is.

    Prefect keeps a schedule's runs apart, but knows nothing of the job of a flow that has died, or
    of other ways to start one.
    """
    record = run.read()
    if record.jobs or record.skipped:
        return not record.skipped
    for other in index_entries(run.home):
        is_earlier = (other["created"], other["run_id"]) < (record.created, run.id)
        got_going_first = other["run_id"] != run.id and other["dataset"]
        is_alike = (other["flow"], other["model_name"]) == ("retrain", run.spec.registered_name)
        is_in_the_way = (
            is_alike and (is_earlier or got_going_first) and other["status"] in UNFINISHED
        )
        if is_in_the_way and is_going_on(Run(run.home, other["run_id"])):
            return _skip(run, f"the run {other['run_id']} has not finished.")
    return True


def has_changed(run: Run, dataset: Dataset | None, environment: Environment) -> bool:
    """Tell whether there is a reason to train, and skip the run if there is none.

    There is one if the fingerprint differs from that of the model's last successful run, or if the
    inputs have drifted. With `retrain.from_champion`, the spec is then pointed at the champion's
    weights.
    """
    record = run.read()
    is_decided = record.jobs or record.own_model or record.stages["compute"].state != "pending"
    if record.skipped or is_decided:
        return not record.skipped
    if last := _last_successful(run):
        earlier = Run(run.home, last).read()
        changed = changes_since(earlier, run, dataset, environment)
        if is_output_outdated(run, earlier):
            changed.append("its dataset's newest version")
        same = f"data, spec, code and environment are those of the run {last}"
        if changed:
            run.log.info(f"Changed since the run {last}: {', '.join(changed)}.")
        elif not run.spec.retrain.on_drift:
            return _skip(run, f"{same}.")
        elif not _has_drifted(run, run.spec.retrain.on_drift):
            return _skip(run, f"{same}, and no drift was found.")
    if run.spec.retrain.from_champion:
        _start_from_champion(run)
    return True


def _last_successful(run: Run) -> str | None:
    """Return the id of the newest run of the same model that has succeeded, and still has its model."""
    for entry in index_entries(run.home):
        is_alike = entry["model_name"] == run.spec.registered_name
        if is_alike and entry["status"] == "succeeded" and entry["fingerprint"]:
            collect_notices(earlier := Run(run.home, entry["run_id"]))
            if earlier.read().fingerprint:
                return earlier.id
    return None


def _has_drifted(run: Run, inputs: str) -> bool:
    from trainway.production.drift import drift  # noqa: PLC0415 (start-up time)

    tracking, name = Tracking(run), run.spec.registered_name
    if not tracking.with_retries(lambda: Registry(run.home, tracking.uri).champion(name)):
        return False
    if not os.path.exists(inputs) or (os.path.isdir(inputs) and not os.listdir(inputs)):
        run.log.warning(f"There are no inputs yet at {inputs}, which is retrain.on_drift.")
        return False
    figure = run.folder / "report" / "drift.png"
    found = tracking.with_retries(
        lambda: drift(run.home, name, [inputs], figure=figure, progress=run.progress)
    )
    if moved := [f"{shift.name} by {shift.shift:.2f}" for shift in found.details if shift.drifted]:
        run.log.warning(
            f"The inputs have drifted from those of {found.model}: {', '.join(moved[:10])}. "
            "The training data has not changed, so add labelled samples of the new kind."
        )
    return found.drifted


def _start_from_champion(run: Run) -> None:
    tracking, spec = Tracking(run), run.spec
    registry, name = Registry(run.home, tracking.uri), spec.registered_name
    number = tracking.with_retries(lambda: registry.champion(name))
    if not number:
        return
    version = tracking.with_retries(lambda: registry.find(f"{name}/{number}"))
    made_with = version.tags.get(RECIPE_TAG), version.tags.get(NETWORK_TAG)
    if made_with != (spec.recipe, run.read().fingerprint["network"]):
        run.log.warning(
            f"The champion, version {number}, is another network, so its weights are not used."
        )
        return
    package = package_in(tracking.with_retries(lambda: registry.download(version)))
    run.store.warm_start(f"{name}/{number}", recipe_of(spec).warm_start(package) or {})
    run.reload_spec()
    run.log.info(f"Starting from the weights of {name}/{number}.")
