"""Prefect retries a stage after a transient error, and after no other."""

from prefect.states import Failed

from tests.support.specs import project
from trainway.core.errors import BadInput, TransientError
from trainway.pipeline.stages import environment
from trainway.runs.run_index import find_run
from trainway.targets.cluster.batch_system import NoAnswer
from trainway.tracking.mlflow_store import MlflowDown


def test_only_outages_are_transient():
    from tasks.base import is_transient

    errors = NoAnswer("down"), MlflowDown("down"), BadInput("wrong"), ValueError()
    assert [is_transient(None, None, Failed(data=error)) for error in errors] == [
        True,
        True,
        False,
        False,
    ]


def test_a_stage_is_tried_again_after_an_outage(home, tmp_path, monkeypatch):
    from flows.train import train

    outages, provide = (
        [TransientError("The login node does not answer.")],
        environment.provide_environment,
    )

    def flaky(run):
        if outages:
            raise outages.pop()
        return provide(run)

    monkeypatch.setattr(environment, "provide_environment", flaky)
    spec = project(tmp_path / "code", "", compute={"launcher": "mpiexec"})
    assert train(str(spec))["status"] == "succeeded"
    assert "attempt 2 of build-environment" in find_run(home, "latest").log.path.read_text()
