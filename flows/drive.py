"""Calling the flow of a run that has been stored: `python -m flows.drive RUN [PARENT_FLOW_RUN]`."""

# ruff: noqa: PLC0415 (Prefect reads its settings once, when it is imported)

import importlib
import itertools
import os
import signal
import sys
from contextlib import suppress
from typing import Any
from uuid import UUID

from trainway.core.errors import RunCancelled, TrainwayError
from trainway.core.home import Home
from trainway.pipeline.lifecycle import preload
from trainway.runs import driver
from trainway.runs.record import ACTIVE
from trainway.runs.run import Run
from trainway.runtime import fast_start
from trainway.servers import prefect_api
from trainway.tracking import mlflow_store


def drive(run: Run, parent: UUID | None = None) -> None:
    """Run the flow in this process, whose settings and Ctrl-C it takes over.

    How it went is in the record. With a `parent`, it is a subflow of that flow run.
    """
    record = run.read()
    parameters = (record.request or {"spec": record.name}) | {"run_id": run.id}

    def load_flow() -> Any:
        """Import the run's flow, such as `train` from flows/train.py. That takes seconds."""
        flow = getattr(importlib.import_module(f"flows.{record.flow}"), record.flow)
        run.cancellation.check()
        return flow

    def import_early() -> None:
        load_flow()
        mlflow_store.import_mlflow()
        if (uri := mlflow_store.tracking_uri(run.home)) == mlflow_store.home_store_uri(run.home):
            with suppress(TrainwayError):  # The flow meets it again, and records it.
                mlflow_store.connect(run.home, uri)
        run.cancellation.check()

    _cancel_on_ctrl_c(run)
    with suppress(TrainwayError):  # The flow meets it again, and records it.
        preload(run)
    prefect_api.use_home_settings(run.home)
    os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"  # the record is shown instead
    try:
        with prefect_api.find_or_start_server(run.home, import_early) as (url, is_temporary):
            from flows import hosted_flow, subflows

            with hosted_flow.connect_to_prefect(url, is_temporary, run.home):
                if parent:
                    prefect_api.require_answer(url, run.home)
                    subflows.run_as_subflow(load_flow(), parameters, parent)
                else:
                    load_flow()(**parameters, return_state=True)
    except (KeyboardInterrupt, RunCancelled):
        driver.cancel(run)
    except TrainwayError as error:
        if run.read().status not in ACTIVE:
            raise
        driver.abandon(run, error)
    except Exception as error:
        import httpx

        if not isinstance(error, httpx.TransportError) or run.read().status in ACTIVE:
            raise
        run.log.info(f"Prefect did not answer, so it does not know how the run has ended: {error}")


def _cancel_on_ctrl_c(run: Run) -> None:
    presses = itertools.count(1)

    def on_ctrl_c(number: int, frame: object) -> None:
        """Only request cancellation, since an exception could land inside an import or a transaction."""
        run.cancellation.request()
        if next(presses) > 2:
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, on_ctrl_c)


if __name__ == "__main__":
    fast_start.collect_rarely()
    drive(Run(Home.open(), sys.argv[1]), *map(UUID, sys.argv[2:]))
