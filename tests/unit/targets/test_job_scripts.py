"""Writing what Slurm and PBS read."""

import pytest

from tests.support.errors import raises
from tests.support.paths import SUPPORT
from tests.support.targets import rendered
from trainway.pipeline.preview import preview
from trainway.targets.cluster import adhoc_jobs
from trainway.targets.cluster.batch_system import Request
from trainway.targets.kinds import EXAMPLES

SCRIPTS = {
    "gpu-cluster": ["environment.image=nvcr.io#nvidia/pytorch:26.10-py3"],
    "cpu-cluster": [f"environment.conda={EXAMPLES / 'cpu-environment.yml'}", "compute.backend=mpi"],
    "pbs-site": ["compute.launcher=accelerate"],
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_example_profiles_render_as_checked_in(home, name):
    text = rendered(home, EXAMPLES / f"{name}.yaml", *SCRIPTS[name])
    assert text == (SUPPORT / f"scripts/{name}.sh").read_text()


@pytest.mark.parametrize(
    ("target", "setting", "code", "named"),
    [
        ("local", "environment.image=a/b", "spec.invalid", "a/b"),
        ("local", "compute.launcher=srun", "spec.invalid", "compute.launcher"),
        (
            EXAMPLES / "cpu-cluster.yaml",
            "environment.image=a/b",
            "spec.invalid",
            "container: pyxis",
        ),
        (
            EXAMPLES / "cpu-cluster.yaml",
            "compute.processes_per_node=auto",
            "spec.invalid",
            "128 ranks",
        ),
    ],
)
def test_what_a_target_cannot_do_is_refused_first(home, target, setting, code, named):
    with raises(code, named):
        preview(home, "digits", str(target), [setting])


def test_flags_overrule_a_scripts_directives_and_the_rest_stay():
    request = Request(nodes=4, seconds=90)
    script = "#!/bin/sh\n#SBATCH -N 2 -A lab # why\n#SBATCH --time 5\n#SBATCH -J 'a b'\necho\n#SBATCH -N 9\n"
    assert adhoc_jobs.for_script("slurm", request, script, "job.sh", None).splitlines()[1:] == [
        "#SBATCH -A lab",
        '#SBATCH -J "a b"',
        "#SBATCH --nodes=4",
        "#SBATCH --time=00:01:30",
        "echo",
        "#SBATCH -N 9",
    ]
    script = "#PBS -l select=2:ncpus=8:mpiprocs=2,walltime=1:00:00\n#PBS -N x -V\necho"
    assert adhoc_jobs.for_script("pbs", request, script, "job.sh", None).splitlines()[1:-1] == [
        "#PBS -N x",
        "#PBS -V",
        "#PBS -l select=4:ncpus=8:mpiprocs=2",
        "#PBS -l place=scatter",
        "#PBS -l walltime=00:01:30",
    ]
    script = "#!/bin/sh\n#SBATCH -J a -n 1\n#SBATCH hetjob\n#SBATCH -n 2\necho\n"
    assert adhoc_jobs.for_script("slurm", Request(), script, "job.sh", None) == script
    script = "#SBATCH -J a --gpus-per-node=2 --gres=tmp:10G -n 2\n"
    assert adhoc_jobs.for_script("slurm", Request(gpus_per_node=1), script, "j", None).splitlines()[
        1:
    ] == [
        "#SBATCH -J a",
        "#SBATCH -n 2",
        "#SBATCH --gres=gpu:1,tmp:10G",
    ]
    with raises("slurm.too_few_tasks", "2 tasks", "4 nodes"):
        adhoc_jobs.for_script("slurm", request, script, "job.sh", None)
    with raises("pbs.single_job_array", "--array"):
        adhoc_jobs.for_command("pbs", Request(array="0-0"), ["true"], None)
