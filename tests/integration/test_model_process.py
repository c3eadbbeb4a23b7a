import asyncio
from types import SimpleNamespace

import pytest

from app.serve.model_process import ModelCrashed, ModelProcess


def test_a_model_numbers_gpus_as_the_queue_does(tmp_path):
    (python := tmp_path / "python").write_text(
        f"#!/bin/sh\necho $CUDA_DEVICE_ORDER >{tmp_path}/seen"
    )
    python.chmod(0o755)
    servable = SimpleNamespace(python=str(python), package="", library="", version=1)
    with pytest.raises(ModelCrashed):
        asyncio.run(ModelProcess(servable, "cuda:1", 1, 1).start())
    assert (tmp_path / "seen").read_text() == "PCI_BUS_ID\n"
