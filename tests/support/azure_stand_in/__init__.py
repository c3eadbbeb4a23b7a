"""Azure ML for the real SDK, on loopback: a test server, Azurite, and a proxy that reaches only that."""

import http.server
import json
import os
import select
import shutil
import socket
import ssl
import subprocess
import threading
import time
import zipfile
from contextlib import contextmanager, suppress

import jwt
import pytest
import trustme

from tests.support.azure_stand_in.service import ACCOUNT, KEY, SCHEMAS, Handler, Workspace
from tests.support.paths import BIN
from tests.support.processes import wait_for
from trainway.environments.installed import installed_packages
from trainway.servers.addresses import free_port

BLOB_HOST = f"{ACCOUNT}.blob.core.test"


class Tunnel(http.server.BaseHTTPRequestHandler):
    def do_CONNECT(self):
        if self.path != f"{BLOB_HOST}:443":
            self.server.refused.append(self.path)
            return self.send_error(403)
        with socket.create_connection(("127.0.0.1", self.server.azurite)) as far, suppress(OSError):
            self.send_response(200)
            self.end_headers()
            ends = {self.connection: far, far: self.connection}
            while data := (end := select.select(list(ends), [], [])[0][0]).recv(1 << 16):
                ends[end].sendall(data)

    def log_message(self, *arguments):
        pass


def listens(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


def azurite(port):
    path = f"{BIN.parent / 'node_modules/.bin'}:{os.environ['PATH']}"
    if not (program := shutil.which("azurite-blob", path=path)):
        pytest.skip("needs Azurite")
    command = [program, "--blobHost", "127.0.0.1", "--blobPort", str(port), "--inMemoryPersistence"]
    return [*command, "--disableTelemetry", "--skipApiVersionCheck", "--silent"]


def write_index(folder):
    """Keeps uv on this machine, with an empty wheel of each package here. Returns its settings."""
    folder.mkdir()
    for pin in [*installed_packages(), "azureml-mlflow==1.62.0", "mlflow-skinny==3.15.0"]:
        name, version = pin.replace("-", "_").partition("+")[0].split("==")
        with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            wheel.writestr(f"{name}-{version}.dist-info/METADATA", about)
    (folder / "uv.toml").write_text(f"no-index = true\nfind-links = [{json.dumps(str(folder))}]\n")
    return folder / "uv.toml"


@contextmanager
def azure(folder):
    """Yields the workspace: `env` is what a client needs, and `profile` its profile."""
    if not SCHEMAS.is_dir():
        pytest.skip("needs Azure's schemas in ../shared")
    authority, port = trustme.CA(), free_port()
    certificate = authority.issue_cert("127.0.0.1", BLOB_HOST)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    certificate.private_key_pem.write_to_path(folder / "key.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(context)
    claims = {
        "iss": "https://sts.windows.net/test/",
        "aud": "https://storage.azure.com",
        "tid": "test",
    }
    now = int(time.time())
    token = jwt.encode(claims | {"iat": now - 9, "nbf": now - 9, "exp": now + 9000}, "k" * 32)
    answer = json.dumps({"accessToken": token, "expires_on": now + 9000})
    (folder / "az").write_text(f"#!/bin/sh\necho '{answer}'\n")  # a static token, and no sign-in
    (folder / "az").chmod(0o755)
    command = [
        *azurite(port),
        "--cert",
        folder / "cert.pem",
        "--key",
        folder / "key.pem",
        "--oauth",
        "basic",
    ]
    accounts = {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
    with (
        subprocess.Popen(command, cwd=folder, env=os.environ | accounts) as storage,
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), Tunnel) as proxy,
    ):
        try:
            proxy.azurite, proxy.refused = port, []
            server.socket = context.wrap_socket(server.socket, server_side=True)
            for one in (server, proxy):
                threading.Thread(target=one.serve_forever, args=[0.05], daemon=True).start()
            wait_for(lambda: listens(port), 120)
            url, through = (f"://127.0.0.1:{one.server_port}" for one in (server, proxy))
            server.workspace = own = Workspace(folder, f"https{url}", f"http{through}", token)
            own.env = dict.fromkeys(("HTTPS_PROXY", "https_proxy"), f"http{through}")
            own.env |= dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1")
            own.env |= {
                "UV_CONFIG_FILE": str(write_index(folder / "index")),
                "REQUESTS_CA_BUNDLE": str(folder / "ca.pem"),
                "PATH": f"{folder}:{os.environ['PATH']}",
            }
            yield own
            assert not proxy.refused, proxy.refused
        finally:
            storage.kill()
            for one in (server, proxy):
                one.shutdown()
