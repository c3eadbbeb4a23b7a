"""Keeping AWS's clients from looking for credentials on the network, except on EC2."""

import os
from contextlib import suppress
from pathlib import Path

# How an instance identifies itself, on Nitro and on Xen.
EC2_SIGNS = {
    Path("/sys/devices/virtual/dmi/id/sys_vendor"): "amazon ec2",
    Path("/sys/hypervisor/uuid"): "ec2",
}


def limit_metadata_to_ec2() -> None:
    """Turn the instance metadata service off on other machines, unless the user has set it up.

    Without credentials, botocore asks a link-local address for some, where anyone on the network
    could answer. Call before a client is created.
    """
    if not any(name.startswith("AWS_EC2_METADATA_") for name in os.environ) and not _is_ec2():
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def _is_ec2() -> bool:
    for path, start in EC2_SIGNS.items():
        with suppress(OSError):
            if path.read_text().lower().startswith(start):
                return True
    return False
