"""A team's MLflow: the real server, behind a gateway with a private certificate and a token."""

import http.client
import http.server
import math
import ssl
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

import trustme

from trainway.servers.addresses import free_port
from trainway.servers.service import Service
from trainway.tracking.mlflow_store import home_store_uri

TOKEN = "s3cr3t-t0ken"


@dataclass
class Transfers:
    """What the gateway does to uploads and downloads, and how many it has seen."""

    most_bytes: float = math.inf
    lingers: bool = True  # whether it reads a body that is too large to its end
    statuses: list[int] = field(default_factory=list)  # its next answers
    seconds: float = 0
    count: int = 0


class Gateway(http.server.BaseHTTPRequestHandler):
    def forward(self):
        size, limits = int(self.headers.get("Content-Length", 0)), self.server.transfers
        is_transfer = "/mlflow-artifacts/artifacts/" in self.path
        limits.count += is_transfer
        if size > limits.most_bytes:  # As nginx does, it answers at once, and then reads on.
            self.send_error(413)
            self.rfile.read(size if limits.lingers else 0)
            return
        body = self.rfile.read(size)
        if is_transfer and limits.statuses:
            self.send_error(limits.statuses.pop(0))
            return
        time.sleep(limits.seconds if is_transfer else 0)
        allowed = (
            f"Bearer {TOKEN}" == self.headers["Authorization"] or self.headers["X-API-Key"] == TOKEN
        )
        if self.headers["Authorization"] == "Bearer expired":  # as some gateways put it
            self.send_response(401)
            self.end_headers()
            self.wfile.write(b'{"detail": "expired"}')
            return
        down = self.server.down is True or (self.server.down and self.server.down in self.path)
        if down or not allowed:
            self.send_error(503 if down else 401)
            return
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        upstream.request(self.command, self.path, body, dict(self.headers))
        answer = upstream.getresponse()
        content = answer.read()
        self.send_response(answer.status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward

    def log_message(self, *arguments):
        pass


@contextmanager
def team_server(home, *options):
    """Yields the gateway: `env` is what a client needs, and setting `down` starts an outage,
    of everything or of the paths that hold that text. `options` are MLflow's, for its artifacts."""
    port, authority = free_port(), trustme.CA()
    authority.cert_pem.write_to_path(home / "ca.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    argv = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    argv += [
        "--backend-store-uri",
        home_store_uri(home),
        *(options or ["--artifacts-destination", str(home / "served")]),
    ]
    settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with (
        Service(home, "mlflow", argv, settings) as mlflow,
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as gateway,
    ):
        mlflow.wait_for(f"http://127.0.0.1:{port}/health")
        gateway.socket = context.wrap_socket(gateway.socket, server_side=True)
        gateway.upstream, gateway.down, gateway.transfers = port, False, Transfers()
        gateway.env = {
            "MLFLOW_TRACKING_URI": f"https://127.0.0.1:{gateway.server_port}",
            "MLFLOW_TRACKING_TOKEN": TOKEN,
            "MLFLOW_TRACKING_SERVER_CERT_PATH": str(home / "ca.pem"),
        }
        threading.Thread(target=gateway.serve_forever, args=[0.05]).start()
        try:
            yield gateway
        finally:
            gateway.shutdown()
