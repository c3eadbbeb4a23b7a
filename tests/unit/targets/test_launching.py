import json

from tests.support.errors import raises
from trainway.spec.model import Compute
from trainway.targets import foreground_jobs, launcher_settings
from trainway.targets.topology import Node


def test_deepspeed_starts_no_nodes_of_its_own(tmp_path):
    (file := tmp_path / "own.yaml").write_text(
        "distributed_type: DEEPSPEED\n"
        "deepspeed_config: {zero_stage: 2, deepspeed_multinode_launcher: pdsh}"
    )
    given = launcher_settings.for_job(Compute(launcher="accelerate", accelerate_config=str(file)))
    assert json.loads(given["files"]["accelerate.json"])["deepspeed_config"] == {
        "zero_stage": 2,
        "deepspeed_multinode_launcher": "standard",
    }


def test_launch_fits_where_it_runs(tmp_path):
    (tmp_path / "nodes").write_text("a\na\nb\nb\n")
    pbs = foreground_jobs.allocation({"PBS_NODEFILE": str(tmp_path / "nodes")})
    slurm = foreground_jobs.allocation(
        {"SLURM_JOB_ID": "1", "SLURM_JOB_NUM_NODES": "3", "SLURM_JOB_CPUS_PER_NODE": "8(x3)"}
    )
    assert (pbs.launcher, slurm.launcher, foreground_jobs.allocation({}).launcher) == (
        "mpiexec",
        "srun",
        "torchrun",
    )

    def sizes(place, node, *asked):
        topology = foreground_jobs.arrange(place, node, *asked)
        return topology.nodes, topology.processes_per_node, topology.threads

    assert sizes(pbs, Node(8, 0), None, None) == (2, 2, 4)
    assert sizes(slurm, Node(64, 0, "cuda", 4), None, None) == (3, 4, 2)
    assert sizes(slurm, Node(64, 0), 4, 2) == (2, 2, 4)
    with raises("launch.uneven_processes", "7 processes"):
        sizes(slurm, Node(64, 0), 7, None)
