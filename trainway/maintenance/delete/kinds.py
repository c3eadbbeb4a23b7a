"""Choosing the plan for what is to be deleted."""

from trainway.core.errors import BadInput
from trainway.core.home import Home
from trainway.maintenance.delete import datasets, models, runs
from trainway.maintenance.delete.plan import Deletion
from trainway.models.owners import Named


def plan_deletion(
    home: Home, kind: str, name: str, leave_target: bool, owner: Named = ()
) -> Deletion:
    """List what would go with a `run`, a `model` or a `dataset`, without removing anything."""
    match kind:
        case "run":
            return runs.plan(home, name, leave_target)
        case "model":
            return models.plan(home, name, owner)
        case "dataset":
            return datasets.plan(home, name, leave_target)
    raise BadInput(
        f"A {kind} cannot be deleted.", "Give run, model or dataset.", code="delete.unknown_kind"
    )
