"""The flows' stages. Each takes the run and earlier stages' results, and returns its own.

They need no Prefect; `tasks/` adds retries, artifacts and events.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from trainway.runs.record import Record
from trainway.runs.results import Result
from trainway.runs.run import Run

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned", bound=Result | None)
StageFunction = Callable[Concatenate[Run, Arguments], Returned]

TITLES = {
    "dataset": "Registering the dataset",
    "inputs": "Gathering the inputs",
    "environment": "Building the environment",
    "compute": "Provisioning compute",
    "training": "Training",
    "trials": "Running the trials",
    "evaluation": "Evaluating",
    "prediction": "Predicting",
    "registration": "Registering the model",
    "output": "Registering the output",
    "comparison": "Comparing with the original",
}


def stage(
    name: str, stored: Callable[[Record], Any]
) -> Callable[[StageFunction[Arguments, Returned]], StageFunction[Arguments, Returned]]:
    """Record a stage's state, time and result. Once it has succeeded, it returns what is `stored`."""

    def decorate(
        function: StageFunction[Arguments, Returned],
    ) -> StageFunction[Arguments, Returned]:
        @wraps(function)
        def recorded(run: Run, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
            record = run.read()
            if record.stages[name].state == "succeeded":
                return stored(record)
            run.cancellation.check()
            run.store.begin_stage(name)
            if not record.parent:  # A sweep tells of its trials itself.
                run.log.info(
                    f"[{list(record.stages).index(name) + 1}/{len(record.stages)}] {TITLES[name]}"
                )
            result = function(run, *args, **kwargs)
            run.store.finish_stage(name, result)
            return result

        return recorded

    return decorate
