import os
import subprocess

import pytest

from tests.support.processes import wait_for
from trainway.core.errors import BadInput
from trainway.recipes.data_kinds import register
from trainway.servers.addresses import free_port
from trainway.spec.model import Data


def add(home, source, name="set", kind=None, **settings):
    return register(home, name, Data(source=str(source), **settings), kind)


@pytest.mark.release
def test_blobs_come_from_azurite_and_are_verified(home, colours, monkeypatch):
    from azure.storage.blob import ContainerClient, ContentSettings

    from tests.support.azure_stand_in import ACCOUNT, KEY, azurite, listens

    port = free_port()
    # With a connection string, no client looks for another credential.
    secret = (
        f"AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint=http://127.0.0.1:{port}/{ACCOUNT}"
    )
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", secret)
    with subprocess.Popen(
        azurite(port), env=os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
    ) as server:
        try:
            wait_for(lambda: listens(port), 120)
            (blobs := ContainerClient.from_connection_string(secret, "data")).create_container()
            for path in colours.rglob("*.png"):
                blobs.upload_blob(f"set/{path.relative_to(colours)}", path.read_bytes())
            assert add(home, "az://data/set").digest == add(home, colours).digest
            blobs.get_blob_client("set/val/red/0.png").set_http_headers(
                ContentSettings(content_md5=bytes(16))
            )
            with pytest.raises(BadInput, match="md5 checksum"):
                add(home, "az://data/set")
        finally:
            server.kill()
