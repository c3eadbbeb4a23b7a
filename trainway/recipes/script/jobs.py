"""The jobs that run a script's commands."""

from dataclasses import replace
from pathlib import Path

from trainway.core.files import digest_of, read_json_or
from trainway.core.parallel import THREAD_VARIABLES
from trainway.core.privacy import redact
from trainway.evaluation.rows import Scores
from trainway.recipes.script import command, flavours, results, settings, uses
from trainway.recipes.script.arguments import further_arguments
from trainway.recipes.script.launcher_commands import unwrap
from trainway.recipes.script.spawned_ranks import detect_spawned_ranks
from trainway.runs.jobs import new_job, one_process_per_node, submit_and_wait
from trainway.runs.run import Run
from trainway.runtime import script_checkpoints
from trainway.runtime.job import Job, JobOptions
from trainway.targets.base import Target
from trainway.tracking.mlflow_store import is_server, tracking_uri

LEFT_OUT_FILE = "left-out.json"  # in the run's folder


def training_job(run: Run) -> Job:
    """Build the job that runs `script.command`."""
    record, script = run.read(), run.spec.script
    assert script
    job = _job(run, "train", script.command, {})
    options: JobOptions = {"tf_config": script.tf_config, "capture": {"patterns": script.metrics}}
    if script.dataset:
        options["makes_dataset"] = True
    if script.checkpoints:
        values = _values(run, "train") | {"checkpoint": script_checkpoints.PLACEHOLDER}
        options["own_checkpoints"] = {
            "pattern": settings.checkpoint_pattern(script),
            "resume": command.fill_words(command.words_of(script.resume or []), values),
        }
    if script.starts_ranks:
        options["starts_ranks"] = job.topology.processes_per_node
        threads = dict.fromkeys(THREAD_VARIABLES, str(job.topology.threads))  # of each rank
        job = replace(one_process_per_node(job), env=threads | job.env)
    data = record.inputs.get("data")
    variables = _mlflow_variables(run)
    has_hooks = variables or run.protocol.captures_metrics
    variables |= {"TRAINWAY_RECORDS_SCRIPT": "1"}
    if job.options["left_out"]:
        variables |= {"TRAINWAY_GUARDS_FILES": "1"}
    if not script.evaluate:
        variables |= {"TRAINWAY_ORDERS_SAVES": "1"}
    return replace(
        job,
        data=run.target.storage.put(run.home / data) if data else None,
        options=job.options | options,
        program_env=variables,
        python_path=[f"{job.library}/{run.protocol.site}"] if has_hooks else [],
    )


def reaches(target: Target, uri: str) -> bool:
    """Tell whether a script's own MLflow calls can join the run. SQLite is not safe from another host."""
    return target.is_this_machine or (is_server(uri) and not target.overrides_mlflow)


def _mlflow_variables(run: Run) -> dict[str, str]:
    mlflow = run.read().mlflow
    if not mlflow or not reaches(run.target, mlflow.tracking_uri):
        return {}
    variables = {
        "TRAINWAY_JOINS_MLFLOW": "1",
        "MLFLOW_RUN_ID": mlflow.run_id,
        "MLFLOW_EXPERIMENT_ID": mlflow.experiment_id,
    }
    home_uri = tracking_uri(run.home)
    # The record has no password, so an address with one reaches the job by being inherited.
    is_inherited = mlflow.tracking_uri != home_uri and mlflow.tracking_uri == redact(home_uri)
    return variables if is_inherited else variables | {"MLFLOW_TRACKING_URI": mlflow.tracking_uri}


def evaluate(
    run: Run, model: Path, data: str | None, report: Path | None
) -> tuple[Scores, set[str] | None]:
    """Run the evaluation command in one process, which is what most such scripts expect.

    `data` is the folder of the home that fills its `{data}`.
    """
    assert run.spec.script and run.spec.script.evaluate
    entries = list(model.iterdir())
    path = _put_model(run, model) + (f"/{entries[0].name}" if len(entries) == 1 else "")
    values = {"model": path} | ({"data": run.target.storage.put(run.home / data)} if data else {})
    name = f"evaluate-{digest_of([values, run.spec.script.evaluate])[:8]}"
    job = _job(run, name, run.spec.script.evaluate, values)
    needs = detect_spawned_ranks(job.program, Path(run.spec.script.code)).needs_variables
    has_variables = needs or run.spec.script.rank_variables
    job = replace(job, options=job.options | {"rank_variables": has_variables})
    if job.options["left_out"] and run.protocol.captures_metrics:
        site = f"{job.library}/{run.protocol.site}"
        job = replace(job, program_env={"TRAINWAY_GUARDS_FILES": "1"}, python_path=[site])
    threads = job.topology.threads * job.topology.processes_per_node
    alone = replace(job.topology, nodes=1, processes_per_node=1, threads=threads)
    submit_and_wait(
        run,
        replace(job, launcher="none", launcher_args=[], topology=alone),
        lambda *_: run.progress("Evaluating"),
    )
    return results.read_evaluation(run, job.folder, report)


def _put_model(run: Run, model: Path) -> str:
    """Put a model on the target, with any package around it, and return its path there.

    A target that has the files alone would take the package around them to be there too.
    """
    if flavours.predictor_in(model.parents[1]) == model.parent:
        return f"{run.target.storage.put(model.parent)}/{model.name}"
    return run.target.storage.put(model)


def _values(run: Run, name: str) -> dict[str, str]:
    """Return the values of the placeholders in the job of this name."""
    assert run.spec.script
    data = run.read().inputs.get("data")
    return run.spec.script.params | {
        **uses.placeholder_values(run),
        "output": f"{run.job_folder(name)}/output",
        "data": run.target.storage.put(run.home / data) if data else "{data}",
    }


def _job(run: Run, name: str, line: command.Command, values: dict[str, str]) -> Job:
    script, target, code = run.spec.script, run.target, run.read().inputs.get("code")
    assert script
    words = unwrap(command.words_of(line), script.params, script.code).program
    program = command.fill_command(words, _values(run, name) | values, run.python)
    if name == "train":
        # The run's copy of the script counts, since the original may have changed.
        copy = script.model_copy(update={"code": str(run.home / code)}) if code else script
        places = {
            key: text
            for key, text in _values(run, name).items()
            if key not in script.params or key == "data"
        }
        program += [command.fill_known(word, places) for word in further_arguments(copy, words)]
    job = new_job(
        run,
        name,
        program,
        code=target.storage.put(run.home / code) if code else None,
        cwd=f"{run.job_folder(name)}/work",
    )
    if names := command.references_in(words, script.params.values()):
        job = replace(job, options=job.options | {"references": names})
    # A trial has its sweep's copy of the code.
    lists = (run.home / "runs" / one / LEFT_OUT_FILE for one in (run.read().parent, run.id) if one)
    options: JobOptions = {
        "left_out": [name for file in lists for name in read_json_or(file, list[str]())]
    }
    options["rank_variables"] = script.rank_variables
    job = replace(job, options=job.options | options)
    may_lack_torch = (
        run.spec.environment.is_custom or target.profile.python or not target.is_this_machine
    )
    if may_lack_torch and job.topology.ranks == 1 and job.launcher == "torchrun":
        return replace(job, launcher="none")
    return job
