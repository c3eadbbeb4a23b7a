"""The command `serve`. It imports little, since a container has only the packages that serving needs."""

from pathlib import Path
from typing import Annotated

from app.cli.parameters import Format, Out, Text, arg, count
from trainway.client.commands import ServerInfo
from trainway.core.extras import require
from trainway.core.home import Home


def serve(
    model: Annotated[str, arg("NAME@champion, NAME/3, or the folder of an exported Dockerfile.")],
    /,
    *,
    out: Out,
    host: Annotated[
        str, arg("Where to listen; any other than loopback needs TRAINWAY_TOKEN.", "HOST")
    ] = "127.0.0.1",
    port: Annotated[int, arg("Default: 8000; 0 takes a free one.", "PORT")] = 8000,
    format: Format = None,
    workers: Annotated[int, count("Processes that each hold the model. Default: 1.")] = 1,
    timeout: Annotated[
        int, count("Seconds that a batch may take, and one more for each new token. Default: 60.")
    ] = 60,
    log_inputs: Annotated[Text, arg("Keep the latest inputs there, for drift.", "DIR")] = None,
) -> None:
    for module in ("fastapi", "prometheus_client", "python_multipart"):
        require(module, "serve", "Serving")
    from app.serve import server  # noqa: PLC0415 (optional packages)

    def ready(url: str, name: str, version: int) -> None:
        out.result(
            ServerInfo(url=url, model=name, version=version),
            lambda: out.line(f"Serving {name}/{version} at {url}. See {url}/docs."),
        )

    log = Path(log_inputs).expanduser().absolute() if log_inputs else None
    settings = server.Settings(model, host, port, format, workers, log, timeout)
    server.run(Home.open(), settings, ready, out.news)
