"""Stage 2: the Python environment that its jobs run in."""

from __future__ import annotations

from trainway import launcher_settings
from trainway.environments.definition import Definition, define
from trainway.home import Home
from trainway.recipes.kinds import RECIPES
from trainway.runs.driver import stage
from trainway.runs.run import Run
from trainway.spec.model import Spec


def definition_for(spec: Spec, home: Home) -> Definition:
    needs = [*RECIPES[spec.recipe].needs, *launcher_settings.packages(spec.compute)]
    return define(spec.environment, needs, home)


@stage("environment")
def build_environment(run: Run) -> None:
    built = run.target.build_environment(definition_for(run.spec, run.home), run.progress)
    (run.folder / "packages.txt").write_text("".join(f"{pin}\n" for pin in built.packages))
    run.update(environment=built.model_dump(exclude={"packages"}))
    run.say(f"Environment {built.digest[:12]} has {len(built.packages)} packages.")
