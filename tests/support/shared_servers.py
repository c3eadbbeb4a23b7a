"""A team's Prefect and MLflow servers, on PostgreSQL."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from glob import glob

import httpx
import pytest

from tests.support.paths import BIN
from tests.support.processes import start_cli, wait_for
from trainway.servers.addresses import free_port

SECRET = "team:correct-horse"


@contextmanager
def postgresql():
    if not (found := glob("/usr/lib/postgresql/*/bin")) or os.geteuid():
        pytest.skip("needs Debian's postgresql, and root")

    def run(program, *words):
        subprocess.run([f"{found[0]}/{program}", *words], user="postgres", cwd="/", check=True)

    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, "postgres")
        port = free_port()
        run("initdb", "-D", folder, "--auth=trust", "--encoding=UTF8")
        options = f"-h 127.0.0.1 -p {port} -k {folder}"
        run("pg_ctl", "-D", folder, "-o", options, "-l", f"{folder}/log", "start")
        try:
            for name in ("prefect", "mlflow"):
                run("createdb", "-h", folder, "-p", str(port), name)
            yield f"postgres@127.0.0.1:{port}"
        finally:
            run("pg_ctl", "-D", folder, "-m", "immediate", "stop")


@contextmanager
def server(program, words, health, env):
    port = free_port()
    where = "--host", "127.0.0.1", "--port", port
    process = start_cli(*words, *where, program=BIN / program, env=env, stdout=None, stderr=None)

    def answers():
        assert process.poll() is None
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}{health}").is_success

    try:
        wait_for(answers)
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def shared_servers(tmp_path):
    """Yields what each colleague exports."""
    pytest.importorskip("psycopg2", reason="needs psycopg2-binary")
    with postgresql() as database, ExitStack() as stack:
        settings = {
            "PREFECT_HOME": str(tmp_path / "prefect"),
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"postgresql+asyncpg://{database}/prefect",
            "PREFECT_SERVER_API_AUTH_STRING": SECRET,
            "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
            "PREFECT_SERVER_CSRF_PROTECTION_ENABLED": "true",
            "PREFECT_SERVER_API_DEFAULT_LIMIT": "7",  # so that there are several pages
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        store = [
            "--backend-store-uri",
            f"postgresql+psycopg2://{database}/mlflow",
            "--workers",
            "1",
        ]
        store += ["--artifacts-destination", tmp_path / "artifacts"]
        mlflow = stack.enter_context(server("mlflow", ["server", *store], "/health", settings))
        prefect = stack.enter_context(
            server("prefect", ["server", "start", "--no-ui"], "/api/health", settings)
        )
        yield {
            "PREFECT_API_URL": f"{prefect}/api",
            "PREFECT_API_AUTH_STRING": SECRET,
            "MLFLOW_TRACKING_URI": mlflow,
        }
