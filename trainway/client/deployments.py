"""Starting runs through Prefect's deployments, so that they do not depend on who started them."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from uuid import UUID

import httpx

from trainway.client.arguments import Overrides, PathLike, optional_path, override_lines
from trainway.client.internal import internal
from trainway.client.runs import RunHandle, Runs
from trainway.core.errors import BadInput, RunFailed, TrainwayError
from trainway.core.home import Home, running_servers
from trainway.core.privacy import redact
from trainway.pipeline.resume import prepare_to_resume, refuse_trial
from trainway.pipeline.start import draft, open_run
from trainway.runs import driver
from trainway.runs.record import RunSummary, Status
from trainway.runs.run import Run, new_run_id
from trainway.servers import deployments
from trainway.servers.deployments import RunParameters

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient
    from prefect.client.schemas.responses import DeploymentResponse


class DeployedRun(RunHandle):
    """A run that a worker will create. On a team's server, that may be in another home."""

    def __init__(self, run: Run, quiet: bool, api_url: str, flow_run_id: UUID) -> None:
        super().__init__(run, quiet)
        self.api_url, self.flow_run_id = api_url, flow_run_id
        self._state: Any = None

    @property
    def status(self) -> Status:
        """The run's status, or its flow run's while this home has no record of it."""
        if self.run.exists():
            return super().status
        if self._state and self._state.is_final():
            return "succeeded" if self._state.is_completed() else "failed"
        return "pending"

    def to_dict(self) -> RunSummary:
        """Return what `--json` prints. Without a record, that is only the ids and the status."""
        if self.run.exists():
            return super().to_dict()
        return {
            "run_id": self.id,
            "status": self.status,
            "prefect": {"flow_run_id": str(self.flow_run_id)},
        }

    def _has_ended(self) -> bool:
        time.sleep(1)
        try:
            with deployments.open_client(self.run.home, self.api_url) as client:
                self._state = client.read_flow_run(self.flow_run_id).state
        except TrainwayError:
            advice = (
                f"See `trainway status {self.id}`, or stop it with `trainway cancel {self.id}`."
            )
            raise TrainwayError(
                "Lost Prefect's server; the run is not cancelled.",
                advice,
                code="server.connection_lost",
            ) from None
        return self._state.is_final() or self.status == "interrupted"

    def _raise_unless_done(self) -> None:
        if self.run.exists():
            super()._raise_unless_done()
        elif not self._state.is_completed():
            raise RunFailed(
                f"The flow run ended as {self._state.name}: {self._state.message}", "", self.id
            )


class Deployments:
    """`client.deployments`: runs that the worker of `trainway up` drives. None of these waits."""

    def __init__(self, home: Home, quiet: bool) -> None:
        self._home, self._quiet = home, quiet

    def run(
        self,
        name: str,
        *,
        spec: PathLike | None = None,
        overrides: Overrides | None = None,
        target: PathLike | None = None,
    ) -> DeployedRun:
        """Start a deployment, and return its run without waiting.

        Args:
            name: The deployment's, like `train-imagenette`.
            spec: A spec in place of the deployment's.
            overrides: Settings that apply after the deployment's.
            target: A target in place of the deployment's.

        Raises:
            BadInput: If Prefect is not running, or the deployment is unknown or has no spec.
        """
        home, url = self._home, deployments.api_of(self._home)
        run = Run(home, new_run_id())
        with deployments.open_client(home) as client:
            deployment = deployments.find(client, name)
            given = deployments.parameters_for(
                optional_path(spec), optional_path(target), override_lines(overrides)
            )
            whole = _with_defaults(given, deployment)
            if url == running_servers(home).get("prefect"):  # its worker sees what we see
                flow = client.read_flow(deployment.flow_id).name
                draft(home, str(whole["spec"]), whole["target"], whole["overrides"], run.id, flow)
            flow_run = client.create_flow_run_from_deployment(
                deployment.id, parameters={**whole, "run_id": run.id}, name=run.id
            )
        return DeployedRun(run, self._quiet, url, flow_run.id)

    @internal
    def launch(self, flow: str, spec: str, overrides: Overrides | None, run_id: str) -> RunHandle:
        """Store a run of the flow now, and queue it. Calls with one `run_id` start one run."""
        home, lines = self._home, override_lines(overrides)
        run = Run(home, run_id)
        with deployments.open_client(home) as client, home.lock("launching"):
            if not run.exists():
                deployment = deployments.find(client, f"{flow}/{flow}")
                open_run(home, spec, None, lines, run_id, flow)
                _hand_over(client, deployment, run, deployments.parameters_for(spec, None, lines))
        return RunHandle(run, self._quiet)

    @internal
    def resume(self, run_id: str, overrides: Overrides | None = None) -> RunHandle:
        """Resume a run as `Client.resume` does, but have Prefect's worker drive it."""
        run = Runs(self._home, self._quiet).get(run_id).run
        with deployments.open_client(self._home) as client, self._home.lock("launching"):
            record = run.read()
            refuse_trial(run)
            deployment = deployments.find(client, f"{record.flow}/{record.flow}")
            prepare_to_resume(run, override_lines(overrides))
            _hand_over(client, deployment, run, record.request or {"spec": record.name})
        return RunHandle(run, self._quiet)


def _with_defaults(given: RunParameters, deployment: DeploymentResponse) -> RunParameters:
    defaults = deployment.parameters
    if "spec" not in (deployment.parameter_openapi_schema or {}).get("properties", {}):
        advice = "Start it with `prefect deployment run`, which takes any parameters."
        raise BadInput(
            f"The deployment {deployment.name} takes no spec.",
            advice,
            code="server.deployment_takes_no_spec",
        )
    if not (given["spec"] or defaults.get("spec")):
        raise BadInput(
            f"The deployment {deployment.name} has no spec.",
            "Give one with --spec.",
            code="server.missing_spec",
        )
    return {
        "spec": given["spec"] or defaults["spec"],
        "target": given["target"] or defaults.get("target"),
        "overrides": [*defaults.get("overrides", []), *given["overrides"]],
    }


def _hand_over(
    client: SyncPrefectClient,
    deployment: DeploymentResponse,
    run: Run,
    parameters: Mapping[str, object],
) -> None:
    """Queue a stored run for the worker, or end it as failed if Prefect does not take it."""
    run.store.queue_for_worker()
    try:
        made = client.create_flow_run_from_deployment(
            deployment.id, parameters={**parameters, "run_id": run.id}, name=run.id
        )
    except httpx.HTTPError as error:
        cause = f"Prefect did not take the run: {redact(str(error))}"
        driver.abandon(
            run,
            TrainwayError(
                cause, "Resume it once Prefect is up.", code="server.prefect_request_failed"
            ),
        )
    else:
        run.store.queue_for_worker(str(made.id))
