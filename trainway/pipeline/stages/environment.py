"""Stage 2: the Python environment that the run's jobs use."""

from dataclasses import replace

from trainway.environments.definition import Definition, define
from trainway.pipeline.fingerprint import fingerprint_of
from trainway.pipeline.stages import stage
from trainway.recipes.common import data_ops
from trainway.recipes.registry import recipe_of
from trainway.runs.results import Environment
from trainway.runs.run import Run
from trainway.spec.fields import ON_TARGET
from trainway.spec.model import Spec
from trainway.targets import launcher_settings
from trainway.targets.base import Target


@stage("environment", stored=lambda record: record.environment)
def build_environment(run: Run) -> Environment:
    """Have the target build the spec's environment, unless it has done so before."""
    environment = provide_environment(run)
    count = len((run.folder / "packages.txt").read_text().splitlines())
    run.log.info(f"Environment {environment.digest[:12]} has {count} packages.")
    record = run.read()
    if "training" in record.stages and not (record.own_model or record.reproduction):
        run.store.set_fingerprint(fingerprint_of(run, record.dataset, environment))
    return environment


def provide_environment(run: Run) -> Environment:
    """Build or find the run's environment, and list its packages in `packages.txt`."""
    definition = definition_for(run.spec, run.target)
    built = run.target.environments.build(definition, run.spec.compute, run.progress)
    (run.folder / "packages.txt").write_text("".join(f"{pin}\n" for pin in built.packages))
    return Environment(digest=built.digest, python=built.python, image=built.image)


def definition_for(spec: Spec, target: Target) -> Definition:
    """Define the spec's environment, with the packages that the recipe and the launcher need."""
    needs = [
        *recipe_of(spec).requirements(spec, target.home, target),
        *launcher_settings.packages(spec.compute),
    ]
    if spec.data and str(spec.data.source).startswith(ON_TARGET):
        needs += data_ops.NEEDS
    unknown = recipe_of(spec).unknown_imports(spec, target.home, target)
    return replace(define(spec.environment, needs, target.home), unknown_imports=tuple(unknown))
