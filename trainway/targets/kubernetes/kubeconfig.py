"""Finding the server and the credentials as `kubectl` would."""

# ruff: noqa: PLC0415 (the client is optional)

import logging
import os
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import yaml

from trainway.core.errors import BadInput, suggest
from trainway.core.extras import require
from trainway.targets.kubernetes.fragments import Tree

POD_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
ADVICE = "`kubectl get pods` must work here. KUBECONFIG names another file."


def load(kubeconfig: str, context: str | None) -> tuple[Any, str]:
    """Load the client's settings and the default namespace.

    In a pod without a kubeconfig, use its service account.
    """
    require("kubernetes", "kubernetes", "A Kubernetes target")
    from kubernetes import client, config

    settings, logged_errors = client.Configuration(), BufferingHandler(100)
    # If a credential plugin fails, the client only logs that, and goes on without credentials.
    logged_errors.setLevel(logging.ERROR)
    logged_errors.addFilter(lambda record: record.module == "kube_config")
    logging.root.addHandler(logged_errors)
    try:
        files = _read(kubeconfig)
        if not files and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(settings)
            return settings, POD_NAMESPACE_FILE.read_text().strip()
        if not files:
            raise BadInput(
                f"There is no kubeconfig in {kubeconfig}.", ADVICE, code="kubernetes.no_kubeconfig"
            )
        context, namespace = _choose_context(list(files.values()), context)
        config.load_kube_config(os.pathsep.join(files), context, settings)
        if logged_errors.buffer:
            message = " ".join(logged_errors.buffer[0].getMessage().split())
            raise BadInput(
                f"The kubeconfig's credential plugin has failed: {message}",
                ADVICE,
                code="kubernetes.credential_plugin_failed",
            )
    except (config.ConfigException, yaml.YAMLError, OSError) as error:
        cause = f"Cannot use the kubeconfig {kubeconfig}: {' '.join(str(error).split())}"
        raise BadInput(cause, ADVICE, code="kubernetes.bad_kubeconfig") from error
    finally:
        logging.root.removeHandler(logged_errors)
    return settings, namespace


def _read(kubeconfig: str) -> dict[str, Tree]:
    """Read the files in the list that exist and are not empty, by path."""
    paths = (Path(name).expanduser() for name in kubeconfig.split(os.pathsep) if name)
    trees = {str(path): yaml.safe_load(path.read_bytes()) for path in paths if path.is_file()}
    for path, tree in trees.items():
        if tree and not isinstance(tree, dict):
            raise BadInput(f"{path} is not a kubeconfig.", ADVICE, code="kubernetes.bad_kubeconfig")
    return {path: tree for path, tree in trees.items() if tree}


def _choose_context(trees: list[Tree], context: str | None) -> tuple[str, str]:
    """Choose the context and its namespace. The first file wins, where the client would let the last."""
    listed = (one for tree in reversed(trees) for one in tree.get("contexts") or [])
    contexts = {one.get("name"): one.get("context") or {} for one in listed}
    context = context or next(filter(None, (tree.get("current-context") for tree in trees)), None)
    if not context:
        advice = f"Name one as the profile's `context`. {suggest('', contexts)}"
        raise BadInput(
            "The kubeconfig has no current context.", advice, code="kubernetes.no_current_context"
        )
    if context not in contexts:
        raise BadInput(
            f"The kubeconfig has no context {context}.",
            suggest(context, contexts),
            code="kubernetes.no_such_context",
        )
    return context, contexts[context].get("namespace") or "default"
