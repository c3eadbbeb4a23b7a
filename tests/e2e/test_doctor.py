import pytest

from tests.support.processes import cli
from trainway.servers.addresses import free_port


@pytest.mark.release
def test_doctor(tmp_path):
    report = cli("doctor")
    checks = {check["name"]: check for check in report["checks"]}
    assert list(checks) == [
        "torch",
        "devices",
        "mpi",
        "scheduler",
        "storage",
        "prefect",
        "mlflow",
        "all-reduce",
    ]
    assert "MPICH" in checks["mpi"]["detail"]
    measured = checks["all-reduce"]["measured"]
    assert (measured["ranks"], measured["correct"], measured["bytes_per_second"] > 0) == (
        2,
        True,
        True,
    )
    nowhere = f"http://127.0.0.1:{free_port()}"
    broken = {"MLFLOW_TRACKING_URI": nowhere, "PREFECT_API_URL": nowhere, "TORCH_BACKEND": "xccl"}
    failed = [c for c in cli("doctor", env=broken, status=1)["checks"] if c["status"] == "failed"]
    assert [(c["name"], bool(c["remedy"])) for c in failed] == [
        (n, True) for n in ("prefect", "mlflow", "all-reduce")
    ]
