"""What CUDA and MPS refuse and the CPU allows, and what makes the host wait for the device."""

import threading
import traceback

import torch

from tests.support.twin import NAME

COPIES = {"copy_", "_copy_from", "_to_copy"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
# Their results, or the shapes of those, are values that the host must have.
READS = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2", "bincount"}
# From the documentation of `torch.use_deterministic_algorithms`, as they are dispatched.
NOT_DETERMINISTIC = {
    *("_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward", "avg_pool3d_backward"),
    *("adaptive_max_pool2d_backward", "fractional_max_pool2d_backward", "max_unpool2d"),
    *("reflection_pad2d_backward", "grid_sampler_2d_backward", "_ctc_loss_backward", "histc"),
    *("upsample_bicubic2d_backward", "upsample_linear1d_backward", "nll_loss2d_forward"),
}


class State(threading.local):
    """Whether this thread captures a graph, and where it has waited. Other threads may do either."""

    is_mps = False  # for all threads

    def __init__(self):
        self.tape, self.waits = None, []

    def reset(self):
        State.is_mps, self.tape, self.waits = False, None, []


state = State()


def is_twin(value):
    return torch.is_tensor(value) and value.device.type == NAME


def wait(name):
    if state.tape is not None:
        raise RuntimeError(f"operation not permitted when stream is capturing: {name}")
    callers = (one for one in traceback.extract_stack()[::-1] if "/twin/" not in one.filename)
    caller = next(one for one in callers if "site-packages/torch/" not in one.filename)
    state.waits.append(f"{caller.filename}:{caller.lineno}")


def check_dtype(dtype):
    if state.is_mps and dtype == torch.float64:
        raise TypeError("Cannot convert a MPS Tensor to float64 dtype")


def check(name, args, leaves):
    """Refuse an operation that the device would refuse, and note any wait."""
    tensors = [one for one in leaves if torch.is_tensor(one)]
    on_host = [one for one in tensors if not is_twin(one)]
    if name in COPIES and on_host and not on_host[0].numel():
        return
    if name in COPIES and on_host:
        _check_copy(name, on_host[0], is_blocking=not (len(args) > 2 and args[2]))
    elif name in INDEXING:
        indices = [one for one in args[1] if one is not None]
        _require(is_twin(args[0]), name)
        # A mask is turned into indices, and indices on the host are copied over.
        if any(one.dtype == torch.bool or not is_twin(one) for one in indices):
            wait(name)
    else:  # Only a single number may be on the host, and only to be read.
        _require(not any(one.ndim or (name[-1] == "_" and one is args[0]) for one in on_host), name)
    if name in READS:
        wait(name)
    if any(isinstance(one, torch.Generator) for one in leaves):
        raise RuntimeError(f"Expected a '{NAME}' device type for generator but found 'cpu'")
    if name in NOT_DETERMINISTIC and torch.are_deterministic_algorithms_enabled():
        raise RuntimeError(f"{name} does not have a deterministic implementation")
    if state.is_mps:
        _check_mps(name, args)


def _require(is_fine, name):
    if not is_fine:
        raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")


def _check_copy(name, on_host, is_blocking):
    is_pinned = getattr(on_host.untyped_storage(), "is_pinned_for_twin", False)
    if state.tape is not None and not is_pinned:
        raise RuntimeError("Cannot copy between CPU and CUDA tensors during CUDA graph capture")
    if state.is_mps and not is_blocking:
        raise RuntimeError("In older torch, MPS may read this tensor after it has been freed.")
    if is_blocking:
        wait(name)


def _check_mps(name, args):
    if name == "_adaptive_avg_pool2d":
        sides = zip(args[0].shape[-2:], args[1], strict=True)
        if any(max(pair) % min(pair) for pair in sides):
            raise NotImplementedError(
                "Adaptive pool MPS: input sizes must be divisible by output sizes"
            )
    if name == "native_batch_norm_backward" and not args[1].is_contiguous():
        raise RuntimeError("In older torch, MPS gives wrong gradients for channels last.")
