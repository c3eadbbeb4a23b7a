"""Describes the environment that it runs in, on Python 3.9 or newer.

Given a file, it also tries torch and writes there. Given `-`, it only prints the packages.
"""

from __future__ import annotations

import json
import platform
import socket
import sys
from pathlib import Path
from typing import Any

from trainway.core.files import write_json
from trainway.environments.installed import installed_packages


def torch_and_devices() -> dict[str, Any]:
    try:
        import torch  # noqa: PLC0415 (it may be absent)
    except (ImportError, OSError) as error:
        return {"torch_error": f"{type(error).__name__}: {error}", "devices": 0}
    kinds = (getattr(torch, kind, None) for kind in ("cuda", "xpu"))
    counts = [kind.device_count() for kind in kinds if kind and kind.is_available()]
    found: dict[str, Any] = {"torch_error": None, "devices": max(counts, default=0)}
    try:
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:
        found["cuda_error"] = " ".join(str(error).split()).partition(" Please ")[0][:300]
    return found


if __name__ == "__main__":
    found = {"python": platform.python_version(), "packages": installed_packages()}
    if sys.argv[1] == "-":
        print(json.dumps(found))
    else:
        write_json(
            Path(sys.argv[1]), {**found, "host": socket.gethostname(), **torch_and_devices()}
        )
