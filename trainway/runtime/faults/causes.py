"""The kinds of failure that a log can show, and what to do about each."""

from __future__ import annotations

import re
from typing import NamedTuple


class Cause(NamedTuple):
    """A known kind of failure, with the pattern that finds it in a log."""

    kind: str
    pattern: str
    title: str
    advice: str


DISK_FULL = Cause(
    "disk-full",
    r"No space left on device|Disk quota exceeded|the disk is full",
    "The disk is full",
    "The last good checkpoint is kept. Make room, and resume the run.",
)
CAUSES = (
    Cause(
        "shared-memory",
        r"(/dev/shm/|shared memory|</torch_\w+>).*No space left|insufficient shared memory"
        r"|out of shared memory|creating shared memory segment",
        "/dev/shm is full",
        "Give the container more, as with Docker's --shm-size, or lower train.loader_workers. "
        "For NCCL, env.NCCL_SHM_DISABLE=1 does without it, more slowly.",
    ),
    DISK_FULL,
    Cause(
        "gpu-fault",
        r"uncorrectable (ECC|NVLink) error|GPU has fallen off the bus|GPU is lost|GPU requires reset"
        r"|CUDA.*busy or unavailable|Invalid access of peer GPU memory over nvlink or a hardware error",
        "A GPU is faulty, or held by another program",
        "If it happens again, look at `nvidia-smi -q` and `dmesg` on that node, and tell its "
        "administrator. Then resume the run.",
    ),
    Cause(
        "missing-kernel",
        r"no kernel image is available|HIP error: invalid device function|hipErrorNoBinaryForGpu",
        "torch's build has no kernels for this GPU",
        "Use a build that has. For a V100 or older, set `cuda: 12` in the profile, or pin torch in "
        "the environment.",
    ),
    Cause(
        "missing-compiler",
        r"Failed to find C compiler|No working C\+\+ compiler|InvalidCxxCompiler|Python\.h: No such file",
        "torch.compile needs a C compiler and Python's headers",
        "Install them on the nodes or in the image, or turn train.compile off.",
    ),
    Cause(
        "device-memory",
        r"(CUDA|HIP|XPU|MPS backend)( error:)? out of memory|device is out of memory|CUBLAS_STATUS_ALLOC_FAILED"
        r"|UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY"
        r"|Cuda failure (2 )?'out of memory'",
        "The device is out of memory",
        "Resume with a higher train.accumulation, train.precision=bf16 or train.strategy=fsdp. "
        "In a script, lower the batch size.",
    ),
    Cause(
        "exception",
        r"does not have a deterministic implementation",
        "The model uses an operation that is not deterministic",
        "Replace that layer, or turn train.deterministic off.",
    ),
    Cause(
        "exception",
        r"KeyError: '((LOCAL_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT))'|environment variable \w+ expected",
        "The script needs a launcher's variables, which a lone process does not get",
        "Resume with --set script.rank_variables=true, and put that in the spec.",
    ),
    Cause(
        "exception",
        r"^LeftOutFileError: ",
        "The script needs a file that its copy lacks",
        "Start a new run. Make data a data.source. To copy the file, add the line !PATH to "
        ".trainwayignore; to run without it, add PATH.",
    ),
    Cause(
        "exception",
        r"Weights only load failed",
        "Since 2.6, torch does not load a checkpoint that holds other objects than weights",
        "If the script loads only its own, resume with --set env.TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1.",
    ),
    Cause(
        "host-memory",
        r"\bMemoryError|_ArrayMemoryError|DefaultCPUAllocator: (can't allocate|not enough) memory"
        r"|std::bad_alloc|Cannot allocate memory|oom[-_]kill",
        "The host is out of memory",
        "Resume with fewer ranks on each node or a higher train.accumulation, or ask for more memory.",
    ),
    Cause(
        "driver",
        r"driver on your system is too old|CUDA driver version is insufficient|CUDA driver too old"
        r"|Found no NVIDIA driver"
        r"|Driver/library version mismatch|forward compatibility was attempted"
        r"|unsupported display driver / cuda driver combination",
        "The NVIDIA driver does not fit torch's build",
        "`nvidia-smi` on the node shows the newest CUDA that its driver runs. Use a build of torch "
        "for that: set `cuda: 12` in the profile, or pin it in the environment.",
    ),
    Cause(
        "missing-package",
        r"ModuleNotFoundError|ImportError(?!: cannot import name)|No module named",
        "A package is missing",
        "Install it, or add it to the file in environment.requirements; then resume the run.",
    ),
    Cause(
        "killed",
        r"DataLoader worker \(pid.*(is killed by signal|exited unexpectedly)",
        "A data loader's worker has died",
        "If it happens again, use fewer workers, or ask for more memory.",
    ),
    Cause(
        "non-finite",
        r"non-finite|returned nan values",
        "Training has diverged",
        "Lower the learning rate, or clip the gradient.",
    ),
    Cause(
        "storage",
        r"Stale file handle|Transport endpoint is not connected|Cannot send after transport endpoint"
        r"|Cannot read the checkpoint",
        "The shared storage has failed",
        "Check that all nodes still reach it. Then resume the run.",
    ),
    Cause(
        "transport",
        r"srun: error: .*(Unable to contact slurm controller|Socket timed out|Zero Bytes"
        r"|Unable to confirm allocation|already completing or completed|has expired)",
        "Slurm could not start the ranks",
        "Check that the nodes reach Slurm's controller. Then resume the run.",
    ),
    Cause(
        "rendezvous",
        r"Rendezvous\w*Error|rendezvous failed|DistStoreError|DistNetworkError|EADDRINUSE"
        r"|client socket has (timed out|failed)|connectFullMesh|process is utilizing it",
        "The rendezvous of the ranks failed",
        "Check that the nodes reach each other, and any compute.rendezvous_endpoint. "
        "GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME choose the network.",
    ),
    Cause(
        "transport",
        r"NCCL (error|communicator was aborted)|nccl(System|Internal|Remote|UnhandledCuda)Error"
        r"|Watchdog caught collective operation timeout",
        "NCCL has failed",
        "Set env.NCCL_DEBUG=INFO for details, and check NCCL_SOCKET_IFNAME, NCCL_IB_HCA and the "
        "node's GPUs.",
    ),
    Cause(
        "transport",
        r"UCX +(ERROR|FATAL)|pml_ucx\.c:\d+ +Error|ucp_\w+\(?\)? failed",
        "UCX has failed",
        "Check UCX_NET_DEVICES and UCX_TLS against `ucx_info -d`, and that `ulimit -l` is unlimited.",
    ),
)
_TRACEBACK = re.compile(r"^Traceback \(most recent call last\):\n(?:[ \t].*\n|\n)*(\S.*)", re.M)
_EXCEPTION = re.compile(r"^((?:[A-Za-z_][\w.]*(?:Error|Exception|BadInput)|Cannot run)\b.*)", re.M)
# What torch says when another rank has died first.
_LOST_PEER = re.compile(
    r"(gloo|c10d|DistNetworkError).*(by peer|Broken pipe|likely closed)|by peer \[|remote process exited"
)
LAST_LINES = 12
MAX_LINES_AFTER = 40  # An exception that more lines follow was survived.


def lost_a_peer(log: str) -> bool:
    """Tell whether a log ends with torch's complaint that another rank has gone."""
    return bool(_LOST_PEER.search(_ending(log)))


def _fatal_exception(log: str) -> re.Match[str] | None:
    found = [*_TRACEBACK.finditer(log), *_EXCEPTION.finditer(log)]
    last = max(found, key=lambda match: match.start(1), default=None)
    return last if last and log.count("\n", last.end()) <= MAX_LINES_AFTER else None


def last_exception(log: str) -> str | None:
    """Return the line of the exception that ended the program, if a log has one."""
    return match[1][:1000] if (match := _fatal_exception(log)) else None


def recognise(log: str) -> tuple[Cause, str] | None:
    """Find a known cause at the end of a log, and return it with the line that shows it."""
    ending = _ending(log)
    for cause in CAUSES:
        for line in ending.splitlines():
            if re.search(cause.pattern, line):
                return cause, line.strip()[:1000]
    return None


def _ending(log: str) -> str:
    """Return a log from its last exception on, so that warnings and errors that were survived do not count."""
    match = _fatal_exception(log)
    return log[match.start(1) :] if match else "\n".join(log.splitlines()[-LAST_LINES:])
