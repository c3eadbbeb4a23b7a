import re
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.errors import raises
from tests.support.sources import write
from tests.support.specs import project
from trainway.pipeline.preview import preview
from trainway.pipeline.start import draft
from trainway.recipes.script import command, hints
from trainway.spec.issues import InvalidSpec


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("python trian.py", "Did you mean train.py?"),
        ("python train.py {lrr}", "nothing fills {lrr}. Did you mean lr?"),
        ("python train.py {data}", "nothing fills {data}"),
        ("python train.py > log", "no shell"),
        ("A=1 python train.py", "under `env`"),
        (
            "mpirun -n 2 python train.py",
            '"python train.py", and `compute: {launcher: mpiexec, processes_per_node: 2}`',
        ),
        ("torchrun --nnodes=1:4 train.py", "1:4 is not a count"),
        ("torchrun --standalone", "it names no script"),
        ("torchrun --nproc-per-node 2 trian.py", "Did you mean train.py?"),
        ("accelerate launch --num_processes 3 --num_machines 2 train.py", "cannot be shared"),
        ("python 'train.py", "no closing quotation"),
    ],
)
def test_mistakes_in_a_command(home, tmp_path, line, words):
    spec = project(tmp_path / "code", "", script={"command": line, "params": {"lr": 1}})
    with pytest.raises(InvalidSpec) as caught:
        draft(home, str(spec), None, ["train.epochs=2"], "id")
    assert words in str(caught.value)
    assert "train.epochs = 2: this has no effect" in str(caught.value)


@given(st.text(), st.text(st.characters(exclude_characters="{\\")))
def test_a_value_stays_one_argument(value, literal):
    line = f'tool --x={{x}} {shlex.quote(literal)} \'{{"a": {{"b": 1}}}}\' {{{{x}}}}'
    assert command.fill_command(line, {"x": value}, "") == [
        "tool",
        f"--x={value}",
        literal,
        '{"a": {"b": 1}}',
        "{x}",
    ]


def test_a_misspelt_parameter_is_pointed_out(home, tmp_path):
    script = {"command": "python train.py {lr}", "params": {"lr": 1}}
    spec = str(project(tmp_path / "own", "", script=script))
    assert preview(home, spec, None, ["script.params.rate=2"]).warnings == [
        "script.params.rate has no effect: script.command has no {rate}."
    ]
    for setting in ("lr=2", "sweep.space={lr: [1, 2]}", "sweep=null"):
        with raises("spec.invalid", "script.params.lr"):
            draft(home, spec, None, [setting], "RUN", "sweep")


def previewed(home, folder, source, command="python train.py", *overrides, **script):
    spec = project(folder, source, script={"command": command, "params": {"n": 2}} | script)
    return preview(home, str(spec), None, ["compute.device=cpu", *overrides])


@pytest.mark.parametrize(
    ("line", "launcher", "arguments"),
    [
        ("torchrun --standalone --nproc_per_node=2 train.py --lr 1", "torchrun", []),
        ("torchrun --master-port 29500 --nproc-per-node {n} train.py --lr 1", "torchrun", []),
        ("python3.12 -m torch.distributed.run --nnode 1 --nproc 2 train.py --lr 1", "torchrun", []),
        ("python3 -m torch.distributed.run --nproc_per_node 2 train.py --lr 1", "torchrun", []),
        (
            "accelerate launch --multi_gpu --num_processes 2 --mixed_precision no train.py --lr 1",
            "accelerate",
            ["--mixed_precision=no"],
        ),
    ],
)
def test_a_launcher_in_the_command_becomes_settings(home, tmp_path, line, launcher, arguments):
    found = previewed(home, tmp_path / "code", "", line)
    compute = found.spec["compute"]
    assert (found.compute.ranks, found.program[1:]) == (2, ["train.py", "--lr", "1"])
    assert (compute["launcher"], compute["launcher_args"]) == (launcher, arguments)


