"""The image that a profile's pods start from."""

from trainway.environments.resolver import PYTHON
from trainway.targets.kubernetes.settings import KubernetesProfile

# By the newest CUDA that the nodes' driver runs. torch.compile needs a C compiler, which the
# `runtime` images have only from 2.10, and those have neither venv nor conda.
GPU_IMAGES = {
    12: "pytorch/pytorch:2.9.1-cuda12.8-cudnn9-devel",
    13: "pytorch/pytorch:2.9.1-cuda13.0-cudnn9-devel",
}
CPU_IMAGE = f"python:{PYTHON}"  # this interpreter's, since a pickled model must load here again


def has_gpu_default(profile: KubernetesProfile) -> bool:
    """Tell whether the image is PyTorch's official one, whose torch a venv should keep."""
    return bool(profile.gpus_per_node and not profile.image)


def base_image(profile: KubernetesProfile) -> str:
    if has_gpu_default(profile):
        return GPU_IMAGES[min(profile.cuda, max(GPU_IMAGES))]
    return profile.image or CPU_IMAGE


def base_python(profile: KubernetesProfile) -> str:
    return profile.python or "python3"
