"""A unit test starts no process and imports no torch. One that tries fails, even if it is caught."""

import multiprocessing.process
import sys
from contextlib import contextmanager

# On a new machine this starts a process to list the fonts, so it comes before the guard.
import matplotlib.font_manager  # noqa: F401
import pytest

from trainway.core.home import Home

STARTS_A_PROCESS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.system"}


class Guard:
    def __init__(self):
        self.active, self.violations = False, []

    def refuse(self, what):
        self.violations.append(f"A unit test may not {what}. Move it to tests/integration.")
        pytest.fail(self.violations[-1])

    def audit(self, event, arguments):
        if not self.active:
            return
        if event in STARTS_A_PROCESS:
            self.refuse(f"start a process: {arguments[:2]}")
        # Python reports only a first import, so `make test-unit` has an interpreter of its own.
        if event == "import" and arguments[0].partition(".")[0] == "torch":
            self.refuse("import torch")

    @contextmanager
    def enforcing(self):
        self.active, self.violations = True, []
        try:
            with pytest.MonkeyPatch.context() as patch:
                # Its method `spawn` raises no audit event.
                patch.setattr(
                    multiprocessing.process.BaseProcess,
                    "start",
                    lambda process: self.refuse(f"start a process: {process.name}"),
                )
                yield
        finally:
            self.active = False


GUARD = Guard()
sys.addaudithook(GUARD.audit)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    with GUARD.enforcing():
        report = yield
    if GUARD.violations and not report.failed:
        report.outcome, report.longrepr = "failed", GUARD.violations[0]
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with GUARD.enforcing():
        result = yield
    if GUARD.violations:
        pytest.fail(GUARD.violations[0])
    return result


pytest_runtest_setup = pytest_runtest_teardown = pytest_runtest_call


@pytest.fixture(scope="session")
def new_home(tmp_path_factory):
    """Makes homes without MLflow's database, which takes seconds to create."""
    return lambda: Home.open(tmp_path_factory.mktemp("home") / "my home")
