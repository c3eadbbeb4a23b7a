"""Prefect's server as one process: `python -m trainway.servers.prefect_main HOST PORT full|api|private`.

A `private` one is an `api` that ends by itself.
"""

import os
import sys
import threading

from trainway.core.home import Home
from trainway.runtime import fast_start
from trainway.servers import private_prefect
from trainway.servers.guard import PrefectGuard, serve

if __name__ == "__main__":
    fast_start.collect_rarely()
    host, port, mode = sys.argv[1:]
    if mode == "private":
        arguments = Home.open(), int(port), private_prefect.idle_seconds()
        threading.Thread(target=private_prefect.end_when_idle, args=arguments, daemon=True).start()
    os.environ.pop("PREFECT_SERVER_API_AUTH_STRING", None)  # The guard does its work.
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=mode != "full", final=True)
    # Only commands know of the others, and have the secret.
    serve(app, host, port, PrefectGuard, admits_owner=mode == "full")
