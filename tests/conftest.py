import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from tests.support import clusters, kubernetes, pbs_stand_in, ssh_hosts
from tests.support.data import write_images, write_tiny_models
from tests.support.paths import ROOT, SUPPORT
from tests.support.team_server import team_server
from trainway.core.home import Home
from trainway.core.privacy import turn_telemetry_off
from trainway.data.store.versions import Store
from trainway.execution import preloading
from trainway.recipes.data_kinds import register
from trainway.recipes.image.data.shard_packer import pack
from trainway.runtime import fast_start
from trainway.spec.model import Data
from trainway.tracking import mlflow_store

fast_start.collect_rarely()
turn_telemetry_off()
for name in list(os.environ):
    if name.startswith(("PREFECT_API", "MLFLOW_TRACKING", "TRAINWAY_", "WANDB_")):
        del os.environ[name]

# No server outlives its test, and one preloader serves many.
os.environ["TRAINWAY_PREFECT_IDLE_SECONDS"] = "0"
preloading.READ_AFTER_IMPORT = re.compile(f"{preloading.READ_AFTER_IMPORT.pattern}|PYTEST_.*|PWD")

# No test waits in the machine's real queue, or in that of another worker.
_QUEUE = tempfile.TemporaryDirectory(prefix="queue-", ignore_cleanup_errors=True)
os.environ["TRAINWAY_QUEUE_FOLDER"] = _QUEUE.name


# Two workers and their ranks share the cores, and idle OpenMP threads spin.
os.environ.update(OMP_NUM_THREADS="1", OMP_WAIT_POLICY="PASSIVE")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# No test may reach a cluster that its user has.
os.environ["KUBECONFIG"] = os.devnull
os.environ.pop("KUBERNETES_SERVICE_HOST", None)


# Under `nohup` or `&`, children would inherit ignoring the signals that tests send them.
# A handler is not inherited.
for number in (signal.SIGHUP, signal.SIGINT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def new_home(tmp_path_factory):
    """Makes homes whose MLflow database is a copy, since creating one takes seconds."""
    template = Home.open(tmp_path_factory.mktemp("template"))
    mlflow_store.connect(template, mlflow_store.home_store_uri(template))

    def make():
        home = Home.open(tmp_path_factory.mktemp("home") / "my home")
        shutil.copytree(template / "mlflow", home / "mlflow")
        return home

    return make


@pytest.fixture
def home(new_home, monkeypatch):
    made = new_home()
    monkeypatch.setenv("TRAINWAY_HOME", str(made.root))
    return made


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """No test works in the checkout, in the real home, or in another test's queue."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRAINWAY_HOME", str(tmp_path / "default home"))
    monkeypatch.setenv("TRAINWAY_QUEUE_FOLDER", tempfile.mkdtemp(dir=_QUEUE.name))


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public data in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """36 training images and 21 held-out ones, in three classes that are easy to tell apart."""
    folder = tmp_path_factory.mktemp("colours")
    write_images(folder / "train", 12)
    write_images(folder / "val", 7, seed=1)
    return folder


@pytest.fixture(scope="session")
def shards(new_home, colours):
    home = new_home()
    digest = register(home, "colours", Data(source=str(colours))).digest
    return {
        "both": pack(Store(home), digest, ["train", "val"], 12),
        "train": pack(Store(home), digest, ["train"], 12),
    }


@pytest.fixture(scope="session")
def slurm():
    """A real cluster of two nodes; the variables that its clients need."""
    if not shutil.which("slurmd", path=f"{os.environ['PATH']}:/usr/sbin") or os.geteuid():
        pytest.skip("needs Slurm's packages, and root")
    script = SUPPORT / "slurm-cluster"
    with tempfile.TemporaryDirectory() as folder:  # a short path, since it holds sockets
        subprocess.run([script, "up", folder], check=True)
        try:
            words = shlex.split(subprocess.check_output([script, "env", folder], text=True))
            yield dict(word.split("=", 1) for word in words if word != "export")
        finally:
            subprocess.run([script, "down", folder], check=True)


@pytest.fixture
def on_slurm(slurm, monkeypatch):
    for name, value in slurm.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def pbs(tmp_path, monkeypatch):
    folder = pbs_stand_in.install(tmp_path / "pbs")
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return folder


@pytest.fixture(scope="session")
def login(slurm, tmp_path_factory):
    with clusters.sshd(tmp_path_factory.mktemp("ssh"), slurm) as served:
        yield served


@pytest.fixture(scope="session")
def booted_boxes():
    with ssh_hosts.two_hosts() as hosts:
        yield hosts


@pytest.fixture
def boxes(booted_boxes):
    yield booted_boxes
    booted_boxes.restore()


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    from tests.support import azure_stand_in

    with azure_stand_in.azure(tmp_path_factory.mktemp("azure")) as served:
        yield served


@pytest.fixture
def azure(workspace, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AZURE")]:
        monkeypatch.delenv(name)  # or they would be taken for a real credential
    for name, value in workspace.env.items():
        monkeypatch.setenv(name, value)
    return workspace


@pytest.fixture(scope="session")
def kubernetes_cluster(tmp_path_factory):
    with kubernetes.started(
        tmp_path_factory.mktemp("k"), tmp_path_factory.getbasetemp()
    ) as cluster:
        yield cluster


@pytest.fixture
def k8s(kubernetes_cluster, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", kubernetes_cluster.kubeconfig)
    return kubernetes_cluster


@pytest.fixture(scope="session")
def gateway(new_home):
    with team_server(new_home()) as server:
        yield server


@pytest.fixture
def team(gateway, monkeypatch):
    for name, value in gateway.env.items():
        monkeypatch.setenv(name, value)
    yield gateway
    gateway.down = False


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    return write_tiny_models(tmp_path_factory.mktemp("tiny"))
