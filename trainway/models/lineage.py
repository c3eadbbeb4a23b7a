"""The parents and children of registered versions, as their tags give them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from trainway.core.errors import BadInput
from trainway.spec.fields import check_name
from trainway.tracking.mlflow_store import all_pages, explain_errors
from trainway.tracking.tag_names import (
    DATASET_TAG,
    PARENTS_TAG,
    RUN_ID_TAG,
    STARTED_FROM_TAG,
    USED_DATASETS_TAG,
    USED_DIGESTS_TAG,
)

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion


def parents_of(version: ModelVersion) -> list[str]:
    """List the versions that one started from or used. Releases up to 0.2 stored only the first."""
    return version.tags.get(PARENTS_TAG, version.tags.get(STARTED_FROM_TAG, "")).split()


def used_datasets_of(version: ModelVersion) -> dict[str, str]:
    """Return the digest of each dataset version that its `script.uses` named, by `NAME:VERSION`."""
    names, digests = (version.tags.get(tag, "") for tag in (USED_DATASETS_TAG, USED_DIGESTS_TAG))
    return dict(zip(names.split(), digests.split(), strict=False))


def find_children(client: MlflowClient, uri: str, name: str) -> dict[str, list[str]]:
    """Find the versions that build on a model's, oldest first, by their parent's `NAME/VERSION`."""
    children: dict[str, list[str]] = defaultdict(list)
    try:
        check_name(name)
    except ValueError:  # It is another tool's, and could not be quoted in a filter.
        return children
    with explain_errors(uri):
        found = {
            f"{version.name}/{version.version}": version
            for tag in (PARENTS_TAG, STARTED_FROM_TAG)
            for version in all_pages(
                client.search_model_versions, filter_string=f"tags.`{tag}` LIKE '%{name}/%'"
            )
        }
    for child in sorted(found, key=lambda one: found[one].creation_timestamp):
        for parent in parents_of(found[child]):
            children[parent].append(child)
    return children


def walk_ancestors(
    find: Callable[[str], ModelVersion], parents: Iterable[str]
) -> Iterator[ModelVersion]:
    """Yield these versions, and then all that they build on, each once."""
    queue = list(dict.fromkeys(parents))
    for reference in queue:
        try:
            version = find(reference)
        except BadInput:  # It has been deleted.
            continue
        yield version
        queue.extend(one for one in parents_of(version) if one not in queue)


class Edge(NamedTuple):
    """A dataset version or a model version, and the model version that was made from it."""

    source: str
    made: str
    is_dataset: bool
    run_id: str | None  # which made it


def trace_lineage(
    find: Callable[[str], ModelVersion],
    children_of: Callable[[str], list[str]],
    reference: str,
    most: int,
) -> tuple[list[Edge], bool]:
    """List the edges that lead to a version and away from it, and tell whether that is all of them.

    Each direction stops after `most` versions.
    """
    above = list(islice(walk_ancestors(find, [reference]), most + 1))
    edges = []
    for version in above[:most]:
        made, run_id = f"{version.name}/{version.version}", version.tags.get(RUN_ID_TAG)
        datasets = filter(None, [version.tags.get(DATASET_TAG), *used_datasets_of(version)])
        edges += [Edge(name, made, True, run_id) for name in dict.fromkeys(datasets)]
        edges += [Edge(parent, made, False, run_id) for parent in parents_of(version)]
    below = [reference]
    for parent in below:
        for child in children_of(parent):
            if child not in below:
                if len(below) > most:
                    return edges, False
                below.append(child)
            edges.append(Edge(parent, child, False, None))
    return edges, len(above) <= most
