import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from tests import helpers
from trainway import mlflow_store
from trainway.home import Home
from trainway.privacy import turn_telemetry_off
from trainway.runtime import brisk

brisk.collect_rarely()
turn_telemetry_off()
for name in list(os.environ):
    if name.startswith(("PREFECT_API", "MLFLOW_TRACKING", "TRAINWAY_", "WANDB_")):
        del os.environ[name]
# Two workers and their ranks share the cores, and idle OpenMP threads spin.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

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
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def new_home(tmp_path_factory):
    """Makes homes whose MLflow database is a copy, since creating one takes seconds."""
    template = Home.open(tmp_path_factory.mktemp("template"))
    mlflow_store.connect(template, mlflow_store.own_uri(template))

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
    """No test works in the checkout, or in the real home."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRAINWAY_HOME", str(tmp_path / "default home"))


@pytest.fixture(scope="session")
def shared_data():
    folder = helpers.ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public data in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """36 training pictures and 21 held-out ones, in three classes that are easy to tell apart."""
    folder = tmp_path_factory.mktemp("colours")
    helpers.write_pictures(folder / "train", 12)
    helpers.write_pictures(folder / "val", 7, seed=1)
    return folder
