import io
import os
import pickle
import shutil
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save

from tests.support.sources import write
from trainway.runtime import script_checkpoints
from trainway.runtime.job import Job, Topology

with zipfile.ZipFile(_file := io.BytesIO(), "w") as _archive:
    _archive.writestr("data.pkl", "x" * 100)
ZIP, TENSORS, PICKLE = _file.getvalue(), save({"w": np.zeros(8)}), pickle.dumps(list(range(50)))


def trainer(step, with_state=True):
    files = {"config.json": "{}", "model.safetensors": TENSORS, "optimizer.pt": ZIP}
    files |= {"trainer_state.json": "{}"} if with_state else {}
    return {f"output/checkpoint-{step}/{name}": content for name, content in files.items()}


def job_with(folder, pattern, files):
    """The files are written one after another."""
    for second, (name, content) in enumerate(files.items(), 1000):
        os.utime(write(folder / name, content), (second, second))
    options = {"own_checkpoints": {"pattern": pattern, "resume": ["--from={checkpoint}"]}}
    places = {"code": str(folder / "code"), "cwd": str(folder / "work")}
    return Job("run", "train", str(folder), "", "", [], Topology(), options=options, **places)


@pytest.mark.parametrize(
    ("pattern", "files", "expected"),
    [
        ("output/ckpt", {}, None),
        ("work/last.pt", {"work/last.pt": ZIP}, "work/last.pt"),
        ("work/last.pt", {"work/last.pt": ZIP[:-10]}, None),
        ("work/c", {"work/c/9.pt": ZIP, "work/c/10.pt": ZIP, "work/c/11.pt": b""}, "work/c/10.pt"),
        ("work/c", {"work/c/a.pkl": PICKLE, "work/c/b.pkl": PICKLE[:-5]}, "work/c/a.pkl"),
        ("work/c/*", {"work/c/a.pt": ZIP, "work/c/b.pt.tmp": ZIP}, "work/c/a.pt"),
        (
            "work/c",
            {"work/c/a.safetensors": TENSORS, "work/c/b.safetensors": TENSORS[:-1]},
            "work/c/a.safetensors",
        ),
        (
            "work/logs",
            {"work/logs/version_1/checkpoints/step=7.ckpt": ZIP},
            "work/logs/version_1/checkpoints/step=7.ckpt",
        ),
        (
            "output/c",
            {"output/c/last.ckpt": ZIP, "work/hpc_ckpt_1.ckpt": ZIP},
            "work/hpc_ckpt_1.ckpt",
        ),
        ("work/c", {"work/c/last.pt": ZIP, "work/c/model_best.pt": ZIP}, "work/c/last.pt"),
        ("work/c", {"work/c/best.pt": ZIP}, "work/c/best.pt"),
        ("work/c/*", {"work/c/1.pt": ZIP, "work/c/log.csv": "a"}, "work/c/1.pt"),
        ("work/c/*", {"work/c/config.json": "{}"}, None),
        ("work/c", {"work/c/model.pt": ZIP, "work/c/optimizer.pt": ZIP}, "work/c"),
        ("work/c", {"work/c/step_1/a.pt": ZIP, "work/c/step_1/DONE": ""}, "work/c/step_1"),
        ("work/c", {"work/c/step_1/a.pt": ZIP, "work/c/step_1/b.pt": ""}, None),
        ("output", trainer(90) | trainer(100) | trainer(110, False), "output/checkpoint-100"),
        (
            "output",
            trainer(9) | {"output/model.safetensors": TENSORS, "output/trainer_state.json": "{}"},
            "output/checkpoint-9",
        ),
        (
            "output",
            {"output/step_1/a.bin": ZIP, "output/step_1/b.bin": ZIP, "output/step_2/a.bin": ZIP},
            "output/step_1",
        ),
    ],
)
def test_the_newest_complete_checkpoint(tmp_path, pattern, files, expected):
    found = script_checkpoints.newest(job_with(tmp_path, pattern, files))
    assert (found and found.path) == expected


def test_a_log_beside_the_weights_is_no_progress(tmp_path):
    job = job_with(tmp_path, "output", {"output/optimizer.pt": ZIP, "output/log.csv": "a"})
    assert script_checkpoints.newest(job) == (1000, "output", True)


def test_a_checkpoint_that_came_with_the_code_is_not_the_runs(tmp_path):
    job = job_with(tmp_path, "work/last.pt", {"code/last.pt": ZIP})
    shutil.copytree(job.code, job.cwd)
    assert script_checkpoints.newest(job) is None
    assert script_checkpoints.resume_arguments(job, None) == []
    write(tmp_path / "work/last.pt", ZIP)
    arguments = script_checkpoints.resume_arguments(job, script_checkpoints.newest(job).path)
    assert arguments == [f"--from={tmp_path}/work/last.pt"]
