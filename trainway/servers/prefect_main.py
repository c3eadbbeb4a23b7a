"""Prefect's server as one process: `python -m trainway.servers.prefect_main PORT full|api`."""

import sys

from trainway.runtime import brisk
from trainway.servers.addresses import HOST


def main(port: int, full: bool) -> None:
    brisk.collect_rarely()
    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=not full, final=True)
    uvicorn.run(app, host=HOST, port=port, log_level="warning", timeout_graceful_shutdown=2)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2] == "full")
