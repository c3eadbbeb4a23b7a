"""Checking that this machine can run Trainway. Each check that fails carries its remedy."""

from __future__ import annotations

import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from trainway.core.errors import BadInput, TrainwayError
from trainway.core.extras import install_command
from trainway.core.files import read_json
from trainway.core.home import Home, is_on_network
from trainway.core.privacy import redact
from trainway.environments import snapshots
from trainway.execution.subprocesses import call_subprocess, last_lines, run_logged
from trainway.runtime import fast_start, own_packages
from trainway.servers import prefect_api, private_prefect
from trainway.targets.checks import Checks, Finding, all_reduce_finding
from trainway.targets.kinds import load_profile, open_target
from trainway.targets.local import this_machine
from trainway.tracking import mlflow_store

MIN_FREE_BYTES = 2**30
SECONDS = 120
REINSTALL = "Reinstall torch and torchvision together, from the same index."
MEND_PYTHON = "Set the profile's `python` to an interpreter that has torch, or leave it out."
FREE_THE_HOME = "Free some space, or set TRAINWAY_HOME to another folder."
MEND_STORAGE = "Create the folder or free some space in it, or correct the profile's `storage`."
OF_COLLECTIVES = ("TORCH_", "GLOO_", "NCCL_", "CUDA_")


def checks_for(home: Home, target: str | None) -> Checks:
    """Return a target's own checks if it has any, and otherwise this machine's, as its profile sets it up."""
    profile = load_profile(target or "local", home)
    opened = open_target(profile, home)
    if of_target := opened.doctor_checks():
        return of_target
    is_local = opened.is_this_machine  # A plugin's target may have no checks of its own.
    python = (is_local and profile.python) or sys.executable
    checks: Checks = {
        "torch": partial(_check_torch, home, python),
        "devices": partial(_check_devices, home, python),
        "mpi": _check_mpi,
        "scheduler": _check_scheduler,
        "storage": partial(_check_storage, home.root, FREE_THE_HOME),
        "prefect": partial(_check_prefect, home),
        "mlflow": partial(_check_mlflow, home),
        "all-reduce": partial(_check_all_reduce, home, python, profile.env if is_local else {}),
    }
    if is_local and profile.storage:
        checks["profile-storage"] = partial(_check_storage, Path(profile.storage), MEND_STORAGE)
    return checks


def examine(checks: Checks) -> Iterator[tuple[str, Finding]]:
    """Run the checks in turn, and yield each one's name and finding. An error counts as a failure."""
    for name, check in checks.items():
        try:
            yield name, check()
        except TrainwayError as error:
            yield name, Finding(error.cause, "failed", error.advice or REINSTALL)


def _run_command(*argv: str, **env: str) -> tuple[bool, str]:
    """Run a command, and return whether it succeeded and what it printed."""
    with tempfile.TemporaryDirectory() as empty:
        try:
            done = subprocess.run(
                argv,
                capture_output=True,
                text=True,
                timeout=SECONDS,
                cwd=empty,
                env=os.environ | env,
                stdin=subprocess.DEVNULL,
            )
        except subprocess.TimeoutExpired:
            return False, f"no answer in {SECONDS} s"
    lines = done.stderr.strip().splitlines()[-1:] if done.returncode else []
    return done.returncode == 0, " ".join(lines) or done.stdout.strip()


def _env_for(home: Home, python: str) -> dict[str, str]:
    """Return the variables that let a profile's interpreter import Trainway.

    Raises:
        BadInput: If that interpreter does not exist.
    """
    if python == sys.executable:
        return {}
    if not shutil.which(python):
        cause = f"The profile's python, {python}, does not exist or cannot be run."
        raise BadInput(cause, MEND_PYTHON, code="environment.unusable_python")
    return {"PYTHONPATH": str(snapshots.take_snapshot(home, snapshots.library_files()))}


def _check_torch(home: Home, python: str) -> Finding:
    if _env_for(home, python):  # A script may need no more than torch.
        worked, text = _run_command(python, "-c", "import torch; print(torch.__version__)")
        if worked:
            return Finding(f"torch {text} in {python}")
        return Finding(f"{python} cannot import torch: {text}", "failed", MEND_PYTHON)
    call_subprocess("training.image.catalog", {}, "Importing torch, torchvision and timm")
    names = ("torch", "torchvision", "timm")
    return Finding(", ".join(f"{name} {importlib.metadata.version(name)}" for name in names))


def _check_devices(home: Home, python: str) -> Finding:
    node = this_machine("auto", python, home if _env_for(home, python) else None)
    detail = f"{node.cores} usable cores, {node.memory / 2**30:.0f} GiB"
    wanted = os.environ.get("TORCH_DEVICE") or "auto"
    if wanted.partition(":")[0].lower() not in ("auto", "cpu", node.device):
        return Finding(
            f"TORCH_DEVICE is {wanted}, which torch does not see",
            "failed",
            "Unset it, or check the driver.",
        )
    if node.problem:
        remedy = "Install a build of torch that suits the card and its driver."
        return Finding(f"{detail}; torch cannot use the GPU. {node.problem}", "failed", remedy)
    return Finding(
        f"{detail}, "
        + (f"{node.devices} {node.device} devices" if node.devices else "no accelerator")
    )


