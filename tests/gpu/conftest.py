"""`make test-gpu` runs these on CUDA. So that they are known to work, `make test-release` runs them on a CPU."""

import pytest


@pytest.fixture(
    params=[
        pytest.param("cuda", marks=pytest.mark.cuda),
        pytest.param("cpu", marks=pytest.mark.release),
    ]
)
def device(request):
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return request.param


@pytest.fixture(params=[pytest.param("cuda", marks=pytest.mark.cuda), "twin"])
def accelerator(request):
    """For tests below the pipeline, which every test run does on the stand-in device."""
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    yield request.param
    torch.use_deterministic_algorithms(False)
