"""MLflow's server as one process: `python -m trainway.servers.mlflow_main HOST PORT ARTIFACTS`.

`mlflow server` would start 16 processes that take over 3 GB, and has no place for our guard.
"""

# ruff: noqa: PLC0415 (MLflow reads its settings when it is imported)

import os
import sys

from trainway.runtime import fast_start
from trainway.servers.guard import serve


def main(host: str, port: str, artifacts: str) -> None:
    fast_start.collect_rarely()
    # The guard does its work, for whatever name this machine is reached by.
    os.environ["MLFLOW_SERVER_DISABLE_SECURITY_MIDDLEWARE"] = "true"
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    from mlflow.server import constants

    store = os.environ["MLFLOW_BACKEND_STORE_URI"]
    os.environ |= {
        constants.BACKEND_STORE_URI_ENV_VAR: store,
        constants.REGISTRY_STORE_URI_ENV_VAR: store,
        constants.ARTIFACT_ROOT_ENV_VAR: "mlflow-artifacts:/",
        constants.SERVE_ARTIFACTS_ENV_VAR: "true",
        constants.ARTIFACTS_DESTINATION_ENV_VAR: artifacts,
    }
    from mlflow.server.fastapi_app import app

    serve(app, host, port)


if __name__ == "__main__":
    main(*sys.argv[1:])
