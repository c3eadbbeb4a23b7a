"""A real S3-compatible server on loopback: MinIO."""

import os
import shutil
import sys
from contextlib import contextmanager

import pytest

from trainway.servers.addresses import free_port
from trainway.servers.service import Service

KEY, SECRET = "tests", "only-for-loopback"


@contextmanager
def s3_server(home):
    """Yields the variables that a client needs. With them, no SDK looks for other credentials."""
    if not (minio := shutil.which("minio", path=f"{sys.prefix}/s3/bin:{os.environ['PATH']}")):
        pytest.skip("needs minio, from conda-forge's minio-server")
    address = f"127.0.0.1:{free_port()}"
    argv = [minio, "server", "--quiet", "--address", address, "--certs-dir", str(home / "certs")]
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
    settings |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    with Service(home, "minio", [*argv, str(home / "buckets")], settings) as server:
        server.wait_for(f"http://{address}/minio/health/ready")
        yield {
            "AWS_ENDPOINT_URL": f"http://{address}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "BOTO_CONFIG": os.devnull,
        }
