"""A device's memory, peak FLOP/s and kernels."""

from __future__ import annotations

import os

import torch

# Dense 16-bit TFLOP/s by NVIDIA's data sheets. The first name that a device's own contains counts.
PEAK_TERAFLOPS = {
    "H100 PCIe": 756,
    "H100 NVL": 835,
    "H100": 989,
    "H200 NVL": 835,
    "H200": 989,
    "A100": 312,
    "L40S": 362,
    "L40": 181,
    "L4": 121,
    "V100": 125,
    "T4": 65,
}


def is_mps(device: torch.device | str) -> bool:
    """Tell whether a device is a Mac's, which shares the host's memory and has no streams."""
    return torch.device(device).type == "mps"


def free_memory(device: torch.device) -> int:
    """Return a device's free bytes. One that shares the host's memory counts half of that."""
    if device.type in ("cuda", "xpu"):
        return getattr(torch, device.type).mem_get_info(device)[0]
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2  # It shares the host's.


def peak_flops(device: torch.device, dtype: torch.dtype) -> float | None:
    """Return the device's peak 16-bit FLOP/s, or None if that is unknown or does not apply."""
    if device.type != "cuda" or dtype == torch.float32:
        return None
    return peak_flops_of(torch.cuda.get_device_name(device))


def peak_flops_of(name: str) -> float | None:
    """Look up the peak 16-bit FLOP/s of a GPU by its name. A MIG slice has none."""
    words = f" {name.replace('-', ' ')} "
    known = (peak for model, peak in PEAK_TERAFLOPS.items() if f" {model} " in words)
    return None if " MIG " in words else next((peak * 1e12 for peak in known), None)


def has_fast_bf16_on_cpu() -> bool:
    """Tell whether the CPU has AMX or AVX-512 instructions for bf16. oneDNN also accepts bf16 on
    CPUs that only emulate it.
    """
    return torch.cpu._is_amx_tile_supported() or torch.cpu._is_avx512_bf16_supported()


def choose_kernels(deterministic: bool) -> None:
    """Choose between deterministic kernels and cuDNN's autotuning.

    Call it before the first matrix product, which reads cuBLAS's variable.
    """
    torch.backends.cudnn.benchmark = not deterministic  # Timing may choose otherwise next time.
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
        # Nothing here reads an empty tensor, and filling each one costs a kernel.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
