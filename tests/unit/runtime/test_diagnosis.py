import json

import pytest

from trainway.runtime.faults import causes
from trainway.runtime.faults.watchdog import Watchdog
from trainway.runtime.job import Job, Topology
from trainway.runtime.runner import Runner


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        (
            "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.",
            "device-memory",
        ),
        ("RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling", "device-memory"),
        ("RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried", "host-memory"),
        (
            "torch.distributed.DistBackendError: NCCL error in: x.cpp\nncclSystemError: x",
            "transport",
        ),
        (
            "[1.2] [n1:7 :0] ib_mlx5_log.c:179  UCX  ERROR Transport retry count exceeded",
            "transport",
        ),
        ("torch.distributed.elastic.rendezvous.api.RendezvousTimeoutError", "rendezvous"),
        ("torch.distributed.DistStoreError: Timed out after 601 seconds waiting", "rendezvous"),
        ("OSError: [Errno 28] No space left on device", "disk-full"),
        ("ImportError: optional, so going on\nValueError: the real one", None),
    ],
)
def test_messages_of_hardware_that_is_not_here(log, kind):
    known = causes.recognise(log)
    assert (known and known[0].kind) == kind


def test_a_machine_that_slept_has_no_hang(tmp_path):
    signs = {"step": 1, "ended": False, "progress": 1, "looks": 1, "collectives": 0, "waiting": 0}
    (tmp_path / "rank-0.heartbeat.json").write_text(json.dumps(signs))
    times = [0, 20, 4000, 4020, 4040, 4060]
    watchdog = Watchdog(tmp_path, 1, 60, lambda: times.pop(0))
    assert [bool(watchdog.hung()) for _ in range(5)] == [False] * 4 + [True]


@pytest.mark.parametrize(
    ("seconds", "saves", "margin"),
    [(60, False, 6), (60, True, 15), (7200, False, 60), (7200, True, 300)],
)
def test_only_ranks_that_can_save_give_up_much_of_an_allocation(
    tmp_path, monkeypatch, seconds, saves, margin
):
    job = Job(
        "run", "train", "", "", "", [], Topology(1, 1), "none", seconds=seconds, scheduler="slurm"
    )
    (tmp_path / "job.json").write_text(job.to_json())
    if saves:
        (tmp_path / "rank-0.saver.json").touch()
    monkeypatch.setenv("TRAINWAY_JOB_ID", "1")
    assert Runner(tmp_path).margin(tmp_path) == margin
