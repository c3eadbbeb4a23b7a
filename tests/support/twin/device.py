"""The twin's tensors, which are those of torch's spare backend, with their storage in host memory.

Each operation is checked against the `rules`, and then left to the CPU's kernel.
"""

import time
import types
from contextlib import nullcontext
from functools import cache, partial

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from tests.support.twin import NAME, autocast, graphs, rules

aten, CPU = torch.ops.aten, torch.device("cpu")
AS_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
VIEWS = ("as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex")
# These have a generic kernel, which would be chosen before the fallback.
TAKEN_FIRST = (
    "copy_",
    "convolution",
    "convolution_backward",
    "native_layer_norm",
    "native_group_norm",
)
generator = torch.Generator()  # the device's own


def on_host(tensor):
    """View a twin's memory as a tensor of the CPU."""
    memory = getattr(tensor.untyped_storage(), "host", None) or torch.UntypedStorage(0)
    view = torch.empty(0, dtype=tensor.dtype)
    return view.set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())


def _alias(host, tensor=None):
    """Point a twin, or a new one, at a host's memory, which its storage then keeps alive."""
    rules.check_dtype(host.dtype)
    if tensor is None:
        tensor = torch._C._acc.create_empty_tensor((0,), host.dtype)
    memory = host.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(
        memory.data_ptr(), torch.device(NAME, 0), memory.nbytes()
    )
    storage.host = memory
    aten.set_.source_Storage_storage_offset.redispatch(
        AS_CPU, tensor, storage, host.storage_offset(), host.shape, host.stride()
    )
    return tensor


def _compute(operation, args, kwargs):
    if operation is aten.convolution_backward.default and args[0].dtype == torch.bfloat16:
        # The CPU's bf16 kernel is wrong for small maps, and an accelerator's is not.
        gradients = _compute(
            operation, tree_map_only(torch.Tensor, torch.Tensor.float, args), kwargs
        )
        return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, gradients)
    is_random = torch.Tag.nondeterministic_seeded in operation.tags
    with torch.no_grad(), torch.random.fork_rng([], enabled=is_random, device_type="cpu"):
        if is_random:
            torch.set_rng_state(generator.get_state())
        result = operation(*args, **kwargs)
        if is_random:
            generator.set_state(torch.get_rng_state())
        return result


def _dispatch(operation, *args, **kwargs):
    rules.check(operation._schema.name.removeprefix("aten::"), args, tree_leaves((args, kwargs)))
    twins = {}

    def lower(value):
        if rules.is_twin(value):
            twins[id(host := on_host(value))] = value
            return host
        return CPU if isinstance(value, torch.device) else value

    def lift(value):
        if not torch.is_tensor(value) or any(value is one for one in args):
            return value
        twin = twins.get(id(value))  # It was changed in place, and perhaps resized.
        is_same = twin is not None and (twin.shape, twin.stride()) == (value.shape, value.stride())
        return twin if is_same else _alias(value, twin)

    lowered = tree_map(lower, (args, kwargs))
    call, tape = partial(_compute, operation, *lowered), rules.state.tape
    return tree_map(lift, call() if tape is None else tape.record(call, lowered))


class Stream:
    """All work is done at once, so there is nothing to order."""

    made = 0

    def __init__(self, device=None):
        Stream.made += 1

    def record_event(self):
        return Event()

    def wait_event(self, event):
        pass


class Event:
    def __init__(self, *_, **__):
        pass

    def record(self):
        self.time = time.perf_counter()

    def query(self):
        return True

    def synchronize(self):
        rules.wait("Event.synchronize")

    def elapsed_time(self, end):
        return (end.time - self.time) * 1000


def _device_module():
    module, usual = types.ModuleType(f"torch.{NAME}"), Stream()
    vars(module).update(
        is_available=lambda: True,
        is_initialized=lambda: True,
        _is_in_bad_fork=lambda: False,
        device_count=lambda: 1,
        current_device=lambda: 0,
        set_device=lambda device: None,
        synchronize=lambda device=None: rules.wait("synchronize"),
        manual_seed_all=generator.manual_seed,
        get_rng_state=lambda device=None: generator.get_state(),
        set_rng_state=lambda state, device=None: generator.set_state(state),
        get_amp_supported_dtype=lambda: [torch.bfloat16, torch.float16],
        Stream=Stream,
        current_stream=lambda device=None: usual,
        device=lambda device: nullcontext(),
        stream=lambda stream: nullcontext(),
    )
    return module


def _pin(tensor):
    pinned = tensor.clone()
    pinned.untyped_storage().is_pinned_for_twin = True
    return pinned


@cache
def install():
    """Add the device to this process. The libraries that it returns must stay alive."""
    from training.engine import graphs as engine_graphs
    from training.engine import hardware

    _setup_privateuseone_for_python_backend(NAME, _device_module())
    operations, others = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    others.fallback(_dispatch, "PrivateUse1")
    for name in VIEWS:
        operations.impl(
            name, partial(getattr(aten, name).default.redispatch, AS_CPU), "PrivateUse1"
        )
    for name in TAKEN_FIRST:
        operations.impl(name, partial(_dispatch, getattr(aten, name).default), "PrivateUse1")
    autocast.register(operations, others)
    # A backend in Python has no pinned memory, streams or events.
    torch.Tensor.pin_memory, torch.Tensor.record_stream, torch.Event = _pin, lambda *_: None, Event
    torch.autograd.set_multithreading_enabled(False)  # Its thread would outlive the interpreter.
    # Or `Module.to` would make new parameters, and untie those that are tied, unlike on CUDA.
    torch.__future__.set_swap_module_params_on_conversion(True)
    engine_graphs.BACKENDS[NAME] = graphs.Backend
    hardware.is_mps = lambda device: torch.device(device).type == NAME and rules.state.is_mps
    return operations, others
