"""The Muon optimizer (Keller Jordan and others): momentum, orthogonalized by Newton-Schulz iteration.

torch's own takes no convolutions and works in bf16, which most CPUs only emulate.
"""

from __future__ import annotations

from typing import Any

import torch

# Blocks of rows are treated apart. Whole matrices would cost a CPU more than the step itself.
BLOCK_ROWS = 64
NS_STEPS, NS_COEFFICIENTS = 5, (3.4445, -4.7750, 2.0315)  # of the Newton-Schulz iteration
UPDATE_RMS = 0.2  # like AdamW's, so that its learning rates carry over


def orthogonalize(blocks: torch.Tensor) -> torch.Tensor:
    """Orthogonalize each matrix of a (blocks, rows, columns) tensor, so its singular values are near 1.

    The quintic Newton-Schulz step is X <- (aI + bA + cA^2) X, where A = X X^T. It is iterated on
    the Gram matrix A, of shape (blocks, rows, rows), so X is multiplied only once, at the end.
    """
    if blocks.shape[1] > blocks.shape[2]:
        return orthogonalize(blocks.mT).mT
    gram, (a, b, c) = blocks @ blocks.mT, NS_COEFFICIENTS
    squared_norm = gram.diagonal(dim1=1, dim2=2).sum(1).view(-1, 1, 1) + 1e-24
    gram = gram / squared_norm
    transform = torch.eye(gram.shape[1], device=gram.device) * squared_norm.rsqrt()
    for _ in range(NS_STEPS):
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        polynomial.diagonal(dim1=1, dim2=2).add_(a)
        gram, transform = polynomial @ gram @ polynomial, polynomial @ transform
    return transform @ blocks


def _as_blocks(tensor: torch.Tensor) -> torch.Tensor:
    """View a weight as (blocks, rows, fan_in), in whichever order its memory has."""
    rows = next(n for n in range(min(BLOCK_ROWS, len(tensor)), 0, -1) if len(tensor) % n == 0)
    dense = tensor if tensor.is_contiguous() else tensor.movedim(1, -1)
    return dense.view(len(tensor) // rows, rows, -1)


class Muon(torch.optim.AdamW):
    """Muon for the parameter groups that are marked `orthogonal`, and AdamW for the others."""

    def __init__(self, groups: list[dict[str, Any]], lr: float, momentum: float) -> None:
        super().__init__(groups, lr, (momentum, 0.99), fused=True)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in (group for group in self.param_groups if group["orthogonal"]):
            for weight in (one for one in group["params"] if one.grad is not None):
                self._update_weight(weight, group["lr"], group["betas"][0], group["weight_decay"])
        groups = self.param_groups
        self.param_groups = [group for group in groups if not group["orthogonal"]]
        try:
            super().step()
        finally:
            self.param_groups = groups

    def _update_weight(
        self, weight: torch.Tensor, lr: Any, momentum: float, weight_decay: float
    ) -> None:
        """Update one weight with its orthogonalized Nesterov momentum, and decoupled weight decay."""
        assert weight.grad is not None
        if not (state := self.state[weight]):
            # AdamW's `load_state_dict` expects a step. `velocity` is the momentum buffer.
            state.update(step=torch.zeros(()), velocity=torch.zeros_like(weight))
        share: Any = 1 - momentum
        # In fp16, `GradScaler` sets these. A step that has overflowed must change nothing.
        if (overflowed := getattr(self, "found_inf", None)) is not None:
            if (scale := getattr(self, "grad_scale", None)) is not None:
                weight.grad.div_(scale)
            weight.grad.masked_fill_(overflowed > 0, 0)
            share, lr = share * (overflowed == 0), lr * (overflowed == 0)
        nesterov = weight.grad.lerp_(state["velocity"].lerp_(weight.grad, share), momentum)
        update = orthogonalize(_as_blocks(nesterov))
        scaled_lr = lr * UPDATE_RMS * max(update.shape[1:]) ** 0.5
        decayed = _as_blocks(weight).mul_(1 - lr * weight_decay)
        if torch.is_tensor(scaled_lr):  # As `alpha`, it would wait for the device.
            decayed.sub_(update.mul_(scaled_lr))
        else:
            decayed.sub_(update, alpha=scaled_lr)