SPAWNS = """
import os, torch.distributed as dist, torch.multiprocessing as mp
def work(rank):
    dist.init_process_group("gloo", rank=rank, world_size=2)
if __name__ == "__main__":
    mp.spawn(work, nprocs=2)
"""
EITHER_WAY = SPAWNS.replace(
    "mp.spawn", "work(int(os.environ['RANK'])) if 'RANK' in os.environ else mp.spawn"
)
LIGHTNING = "import lightning as L\nL.Trainer(%s)"


@pytest.mark.parametrize(
    ("source", "count", "starts_them"),
    [
        (SPAWNS, 2, True),
        (SPAWNS.replace("nprocs=2", "nprocs=count"), 1, True),
        (f"from lightning import seed_everything{SPAWNS}", 2, True),
        (EITHER_WAY, 1, None),
        (SPAWNS.replace(", rank=rank, world_size=2", ""), 1, None),
        (LIGHTNING % "devices=2", 2, None),
        (LIGHTNING % "devices=args.devices", 1, None),
        (LIGHTNING % "devices=2, strategy='ddp_spawn'", 2, True),
        ("this is not Python", 1, None),
    ],
)
def test_the_source_says_who_starts_how_many_ranks(home, tmp_path, source, count, starts_them):
    found = previewed(home, tmp_path / "code", source)
    assert found.compute.processes_per_node == count
    assert found.spec["script"].get("starts_ranks") == starts_them
    assert ("torch.distributed.run" in found.launcher) == (count > 1 and not starts_them)


@pytest.mark.parametrize(
    ("source", "line", "setting", "words"),
    [
        (
            "",
            "torchrun --nproc_per_node 2 train.py {n}",
            "compute.processes_per_node=3",
            "asks for 2",
        ),
        (LIGHTNING % "devices=2", "train.py", "compute.processes_per_node=3", "Set this to 2"),
        (SPAWNS, "train.py", "compute.nodes=2", "script.starts_ranks=true"),
        ("", "train.py", "script.metrics.loss=loss: [0-9.]+", "one pair of brackets"),
        ("", "train.py", "script.metrics.loss=loss: ([0-9.]+", "not a regular expression"),
        ("", "train.py", "script.resume=--resume {checkpoint}", "script.resume needs this"),
        ("", "train.py", "script.checkpoints=/scratch/ckpt", "only this run uses"),
        ("", "train.py", "script.checkpoints={outptu}/ckpt", "Did you mean output?"),
        ("", "train.py", "script.load=trian:load", "Did you mean train?"),
        ("def load_model(): ...", "train.py", "script.load=train:load", "Did you mean load_model?"),
    ],
)
def test_settings_that_cannot_work_are_refused(home, tmp_path, source, line, setting, words):
    with raises("spec.invalid", words):
        previewed(home, tmp_path / "code", source, line, setting)


@pytest.mark.parametrize("line", ["python train.py -m resnet", "python -m train", "python -m tool"])
def test_the_file_that_a_command_runs_is_read(home, tmp_path, line):
    write(tmp_path / "code/tool/__main__.py", SPAWNS)
    assert previewed(home, tmp_path / "code", SPAWNS, line).spec["script"]["starts_ranks"]


def test_suggested_patterns_find_each_metric_and_no_other():
    output = b"lr 0.01\nEpoch 3 | loss=1.5e-2 | val loss: 0.25 val_accuracy 0.75 \x1b[1maccuracy:\x1b[0m  0.9"
    line = hints.lines_in(output + b"\n")
    text = "\n".join(text for text, _ in line)
    patterns = hints.suggested_patterns(output, "accuracy")
    assert {name: re.findall(pattern, text) for name, pattern in patterns.items()} == {
        "accuracy": ["0.9"],
        "val_accuracy": ["0.75"],
        "loss": ["1.5e-2"],
    }
    assert "TensorBoard" in hints.no_metrics(b"Done.\n", "accuracy")
