"""The usual failures of GPUs each have a diagnosis. The lines are as torch, NCCL and Triton word them."""

import pytest

from training.programs.probe import has_kernels
from trainway.runtime.faults import causes, diagnosis


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        ("gpu-fault", "torch.AcceleratorError: CUDA error: uncorrectable ECC error encountered"),
        (
            "gpu-fault",
            "RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable",
        ),
        (
            "missing-kernel",
            "RuntimeError: CUDA error: no kernel image is available for execution on the device",
        ),
        (
            "missing-compiler",
            "torch._inductor.exc.InductorError: RuntimeError: Failed to find C compiler.",
        ),
        (
            "shared-memory",
            "RuntimeError: unable to write to file </torch_71_2_0>: No space left on device (28)",
        ),
        (
            "shared-memory",
            "RuntimeError: unable to allocate shared memory(shm) for file </torch_1_2_3>: No space left on device (28)",
        ),
        (
            "shared-memory",
            "torch.distributed.DistBackendError: NCCL error in: x.cpp:1, unhandled system error\nLast error:\n"
            "Error while creating shared memory segment /dev/shm/nccl-a1 (size 9637888), error: No space left on device",
        ),
        ("disk-full", "OSError: [Errno 28] No space left on device"),
    ],
)
def test_a_failure_has_its_kind_and_only_a_fault_of_hardware_is_retried(kind, line):
    assert (
        causes.recognise(f"Traceback (most recent call last):\n  File x\n{line}\n")[0].kind == kind
    )
    assert (kind in diagnosis.TRANSIENT_KINDS) == (kind == "gpu-fault")


@pytest.mark.parametrize(
    ("capability", "built_for", "runs"),
    [
        ((7, 0), ["sm_75", "sm_80", "sm_120"], False),
        ((8, 9), ["sm_75", "sm_86"], True),
        ((12, 0), ["sm_80", "sm_90a"], False),
        ((12, 1), ["sm_90", "compute_90"], True),
    ],
)
def test_a_build_runs_on_the_cards_that_it_has_kernels_for(capability, built_for, runs):
    assert has_kernels(capability, built_for) == runs
