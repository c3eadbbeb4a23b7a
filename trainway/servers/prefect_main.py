"""Prefect's server as one process: `python -m trainway.servers.prefect_main HOST PORT full|api`."""

import os
import sys

from trainway.runtime import fast_start
from trainway.servers.guard import PrefectGuard, serve

if __name__ == "__main__":
    fast_start.collect_rarely()
    os.environ.pop("PREFECT_SERVER_API_AUTH_STRING", None)  # The guard does its work.
    from prefect.server.api.server import create_app

    host, port, is_full = sys.argv[1], sys.argv[2], sys.argv[3] == "full"
    app = create_app(ephemeral=not is_full, final=True)
    serve(app, host, port, PrefectGuard, admits_owner=is_full)  # Only its run knows of the other.
