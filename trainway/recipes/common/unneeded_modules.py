"""Keeping the modules that a model does not need out of the registry."""

from pathlib import Path

from trainway.models.published_code import keep_needed
from trainway.runs.run import Run


def remove_unneeded_modules(run: Run, copy: Path, model: Path) -> None:
    """Remove the unneeded modules from a model's copy of the run's code, and log their names."""
    if not (code := run.read().inputs.get("code")):
        return
    files = (file for file in model.rglob("*") if copy not in file.parents)
    if removed := keep_needed(copy, run.home / code, run.spec.code_references, files):
        more = f" and {len(removed) - 20} more" if len(removed) > 20 else ""
        run.log.info(
            f"Left out of the model, since nothing imports it: {', '.join(removed[:20])}{more}."
        )
