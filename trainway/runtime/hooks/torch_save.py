"""Announcing a script's `torch.save`, which opens its file out of Python's sight."""

from __future__ import annotations

import functools
import sys
from typing import Any


def adapt_torch(module: Any) -> None:
    """Patch `torch.save` to raise the audit event `trainway.save` first."""
    save = module.save

    @functools.wraps(save)
    def announce_and_save(*args: Any, **kwargs: Any) -> Any:
        sys.audit("trainway.save")  # which `sitecustomize` hears
        return save(*args, **kwargs)

    module.save = announce_and_save
