"""Proving a cluster's profile with a small job on two nodes."""

from collections.abc import Callable
from dataclasses import replace

from trainway.core.progress import silent
from trainway.environments.definition import define
from trainway.runtime.job import Topology
from trainway.spec import model
from trainway.spec.model import Compute
from trainway.targets import launcher_settings
from trainway.targets.checks import Checks, Finding, in_turn
from trainway.targets.cluster import batch_script
from trainway.targets.cluster.batch_system import Request
from trainway.targets.cluster.environments import ClusterEnvironments
from trainway.targets.cluster.storage import ClusterStorage
from trainway.targets.remote import trial_job
from trainway.targets.remote.trial_job import SECONDS

REMEDY = "Check the profile's modules and env, above all GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME."
QUESTIONS = {
    "slurm": ("sinfo --version", "sinfo -e -o '%P %l %D %c %m %G %a'", "srun --mpi=list"),
    "pbs": (
        "qstat --version",
        "qstat -Q -f | grep -E 'Queue:|_min|_max|max_|route_dest|queue_type'",
    ),
}
EVERYWHERE = ("uname -srm", "python3 --version", "ulimit -u", "mpiexec --version | head -n 3")
JOB_FILES = r"/(job\.sh|runner\.log|found\.json|exit\.json|rank-\d+\.log)$"
MAX_BYTES = 8000  # of each answer or file


def cluster_checks(check: Callable[[Request], None], environments: ClusterEnvironments) -> Checks:
    """Build the checks of the scheduler, the storage, the environment and an all-reduce."""
    profile, jobs, files = environments.profile, environments.scheduler, environments.storage
    launcher = profile.launcher or "torchrun"
    compute = Compute(nodes=2, processes_per_node=1, launcher=launcher, time_limit=f"{SECONDS}s")
    topology = Topology(2, 1, 1, profile.node_for(compute).device)
    needs = ["torch", "numpy", *launcher_settings.packages(compute)]
    definition = define(model.Environment(), needs, files.home)

    def scheduler() -> Finding:
        asked = batch_script.request_of(profile, topology, launcher, SECONDS, {})
        request = jobs.fitted(asked, is_short=True)
        check(request)
        size = "two nodes" if request.nodes == 2 else f"{request.nodes} nodes, its queue's least"
        return Finding(f"{profile.kind} would take a job on {size}")

    def storage() -> Finding:
        files.library()
        return Finding(f"{profile.storage} takes files")

    def environment() -> Finding:
        built = environments.build(definition, compute, silent)
        torch = next(pin for pin in built.packages if pin.startswith("torch=="))
        return Finding(f"{built.python} imports {torch} on a node")

    def all_reduce() -> Finding:
        python, _ = environments.locate(definition)
        job = trial_job.all_reduce_job(files, python, topology, compute)
        return trial_job.run_all_reduce(jobs, files, replace(job, env=profile.env), REMEDY)

    return in_turn(scheduler, storage, environment, all_reduce)


def cluster_evidence(files: ClusterStorage) -> dict[str, str]:
    """Collect what the login node says of the site, and the files of the latest check's jobs."""
    found, set_up = {}, batch_script.set_up(files.profile)
    for question in (*QUESTIONS[files.profile.kind], *EVERYWHERE):
        done = files.site.run("bash", "-c", "\n".join([*set_up, question]))
        found[question] = (done.out + done.err)[:MAX_BYTES]
    for pattern in ("environments/trial-*", "doctor/*"):
        listing = files.site.run("sh", "-c", f'cd "$0" && ls -dt {pattern}', files.path("")).out
        for folder in listing.splitlines()[:1]:
            for name, size in sorted(files.sizes(files.path(folder), JOB_FILES).items()):
                content = files.read(files.path(f"{folder}/{name}"), max(0, size - MAX_BYTES))
                found[f"{folder}/{name}"] = content.decode(errors="replace")
    return found
