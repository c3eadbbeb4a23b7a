"""Whole runs on one device."""

import json
from pathlib import Path

import pytest
import torch

from tests.support import faults
from tests.support.processes import cli, wait_for
from tests.support.recipes import RECIPES, VARIANTS, write_spec
from tests.support.runs import driven_beside, predicted, run_stages
from tests.support.specs import small
from trainway.client.runs import RunHandle
from trainway.pipeline.start import open_run
from trainway.runs.jobs import JobFailed
from trainway.runtime import usage

FAST = ["train.cuda_graphs=auto", "train.data_on_device=true", "train.augment=true"]


@pytest.fixture
def home(home):
    """Its jobs do not wait for pytest's other workers, which hold memory on the GPU."""
    (home / "targets").mkdir()
    (home / "targets/local.yaml").write_text("{kind: local, share_gpus: true}")
    return home


def on(device):
    return [f"compute.device={device}", "compute.processes_per_node=1", "compute.threads=2"]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("recipe", ["image", "multi-label", "language", "chat", "own"])
def test_a_recipe_learns_and_predicts_there_and_on_a_cpu(
    home, device, recipe, precision, request, tmp_path, monkeypatch
):
    example = (RECIPES | VARIANTS)[recipe].example(tmp_path, request)
    spec = write_spec(tmp_path, recipe, example.spec, ranks=1)
    run = run_stages(home, spec, [*on(device), f"train.precision={precision}"])
    assert (run.read().compute.device, run.read().model.promoted) == (device, True)
    if recipe in ("language", "chat"):
        assert faults.curve(run, "train/tokens_per_second")[-1][1] > 0
    there = predicted(home, "spec", example.inputs)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for row, on_cpu in zip(there, predicted(home, "spec", example.inputs), strict=True):
        assert not row.get("error") and row.keys() == on_cpu.keys()
        assert (row.get("label"), row.get("labels")) == (on_cpu.get("label"), on_cpu.get("labels"))


SCRIPT = """
import json, pathlib, sys, torch, trainway

world, output, dtype = trainway.setup(seed=0), pathlib.Path(sys.argv[1]), getattr(torch, sys.argv[2])
points = torch.randn(256, 2, device=world.device)
labels = (points.sum(1) > 0).long()
model = trainway.wrap(torch.nn.Linear(2, 2))
optimizer = torch.optim.Adam(model.parameters(), 0.1)
for step in range(100):
    with torch.autocast(world.device.type, dtype):
        logits = model(points)
    torch.nn.functional.cross_entropy(logits.float(), labels).backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"Computed {logits.dtype} on {logits.device.type}")
torch.save(trainway.full_state_dict(model), output / "model.pt")
accuracy = (logits.argmax(1) == labels).float().mean().item()
(output / "metrics.json").write_text(json.dumps({"accuracy": accuracy}))
trainway.cleanup()
"""


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_script_gets_the_device(home, device, dtype, tmp_path):
    (folder := tmp_path / "code").mkdir()
    (folder / "train.py").write_text(SCRIPT)
    script = {"command": f"python train.py {{output}} {dtype}"}
    run = run_stages(home, write_spec(folder, "script", {"script": script}, ranks=1), on(device))
    assert run.read().metrics["accuracy"] > 0.95 and run.read().model.promoted
    assert f"Computed torch.{dtype} on {device}" in RunHandle(run).logs()


def test_a_killed_deterministic_run_ends_on_the_same_weights(home, device, request, tmp_path):
    spec = write_spec(tmp_path, "image", RECIPES["image"].long_spec(tmp_path, request), ranks=1)
    settings = [*on(device), *FAST, "train.deterministic=true", "train.epochs=60"]
    calm = run_stages(home, spec, settings)
    run = open_run(home, spec, None, settings)
    ending = driven_beside(run)
    wait_for(lambda: ending.done() or faults.step_saved(run))
    faults.kill_in(
        run, json.loads((run.folder / "train/attempts/0001/rank-0.saver.json").read_text())
    )
    record = ending.result(300)
    assert [attempt.resumed_from_step > 0 for attempt in record.attempts] == [False, True]
    assert record.model.weights_sha256 == calm.read().model.weights_sha256
    assert ("CUDA graphs are not used" in run.log.path.read_text()) == (device == "cpu")


GREEDY = """
import os, torch
from torch import nn

class Net(nn.Sequential):
    def __init__(self, num_classes):
        super().__init__(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(288, num_classes))

    def forward(self, x):
        room = 2**30 * float(os.environ["FITS"]) / len(x)
        if self.training and x.is_cuda:  # The real allocator, which leaves the device to other tests.
            total = torch.cuda.get_device_properties(x.device).total_memory
            torch.cuda.set_per_process_memory_fraction(2**31 / total)
            torch.empty(int(2**61 / room), dtype=torch.uint8, device=x.device)
            torch.cuda.empty_cache()  # or the next small tensor would split that block
        elif self.training and room < 2**30:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        return super().forward(x)
"""


def test_a_device_that_is_out_of_memory_gets_smaller_micro_batches(home, device, colours):
    Path("greedy.py").write_text(GREEDY)
    settings = small(colours, *on(device), "model.name=greedy:Net", "train.deterministic=true")
    record = run_stages(home, "digits", [*settings, "env.FITS=4.5"]).read()
    chosen = run_stages(home, "digits", [*settings, "env.FITS=4.5", "train.accumulation=4"]).read()
    assert [attempt.state for attempt in record.attempts] == ["failed", "failed", "succeeded"]
    assert record.model.weights_sha256 == chosen.model.weights_sha256
    assert "train.accumulation is now 4" in (said := " ".join(record.warnings))
    assert "statistics from 3 samples at a time, and not 12" in said
    with pytest.raises(
        JobFailed, match=r"The device is out of memory.*train\.strategy=fsdp"
    ) as caught:
        run_stages(home, "digits", [*settings, "env.FITS=1", "train.accumulation=3"])
    assert (caught.value.diagnosis["kind"], caught.value.diagnosis["rank"]) == ("device-memory", 0)


def test_a_compiled_model_learns(home, device, colours):
    settings = small(colours, *on(device), "train.compile=true", "train.cuda_graphs=auto")
    assert run_stages(home, "digits", settings).read().metrics["accuracy"] == 1


def test_doctor(home, device):
    found = json.dumps(cli("doctor", home=home.root, env={"TORCH_DEVICE": device}))
    gpus = torch.cuda.device_count() if device == "cuda" else 0
    assert not gpus or f"{gpus} cuda devices" in found
    assert ("on cuda, nccl" if gpus > 1 else "on cpu, gloo") in found


def test_the_use_of_a_node_becomes_curves(device, tmp_path):
    usage.start(tmp_path, 0, device == "cuda", 0)
    file = tmp_path / "usage-0.jsonl"
    values = json.loads(wait_for(lambda: file.exists() and file.read_text()).splitlines()[0])[
        "values"
    ]
    assert ("system/node0/gpu0_memory_megabytes" in values) == (device == "cuda")
    assert values["system/node0/memory_megabytes"] > 0
