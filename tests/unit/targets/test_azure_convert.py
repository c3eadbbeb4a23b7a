import json
from pathlib import Path

import pytest

from app.cli.main import main
from tests.support.errors import raises
from trainway.pipeline.validation import load_spec
from trainway.targets.azure.convert import Conversion

OLD_JOB = r"""
$schema: https://azuremlschemas.azureedge.net/latest/commandJob.schema.json
experiment_name: old pets
code: {local_path: src}
command: >-
  torchrun --nnodes ${{azureml.distributed.nodes}} --nproc_per_node=4 --master_addr $MASTER_ADDR \
  train.py --data ${{inputs.images}} --lr ${{ inputs.lr }} --note "a b" --out ${{outputs.model}}
inputs:
  images: {dataset: "azureml:pets:2"}
  lr: 1e-3
outputs: {model: {type: uri_folder}}
environment: {build: {local_path: docker}}
compute: azureml:gpus
resources: {instance_count: 2}
distribution: {type: pytorch, process_count_per_node: 1}
services: {tensorboard: {type: tensor_board}}
"""


def test_an_old_jobs_yaml_becomes_a_spec(tmp_path, capsys):
    (tmp_path / "job.yml").write_text(OLD_JOB)
    assert main(["convert", "job.yml", "--output", "spec.yaml", "--json"]) == 0
    notes = " ".join(json.loads(capsys.readouterr().out)["notes"])
    for named in (
        "code.local_path",
        "images.dataset",
        "build.local_path",
        "process_count_per_node",
        "services",
        "gpus",
    ):
        assert named in notes
    spec = load_spec("spec.yaml")
    assert (
        spec.script.command == "python train.py --data {data} --lr {lr} --note 'a b' --out {output}"
    )
    assert (spec.name, spec.data.source, spec.script.params) == (
        "old-pets",
        "azureml:pets:2",
        {"lr": "1e-3"},
    )
    assert (spec.compute.nodes, spec.compute.processes_per_node) == (2, 4)
    assert (spec.script.code, spec.environment.dockerfile) == (
        str(tmp_path / "src"),
        str(tmp_path / "docker/Dockerfile"),
    )


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (
            "accelerate launch --use_deepspeed train.py ${{inputs.batch-size}}",
            "python train.py {batch-size}",
        ),
        ("torchrun --no-python run.sh", "bash run.sh"),
        (
            "python -m torch.distributed.launch --nproc_per_node 2 -m pkg.train",
            "python -m pkg.train",
        ),
        ("pip install x && python train.py", "&&"),
        ("pip install x\npython train.py", "a second line"),
        ("python train.py $RANK", "$"),
    ],
)
def test_a_command_is_converted_or_refused(command, expected):
    Path("job.yml").write_text(
        json.dumps({"command": command, "inputs": {"batch-size": {"default": 4}}})
    )
    if expected.startswith(("python", "bash")):
        assert Conversion(Path("job.yml"), Path()).spec["script"]["command"] == expected
    else:
        with raises("azure.shell_in_command", expected):
            Conversion(Path("job.yml"), Path())
