"""A profile's keys for Kubernetes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from trainway.spec import yaml_text
from trainway.spec.fields import Duration, Text, check_storable
from trainway.spec.issues import ValidationIssue
from trainway.targets.kubernetes import fragments, quantities
from trainway.targets.profile import SharedNodeProfile

MOUNT = "/mnt/trainway"  # where every pod has the claim
NVIDIA = "nvidia.com/gpu"
POD_FIELDS = ("tolerations", "nodeSelector", "affinity", "volumes", "containers", "securityContext")
# Where the keys belong that someone who knows Kubernetes would try.
MISPLACED = {"gpus": "gpus_per_node", "cpus": "cpus_per_node", "pvc": "claim"} | {
    key: f"pod.{key}" for key in (*POD_FIELDS, "imagePullSecrets", "serviceAccountName")
}


def check_object_name(text: str) -> str:
    """Check that a text can name an object, and return it."""
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", text):
        raise ValueError("Kubernetes' names are lower-case letters, digits, hyphens and dots")
    return text


def _check_image(text: str) -> str:
    if not re.fullmatch(r"\w[\w./:@+-]*", text, re.ASCII):
        raise ValueError("name an image as REGISTRY/NAME:TAG, without spaces or a scheme")
    return text


def _with_modes(value: Any, key: str = "") -> Any:
    """Parse the file modes in a fragment, which are written in octal, like 0400."""
    if isinstance(value, dict):
        return {name: _with_modes(part, name) for name, part in value.items()}
    if isinstance(value, list):
        return [_with_modes(part) for part in value]
    is_octal = key in ("mode", "defaultMode") and re.fullmatch(r"0o?[0-7]+", str(value))
    return int(str(value), 8) if is_octal else value


ObjectName = Annotated[str, AfterValidator(check_object_name)]
Fragment = Annotated[
    fragments.Tree, BeforeValidator(lambda tree: _with_modes(yaml_text.convert_scalars(tree or {})))
]


class KubernetesProfile(SharedNodeProfile):
    storage: Text | None = "trainway"
    """The folder on the claim for jobs and environments, `trainway` by default."""
    python: Text | None = None
    """The interpreter in the image, `python3` by default."""
    context: Text | None = None
    """The kubeconfig's context. Default: the current one, or in a pod its service account."""
    namespace: ObjectName | None = None
    """The namespace in which jobs run. Default: the context's."""
    claim: ObjectName | None = None
    """A ReadWriteMany PersistentVolumeClaim, for code, data, checkpoints and logs."""
    image: Annotated[str, AfterValidator(_check_image)] | None = None
    """The pods' image, and the base of any venv. Default: Python's, or with GPUs PyTorch's."""
    queue: ObjectName | None = None
    """The LocalQueue through which Kueue admits jobs, unless a spec has `compute.queue`."""
    pod: Fragment = Field(default_factory=dict)
    """A fragment of a pod spec that is merged into each pod's. Its container is named `trainway`."""
    labels: dict[str, Text] = Field(default_factory=dict)
    """Labels for each Job and pod."""
    annotations: dict[str, Text] = Field(default_factory=dict)
    """Annotations for each pod."""
    secrets: list[ObjectName] = Field(default_factory=list)
    """Secrets in the namespace, whose keys become the pods' environment variables."""
    gpu_resource: Text = NVIDIA
    """What the nodes call their GPUs, like `amd.com/gpu` or `nvidia.com/mig-1g.10gb`."""
    start_timeout: Duration = "01:00:00"
    """How long pods may wait for nodes or quota before the run fails. Time in Kueue does not count."""
    helper_resources: Fragment = Field(default_factory=dict)
    """The `requests` and `limits` of the small pod that copies files, if the namespace needs others."""
    helper_queue: ObjectName | None = None
    """A LocalQueue for the small pod that copies files, where every Job must name one."""

    private_keys = ("context", "namespace", "claim", "image", "secrets")

    @model_validator(mode="before")
    @classmethod
    def _refuse_misplaced_keys(cls, tree: Any) -> Any:
        if found := [f"{key} as {correct}" for key, correct in MISPLACED.items() if key in tree]:
            raise ValueError(f"write {', and '.join(found)}")
        return tree

    @property
    def root(self) -> str:
        """The storage folder, as pods see it."""
        return str(PurePosixPath(MOUNT, self.storage or "trainway"))

    def resolved(self, folder: Path) -> KubernetesProfile:
        """Return the profile with its CPUs and GPUs taken from the fragment, unless it sets them.

        Its paths are the pods', and stay as they are.
        """
        resources = fragments.resources_in(self.pod)
        sizes: dict[str, int] = {}
        if not self.cpus_per_node and (cores := quantities.parse(resources.get("cpu"))):
            sizes["cpus_per_node"] = max(1, int(cores))
        if not self.gpus_per_node and (gpus := quantities.parse(resources.get(self.gpu_resource))):
            sizes["gpus_per_node"] = int(gpus)
        return self.model_copy(update=sizes)

    def issues(self) -> Iterator[ValidationIssue]:
        if not self.claim:
            problem = "name a ReadWriteMany claim in the namespace. `kubectl get pvc` lists them."
            yield ValidationIssue("claim", None, problem)
        storage = PurePosixPath(self.storage or "")
        is_plain = str(storage).isprintable() and ":" not in str(storage)
        if storage.is_absolute() or ".." in storage.parts or not is_plain:
            problem = "give a folder inside the claim, like team/trainway, without `..` or `:`."
            yield ValidationIssue("storage", self.storage, problem)
        if (
            not self.image
            and self.gpus_per_node
            and not self.gpu_resource.startswith("nvidia.com/")
        ):
            problem = (
                f"the default image is for NVIDIA's GPUs, so name one for {self.gpu_resource}."
            )
            yield ValidationIssue("image", None, problem)
        for key, problem in fragments.problems(self.pod):
            yield ValidationIssue(f"pod.{key}", None, problem)
        try:
            check_storable(str(self.pod))
        except ValueError as error:
            yield ValidationIssue("pod", None, f"{error}.")
