"""What differs between one site's nodes and another's."""

import pytest

from tests.support.errors import raises
from trainway.core import parallel
from trainway.environments import cuda
from trainway.environments.definition import Definition
from trainway.maintenance.site_report import redact_report
from trainway.runtime import rank_files
from trainway.runtime.faults import causes, node_checks
from trainway.tracking.mlflow_store import require_aliases


def test_a_pbs_node_takes_its_own_gpus_from_the_hooks_file(tmp_path):
    (tmp_path / "1.pbs.env").write_text("A=1\nCUDA_VISIBLE_DEVICES=GPU-c\\,GPU-d\n")
    env = {"PBS_NODEFILE": str(tmp_path / "1.pbs"), "CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b"}
    node_checks.restore_node_gpus(env, "GPU-a,GPU-b")
    assert env["CUDA_VISIBLE_DEVICES"] == "GPU-c,GPU-d"
    node_checks.restore_node_gpus(env | {"PBS_NODEFILE": "absent"}, "GPU-a,GPU-b")
    assert env["CUDA_VISIBLE_DEVICES"] == "GPU-c,GPU-d"


def test_the_folder_that_is_polled_has_only_the_first_nodes_files(tmp_path):
    attempt = tmp_path / "attempts/0001"
    rank_files.prepare(attempt, 64)
    for rank in range(128):
        folder, code = rank_files.node_folder(attempt, rank // 2), -9 * (rank == 77)
        (folder / f"rank-{rank}.exit.json").write_text(f'{{"code": {code}}}')
        rank_files.mark_ended(attempt, folder, rank, code)
    assert len(list(attempt.parent.rglob("*.json"))) == 2
    assert list(rank_files.by_rank(attempt, "exit.json")) == list(range(128))
    assert sorted(rank_files.exit_codes(attempt)) == [-9] + [0] * 127


def test_a_driver_that_is_too_old_is_named():
    log = "RuntimeError: The NVIDIA driver on your system is too old (found version 12080)."
    assert causes.recognise(log)[0].kind == "driver"


@pytest.mark.parametrize(
    ("text", "needs", "version", "limit"),
    [
        ("", ("torch>=2.8",), 12, "torch<2.11"),
        ("lightning", (), 12, "torch<2.11"),
        ("", ("torch",), 13, None),
        ("torch==2.13.0", ("torch",), 12, None),
        ("scipy", ("numpy",), 12, None),
    ],
)
def test_torch_is_limited_only_where_the_user_has_not_chosen(tmp_path, text, needs, version, limit):
    (file := tmp_path / "requirements.txt").write_text(text)
    assert (
        cuda.limit_on_torch(Definition("", needs=needs, files={file.name: file}), version) == limit
    )


def test_a_limit_on_threads_limits_the_workers_of_a_large_login_node(tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(256))
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("0::/user")
    (tmp_path / "sys/fs/cgroup/user").mkdir(parents=True)
    (tmp_path / "sys/fs/cgroup/user/pids.max").write_text("128\n")
    assert parallel.usable_cores(tmp_path) == 2


@pytest.mark.parametrize("uri", ["databricks", "databricks://work", "azureml://north.test/mlflow"])
def test_a_registry_without_aliases_is_refused(uri):
    with raises("mlflow.unsupported_registry", "MLFLOW_TRACKING_URI"):
        require_aliases(uri)


def test_a_report_names_nobody():
    settings = {"ssh": ["-p", "kim@login.lab.test"], "account": "p-77", "storage": "/scratch/kim/t"}
    text = (
        "kim at login.lab.test (10.1.2.3) -A p-77 /scratch/kim/t/runs HF_TOKEN='a b' torch==2.8.0.1"
    )
    expected = "<ssh> at <ssh> (<address>) -A <account> <storage>/runs HF_TOKEN=*** torch==2.8.0.1"
    assert redact_report(text, settings, list(settings)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("MASTER_ADDR=10.1.2.3", "MASTER_ADDR=<address>"),
        (
            "at fd00:10:96::1 since 12:30:05 in std::bad_alloc",
            "at <address> since 12:30:05 in std::bad_alloc",
        ),
        ("login --password hunter2", "login --password ***"),
        ('User "jane" cannot', 'User "<user>" cannot'),
        ("https://api.lab.test:6443 (host='api.lab.test')", "https://<host>:6443 (host='<host>')"),
    ],
)
def test_a_report_hides_addresses_however_they_are_written(text, expected):
    assert redact_report(text, {}, []) == expected


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        ("torch>=2.0", "torch<2.11"),
        ("torchvision >= 0.15  # a<b", "torch<2.11"),
        ("torch>=2,!=2.3.0", "torch<2.11"),
        ("torch>=2.12", None),
        ("torch>=2,<3", None),
        ("- pytorch=2.5", None),
    ],
)
def test_a_mere_lower_bound_does_not_choose_the_build_of_torch(line, limit, tmp_path):
    (file := tmp_path / "requirements.txt").write_text(f"{line}\n")
    assert cuda.limit_on_torch(Definition("", files={file.name: file}), 12) == limit