def _launch_command(*words: str) -> list[str]:
    return [*own_packages.command("app.cli.main"), "launch", "-n", "2", *words]


def _check_mpi() -> Finding:
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    if not (mpiexec := shutil.which("mpiexec", path=path)):
        return Finding(
            "no mpiexec", "absent", "For MPI, load your site's module or run: pip install mpich"
        )
    program = "from mpi4py import MPI; print('size', MPI.COMM_WORLD.size, *MPI.get_vendor()[:1])"
    worked, text = _run_command(
        *_launch_command("--launcher", "mpiexec", "--", sys.executable, "-c", program),
        TORCH_DEVICE="cpu",  # There may be only one GPU.
    )
    if "No module named 'mpi4py'" in text:
        return Finding(
            f"{mpiexec}, but no mpi4py", "absent", f"For the backend mpi: {install_command('mpi')}"
        )
    if not worked or "size 2" not in text:
        detail = f"two ranks under {mpiexec} did not find each other: {' '.join(text.split())}"
        return Finding(
            detail, "failed", "Put the mpiexec of the MPI that mpi4py loads first on PATH."
        )
    return Finding(
        f"{mpiexec} started two ranks of {text.splitlines()[-1].rpartition('size 2 ')[2]}"
    )


def _check_scheduler() -> Finding:
    for name, submit, question in (
        ("Slurm", "sbatch", ("sinfo", "-h", "-o", "%P")),
        ("PBS", "qsub", ("qstat", "-B")),
    ):
        if shutil.which(submit) and shutil.which(question[0]):
            if name == "Slurm" and not _slurm_is_configured():
                continue
            worked, text = _run_command(*question)
            if worked:
                return Finding(f"{name} answers: {' '.join(text.split())[:200]}")
            remedy = f"Run `{question[0]}` yourself, on a login node; if it fails too, ask the site's administrators."
            return Finding(f"{name} does not answer: {text}", "failed", remedy)
    return Finding("no Slurm or PBS", "absent", "None is needed to train on this machine.")


def _slurm_is_configured() -> bool:
    places = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf")
    is_site_build = not str(shutil.which("sbatch")).startswith(("/usr/bin", "/bin"))
    return (
        is_site_build
        or any(name.startswith("SLURM_") for name in os.environ)
        or any(map(os.path.exists, places))
    )


def _check_storage(root: Path, remedy: str) -> Finding:
    if not root.is_dir():  # A run would create it, also in place of a disk that is not mounted.
        return Finding(f"{root} does not exist", "failed", remedy)
    try:
        with tempfile.TemporaryFile(dir=root) as file:
            file.write(b"0" * 4096)
    except OSError as error:
        return Finding(f"cannot write in {root}: {error.strerror}", "failed", remedy)
    free = shutil.disk_usage(root).free
    detail = f"{root} has {free / 2**30:.1f} GiB free" + (
        ", on a network" if is_on_network(root) else ""
    )
    return Finding(detail) if free > MIN_FREE_BYTES else Finding(detail, "failed", remedy)


def _check_prefect(home: Home) -> Finding:
    prefect_api.prepare_environment()
    known = prefect_api.known_url(home)
    with prefect_api.find_or_start_server(home) as (url, _):
        prefect_api.require_answer(url, home)
    if known:
        where = f"answers at {redact(url)}"
    elif seconds := private_prefect.idle_seconds():
        where = f"answers on the home's private server, which ends after {seconds:g} idle seconds"
    else:
        where = "starts a server for each command"
    return Finding(f"Prefect {importlib.metadata.version('prefect')} {where}")


def _check_mlflow(home: Home) -> Finding:
    mlflow_store.connect(home, uri := mlflow_store.tracking_uri(home))
    return Finding(f"MLflow {importlib.metadata.version('mlflow')} answers at {redact(uri)}")


def _check_all_reduce(home: Home, python: str, of_profile: Mapping[str, str]) -> Finding:
    env = _env_for(home, python)
    node = this_machine("auto", python, home if env else None)
    env |= {name: value for name, value in of_profile.items() if name.startswith(OF_COLLECTIVES)}
    if node.devices - node.busy_devices < 2:
        env["TORCH_DEVICE"] = "cpu"
    remedy = "Check TORCH_BACKEND, GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME, and that a firewall lets local ports be."
    with tempfile.TemporaryDirectory() as folder:
        result, log = Path(folder, "result.json"), Path(folder, "log")
        program = [*fast_start.command(python, "training.programs.all_reduce"), str(result)]
        if run_logged(_launch_command("--", *program), log, "All-reduce", env=env):
            return Finding(f"two ranks failed: {last_lines(log, 1)}", "failed", remedy)
        return all_reduce_finding(read_json(result), remedy)
