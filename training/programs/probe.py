"""Reports which accelerator this environment's torch can use, to a subprocess call or in print."""

from __future__ import annotations

import glob
import json
import os
import re
import sys
from collections.abc import Sequence
from importlib.util import find_spec

from trainway.runtime.replies import AcceleratorReply, reply_to_call

NVIDIA_CARDS = "/dev/nvidia[0-9]*"


def accelerator() -> AcceleratorReply:
    if not find_spec("torch"):  # as a script's own environment may be
        return {"device": "cpu", "count": 0, "problem": ""}
    import torch  # noqa: PLC0415 (it may be absent)

    found = torch.accelerator.current_accelerator(check_available=True)
    if found is None:
        return {"device": "cpu", "count": 0, "problem": _why_unseen() if _may_use_a_card() else ""}
    count, problem = torch.accelerator.device_count(), ""
    if found.type == "cuda" and not torch.version.hip:
        built_for = torch.cuda.get_arch_list()
        for number in range(count):
            if not has_kernels(capability := torch.cuda.get_device_capability(number), built_for):
                problem = (
                    f"torch {torch.__version__} has kernels for {', '.join(built_for)}, and the "
                    f"{torch.cuda.get_device_name(number)} is sm_{capability[0]}{capability[1]}."
                )
    return {"device": found.type, "count": count, "problem": problem}


def _may_use_a_card() -> bool:
    """Tell whether there is an NVIDIA card that neither the user nor a scheduler has hidden."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return False
    for path in glob.glob(NVIDIA_CARDS):
        try:
            os.close(os.open(path, os.O_RDONLY))
        except PermissionError:
            continue
        except OSError:  # The driver does not answer, which is a problem to name.
            pass
        return True
    return False


def _why_unseen() -> str:
    import torch  # noqa: PLC0415 (it may be absent)

    from trainway.distributed.devices import why_no_cuda  # noqa: PLC0415 (it imports torch)

    if not torch.version.cuda:
        return f"This build of torch, {torch.__version__}, has no CUDA."
    return f"torch is built for CUDA {torch.version.cuda}, and says: {why_no_cuda()}"


def has_kernels(capability: tuple[int, int], built_for: Sequence[str]) -> bool:
    """Tell whether a build runs on a card.

    A binary runs on later cards of its own major version, and PTX on all later cards.
    """
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(built_for)):
        if (int(major), int(minor)) <= capability and (
            kind == "compute" or int(major) == capability[0]
        ):
            return True
    return not built_for


if __name__ == "__main__":
    if sys.argv[1:]:
        reply_to_call(accelerator)
    else:
        print(json.dumps(accelerator()))
