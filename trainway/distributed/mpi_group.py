"""DDP's collectives over mpi4py, for builds of torch without MPI. It opens no port of its own."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist
from mpi4py import MPI
from torch._C._distributed_c10d import _create_work_from_future

from trainway.core.errors import BadInput

NAME = "mpi4py"
OPERATIONS = (
    (dist.ReduceOp.SUM, MPI.SUM),
    (dist.ReduceOp.AVG, MPI.SUM),
    (dist.ReduceOp.MIN, MPI.MIN),
    (dist.ReduceOp.MAX, MPI.MAX),
    (dist.ReduceOp.PRODUCT, MPI.PROD),
)
# Types that MPI cannot add.
WIDER = {torch.bfloat16: torch.float32, torch.float16: torch.float32, torch.bool: torch.int32}

Tensors = list[torch.Tensor]


def _done(result: Any) -> Any:
    future: torch.futures.Future[Any] = torch.futures.Future()
    future.set_result(result)
    return _create_work_from_future(future)


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    """View a tensor as bytes on the host, since few MPI builds can read a device's memory."""
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8)


@torch.no_grad()
def _fill(tensor: torch.Tensor, content: torch.Tensor) -> None:
    tensor.copy_(content.view(tensor.dtype).view(tensor.shape))


class MpiGroup(dist.ProcessGroup):
    """A process group over mpi4py. Each collective has finished when it returns."""

    def __init__(self, rank: int, size: int) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg]
        self.comm = MPI.COMM_WORLD.Dup()

    def getBackendName(self) -> str:
        return NAME

    @torch.no_grad()
    def allreduce(self, tensors: Tensors, opts: Any = None) -> Any:  # type: ignore[override]
        wanted = opts.reduceOp if opts else dist.ReduceOp.SUM
        operation = next(mpi_op for known, mpi_op in OPERATIONS if wanted == known)
        for tensor in tensors:
            staged = tensor.detach().to("cpu", WIDER.get(tensor.dtype, tensor.dtype)).contiguous()
            self.comm.Allreduce(MPI.IN_PLACE, staged.view(-1).numpy(), operation)
            tensor.copy_(staged / self.comm.size if wanted == dist.ReduceOp.AVG else staged)
        return _done(tensors)

    def broadcast(self, tensors: Tensors, opts: Any = None) -> Any:  # type: ignore[override]
        for tensor in tensors:
            staged = _bytes(tensor)
            self.comm.Bcast(staged.numpy(), opts.rootRank if opts else 0)
            _fill(tensor, staged)
        return _done(tensors)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> Any:  # type: ignore[override]
        for parts, tensor in zip(outputs, inputs, strict=True):
            staged = _bytes(tensor)
            everyone = staged.new_empty(self.comm.size, len(staged))
            self.comm.Allgather(staged.numpy(), everyone.numpy())
            for part, content in zip(parts, everyone, strict=True):
                _fill(part, content)
        return _done(outputs)

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Any:  # type: ignore[override]
        contents = self.comm.gather(_bytes(inputs[0]).numpy(), opts.rootRank)
        if contents:  # Only the root gets them.
            for part, content in zip(outputs[0], contents, strict=True):
                _fill(part, torch.from_numpy(content))
        return _done(outputs)

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Any:  # type: ignore[override]
        parts = [_bytes(part).numpy() for part in inputs[0]] if inputs else None
        _fill(outputs[0], torch.from_numpy(self.comm.scatter(parts, opts.rootRank)))
        return _done(outputs)

    def barrier(self, opts: Any = None) -> Any:
        self.comm.Barrier()
        return _done([])


def _create(store: dist.Store, rank: int, size: int, timeout: object) -> MpiGroup:
    if size != MPI.COMM_WORLD.size:
        raise BadInput(
            "The mpi backend has no subgroups.",
            "Use the backend gloo or nccl.",
            code="distributed.unsupported_over_mpi",
        )
    return MpiGroup(rank, size)


dist.Backend.register_backend(NAME, _create, devices=["cpu", "cuda", "xpu"])
