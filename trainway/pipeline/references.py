"""Pinning, checking and digesting the models, datasets and files that a spec builds on."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from trainway.core.errors import BadInput
from trainway.core.files import digest_of
from trainway.core.home import Home
from trainway.data.store.versions import Store
from trainway.models.config import ModelConfig, read_config
from trainway.models.descriptions import Lineage
from trainway.models.registry import Registry
from trainway.recipes.common.references import digest_files, download_model, list_files_of
from trainway.recipes.registry import recipe_of
from trainway.runs.record import Record
from trainway.spec.fields import DATASET_VERSION
from trainway.spec.issues import ValidationIssue, missing_path_problem
from trainway.spec.load import get, unchecked_spec
from trainway.spec.migrations import Tree
from trainway.spec.model import Spec
from trainway.spec.references import WEIGHTS, is_model, references_in, swept_references_in
from trainway.tracking.tag_names import FILES_TAG, RECIPE_TAG


def pinning_overrides(home: Home, name: str, overrides: Sequence[str]) -> list[str]:
    """Return the overrides that replace each alias by its version, and add what a parent supplies.

    A reference that leads nowhere stays, for `reference_issues` to report with the other mistakes.
    """
    spec = unchecked_spec(name, overrides)
    written = spec.model_dump(mode="json", exclude_unset=True)
    single, swept = references_in(written), swept_references_in(written)
    pinned: dict[str, str] = {}  # An alias that is named twice is read once.

    def pin(value: str) -> str:
        if isinstance(value, str) and value not in pinned:
            pinned[value] = _pin(home, value)
        return pinned[value] if isinstance(value, str) else value

    settings: Tree = {key: pin(value) for key, value in single.items()}
    settings |= {f"sweep.space.{key}": list(map(pin, values)) for key, values in swept.items()}
    starts = [settings.get(WEIGHTS), *settings.get(f"sweep.space.{WEIGHTS}", [])]
    if (parent := next(filter(is_model, starts), None)) and recipe_of(spec).uses(WEIGHTS):
        with suppress(BadInput):
            supplied = recipe_of(spec).defaults_from_parent(_parent_config(home, spec, parent))
            settings |= {key: one for key, one in supplied.items() if get(written, key) is None}
    return [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()]


def _pin(home: Home, value: str) -> str:
    with suppress(BadInput):
        if is_model(value):
            version = Registry(home).find(value)
            return f"{version.name}/{version.version}"
        if DATASET_VERSION.fullmatch(value):
            dataset = Store(home).find(value)
            return f"{dataset.name}:{dataset.version}"
    return value


def _parent_config(home: Home, spec: Spec, reference: str) -> ModelConfig:
    """Read the `model.json` of a model that the spec's recipe can start from, or raise `BadInput`."""
    recipe = Registry(home).find(reference).tags.get(RECIPE_TAG)
    if recipe != spec.recipe:
        maker = f"The recipe {recipe}" if recipe else "Another tool"
        raise BadInput(
            f"{maker} made {reference}, and this run's recipe is {spec.recipe}.",
            "Name a model of the same recipe, or give it to a script with script.uses.",
            code="model.parent_of_another_recipe",
        )
    return read_config(download_model(home, reference))


def reference_issues(home: Home, spec: Spec) -> Iterator[ValidationIssue]:
    """Yield each model, dataset or file that the spec builds on, and that is missing or does not fit."""
    for key, value in references_in(spec.model_dump(mode="json")).items():
        if not recipe_of(spec).uses(key):  # The recipe's own check reports it.
            continue
        try:
            problem = _problem_with(home, spec, key, value)
        except BadInput as error:
            problem = str(error)
            if error.code == "registry.no_such_model" and "/" in value:
                problem += f" For a path, write ./{value}."
        if problem:
            yield ValidationIssue(key, value, problem)


def _problem_with(home: Home, spec: Spec, key: str, value: str) -> str | None:
    if key == WEIGHTS:
        config = _parent_config(home, spec, value)
        if not recipe_of(spec).fits_parent(spec, config):
            return (
                f"its architecture is {config['name']}, but model.name is {spec.model.name}. "
                "Leave model.name out, and the parent's is taken."
            )
    elif is_model(value):
        Registry(home).find(value)
    elif DATASET_VERSION.fullmatch(value):
        if not Store(home).has_bytes_of((dataset := Store(home).find(value)).digest):
            return f"its files are not here, but at {dataset.source}. Register a copy here."
    elif problem := missing_path_problem(value):
        return f"{problem} A model is NAME@champion or NAME/3, and a dataset is NAME:3."
    elif not list_files_of(home, value):
        return "this folder holds no files."
    return None


def digest_references(home: Home, spec: Tree) -> str:
    """Digest the content of all that a stored spec builds on. It is empty if there is nothing."""
    digests = {key: _digest(home, value) for key, value in references_in(spec).items()}
    return digest_of(digests) if digests else ""


def _digest(home: Home, value: str) -> object:
    with suppress(BadInput):
        if is_model(value):
            version = Registry(home).find(value)
            return version.tags.get(FILES_TAG) or [version.source, version.creation_timestamp]
        if DATASET_VERSION.fullmatch(value):
            return Store(home).find(value).digest
        if os.path.exists(value):
            return digest_files(home, list_files_of(home, value))
    return None  # It has gone, and a resumed run has its own copy.


def lineage_of_references(home: Home, record: Record) -> Lineage:
    """Describe the models and the further datasets that a run's model was made from."""
    lineage: Lineage = {"parents": " ".join(record.parents)} if record.parents else {}
    digests = {
        value: str(_digest(home, value))
        for value in references_in(record.spec).values()
        if DATASET_VERSION.fullmatch(value)
    }
    if digests:
        lineage["used_datasets"] = " ".join(digests)
        lineage["used_dataset_digests"] = " ".join(digests.values())
    return lineage
