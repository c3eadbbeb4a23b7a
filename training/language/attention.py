"""Keeping Transformers' attention from holding an accelerator up."""

from __future__ import annotations

import torch


def allow_any_width() -> None:
    """Do without cuDNN's attention, which H100 and later prefer, and which plans anew for each width."""
    torch.backends.cuda.enable_cudnn_sdp(False)


def skip_checks_that_wait() -> None:
    """Stop Transformers from reading tensors on the device to choose its attention mask.

    It looks for several texts packed in a row, which no batch here has, and for a padding mask that
    masks nothing. It skips that second check for a tensor that is being traced.
    """
    from transformers import masking_utils  # noqa: PLC0415 (start-up time)

    found = vars(masking_utils)
    found["find_packed_sequence_indices"] = lambda position_ids: None
    if is_tracing := getattr(found.get("is_tracing"), "usual", found.get("is_tracing")):
        found["is_tracing"] = lambda tensor=None: tensor is not None or is_tracing()
        found["is_tracing"].usual = is_tracing
