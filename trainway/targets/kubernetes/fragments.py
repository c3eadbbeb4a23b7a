"""The profile's `pod`: checking it, and merging it into a pod's spec as `kubectl patch` would."""

from collections.abc import Iterator
from typing import Any

from trainway.core.credentials import is_secret_name

CONTAINER = "trainway"
# The field by which the items of a list are matched. Other lists are joined.
MERGE_KEYS = {"containers": "name", "volumes": "name", "env": "name", "volumeMounts": "mountPath"}
RESERVED_POD_FIELDS = ("restartPolicy", "subdomain", "hostname", "activeDeadlineSeconds")
RESERVED_CONTAINER_FIELDS = ("command", "args", "workingDir", "image")

Tree = dict[str, Any]  # free-form JSON: a Kubernetes object, a part of one, or a kubeconfig


def merge(base: Any, fragment: Any, key: str = "") -> Any:
    """Merge a fragment into a base value, and return the result.

    The fragment's values win, and its nulls remove a field.
    """
    if isinstance(base, dict) and isinstance(fragment, dict):
        both = base | {name: merge(base.get(name), part, name) for name, part in fragment.items()}
        return {name: value for name, value in both.items() if value is not None}
    if not (isinstance(base, list) and isinstance(fragment, list)):
        return fragment
    if key not in MERGE_KEYS:
        return base + [item for item in fragment if item not in base]
    items = {item[MERGE_KEYS[key]]: item for item in base}
    for item in fragment:
        name = item[MERGE_KEYS[key]]
        # A variable, volume or mount has one source, so it is replaced whole.
        items[name] = merge(items.get(name), item) if key == "containers" else item
    return list(items.values())


def container_in(pod: Tree) -> Tree:
    """Return Trainway's container in a pod's spec, or an empty mapping."""
    matching = (one for one in _mappings_in(pod, "containers") if one.get("name") == CONTAINER)
    return next(matching, {})


def resources_in(pod: Tree) -> Tree:
    """Return the container's limit for each resource, or else its request."""
    resources = _mapping(container_in(pod), "resources")
    return _mapping(resources, "requests") | _mapping(resources, "limits")


def runs_as_non_root(pod: Tree) -> bool:
    """Tell whether the container runs as someone other than root."""
    context = _mapping(pod, "securityContext") | _mapping(container_in(pod), "securityContext")
    return bool(context.get("runAsUser") or context.get("runAsNonRoot"))


def problems(pod: Tree) -> Iterator[tuple[str, str]]:
    """Yield each field of the fragment that Trainway cannot use, with the reason.

    The cluster checks the fields' names and types before anything starts.
    """
    container = container_in(pod)
    for key in {"spec", "metadata", "kind"} & set(pod):
        yield (
            key,
            "give only what goes under a pod's `spec`. The profile has `labels` and `annotations`.",
        )
    for key in set(RESERVED_POD_FIELDS) & set(pod):
        yield key, "Trainway sets this itself."
    for key in set(RESERVED_CONTAINER_FIELDS) & set(container):
        advice = " Use the profile's `image`." if key == "image" else ""
        yield f"containers.{key}", f"Trainway sets this itself.{advice}"
    resources = container.get("resources") or {}
    amounts = (
        [resources.get(key, {}) for key in ("requests", "limits")]
        if isinstance(resources, dict)
        else [None]
    )
    if not all(isinstance(one, dict) for one in amounts):
        yield "containers.resources", "give its `requests` and `limits`, each like {cpu: 4}."
    for owner in (pod, container):
        for key in set(MERGE_KEYS) & set(owner):
            named = [
                item
                for item in _mappings_in(owner, key)
                if isinstance(item.get(MERGE_KEYS[key]), str)
            ]
            is_removed = owner[key] is None and key != "containers"
            if owner[key] != named and not is_removed:
                yield (
                    key if owner is pod else f"containers.{key}",
                    f"give a list whose items each have a `{MERGE_KEYS[key]}`.",
                )
    if any(one.get("name") not in (CONTAINER, None) for one in _mappings_in(pod, "containers")):
        problem = f"name the container `{CONTAINER}`. A second one would keep the Job from ending, "
        yield (
            "containers",
            f"{problem}so put a sidecar in initContainers, with restartPolicy: Always.",
        )
    for owner in (container, *_mappings_in(pod, "initContainers")):
        for variable in _mappings_in(owner, "env"):
            if "value" in variable and is_secret_name(str(variable.get("name"))):
                problem = "a profile is stored and logged, so it holds no secrets. "
                yield (
                    f"env.{variable['name']}",
                    f"{problem}Name a Secret in the profile's `secrets`.",
                )


def _mapping(tree: Tree, key: str) -> Tree:
    return tree[key] if isinstance(tree.get(key), dict) else {}


def _mappings_in(tree: Tree, key: str) -> list[Tree]:
    items = tree[key] if isinstance(tree.get(key), list) else []
    return [item for item in items if isinstance(item, dict)]
