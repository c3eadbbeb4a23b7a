"""The commands `up` and `run`."""

import os
import shlex
import signal
from contextlib import suppress
from typing import Annotated

from app.cli.clients import client_with_home_prefect, show_started
from app.cli.parameters import Detach, Out, Set, Target, Text, arg
from trainway.core.errors import RunCancelled, RunFailed, TrainwayError
from trainway.core.home import SECRET_FILE, is_own_server
from trainway.runs.result_tables import flow_run_page
from trainway.servers.accounts import can_tell_accounts
from trainway.servers.addresses import PASSWORD_VARIABLE, USER, require_protection
from trainway.servers.up import serve


def up(
    *,
    out: Out,
    host: Annotated[
        str, arg("Where to listen; any other than 127.0.0.1 needs TRAINWAY_PASSWORD.", "HOST")
    ] = "127.0.0.1",
    web_port: Annotated[int | None, arg("Default: 8501, or a free one.", "PORT")] = None,
    prefect_port: Annotated[int | None, arg("Default: 4200, or a free one.", "PORT")] = None,
    mlflow_port: Annotated[int | None, arg("Default: 5000, or a free one.", "PORT")] = None,
) -> None:
    client = client_with_home_prefect()
    home = client.home
    require_protection(host)
    from flows.recovery import Recovery  # noqa: PLC0415 (Prefect reads its settings when imported)

    recovery = Recovery(home)

    def attend(api: str) -> None:
        for run_id in recovery(api):
            out.news(f"Picked up the interrupted run {run_id}.")

    def ready(urls: dict[str, str]) -> None:
        pages = {
            "Trainway": (sign_in := f"{urls['web']}/?token={home.secret()}"),
            "Prefect": urls["prefect"].removesuffix("/api"),
            "MLflow": urls["mlflow"],
        }
        out.result(urls | {"sign_in": sign_in}, lambda: out.fields({**pages}))
        out.news(f"For the prefect command: export PREFECT_API_URL={urls['prefect']}")
        if os.environ.get(PASSWORD_VARIABLE) or not can_tell_accounts():
            secret = f"$(cat {shlex.quote(str(home / SECRET_FILE))})"
            if is_own_server(home, "prefect", urls["prefect"]):
                out.news(f'  and: export PREFECT_API_AUTH_STRING="{USER}:{secret}"')
            if is_own_server(home, "mlflow", urls["mlflow"]):
                out.news(f'For MLflow\'s client: export MLFLOW_TRACKING_TOKEN="{secret}"')
        out.news(
            "Ready. The first address signs a browser in to all three, so keep it to yourself.\n"
            "Open it, or try `trainway run train-digits`. Ctrl-C stops the servers."
        )

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, _stop_once)
    out.news("Starting the web app, Prefect, a worker and MLflow.")
    with suppress(KeyboardInterrupt):
        ports = {"web": web_port, "prefect": prefect_port, "mlflow": mlflow_port}
        serve(home, host, ports, "app.web.main", ready, attend)
    out.news("Stopped.")
    for left in client.runs.records():
        if left.status == "interrupted":  # Any other has a driver of its own.
            ways = f"`trainway resume {left.run_id}` finishes it, and `trainway cancel {left.run_id}` stops it"
            out.news(f"A run is unfinished, and its job goes on: {ways}.")


def _stop_once(number: int, frame: object) -> None:
    for later in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(later, signal.SIG_IGN)  # a second Ctrl-C must not cut the clean-up short
    raise KeyboardInterrupt


def run(
    deployment: Annotated[str, arg("Such as train-imagenette.")],
    /,
    *,
    out: Out,
    spec: Annotated[Text, arg("Instead of the deployment's own.", "SPEC")] = None,
    overrides: Set = (),
    target: Target = None,
    detach: Detach = False,
) -> int:
    started = client_with_home_prefect().deployments.run(
        deployment, spec=spec, overrides=overrides, target=target
    )
    if detach:
        return show_started(started, out, detach)
    out.news(f"Run {started.id}: {flow_run_page(started.api_url, started.flow_run_id)}")
    try:
        started.wait()
    except KeyboardInterrupt:
        advice = (
            f"See `trainway status {started.id}`, or stop it with `trainway cancel {started.id}`."
        )
        raise TrainwayError(
            "Stopped watching; the run is not cancelled.", advice, code="cli.interrupted"
        ) from None
    except (RunFailed, RunCancelled):
        if not started.run.exists():  # or else its record says more
            raise
    if started.run.exists():
        return show_started(started, out, detach)
    out.result(started.to_dict(), lambda: out.line("Completed on another machine."))
    return 0
