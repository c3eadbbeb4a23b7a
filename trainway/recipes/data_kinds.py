"""Finding a kind of data, which is `KIND` in a recipe's module `data_kind`.

Unlike the drivers, these modules also run on a cluster's login node.
"""

from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec

from trainway.core.errors import BadInput, suggest
from trainway.core.home import Home
from trainway.core.progress import Progress, silent
from trainway.data.kind import DataKind
from trainway.data.store.register import register_source
from trainway.data.store.versions import Version
from trainway.execution.workers import Plan
from trainway.spec.model import Data
from trainway.spec.recipes import BUILT_IN_RECIPES


def all_kinds() -> Iterator[DataKind]:
    """Yield each kind of data. A recipe that reads another's kind has none of its own."""
    for recipe in BUILT_IN_RECIPES:
        if find_spec(module := f"trainway.recipes.{recipe}.data_kind"):
            yield import_module(module).KIND


def kind_named(name: str) -> DataKind:
    """Return the kind of data with this name.

    Raises:
        BadInput: If there is none, as for a dataset from a newer release.
    """
    for kind in all_kinds():
        if kind.name == name:
            return kind
    advice = suggest(name, [kind.name for kind in all_kinds()])
    raise BadInput(f"No kind of data is called {name}.", advice, code="data.unknown_kind")


def register(
    home: Home,
    name: str,
    data: Data,
    kind: str | None = None,
    progress: Progress = silent,
    plan: Plan | None = None,
    held_out: bool = False,
) -> Version:
    """Register a source as the named kind, or else as the one that is detected."""
    kinds = [kind_named(kind)] if kind else list(all_kinds())
    return register_source(home, name, data, kinds, progress, plan, held_out)
