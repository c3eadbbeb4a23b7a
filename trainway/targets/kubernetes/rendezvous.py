"""How the pods of one Job find each other: its id, its folder on the claim, and their addresses."""

from __future__ import annotations

import os
import socket

JOB_VARIABLE, JOB_UID_VARIABLE = "TRAINWAY_KUBERNETES_JOB", "TRAINWAY_KUBERNETES_JOB_UID"
POD_UID_VARIABLE, ADDRESS_VARIABLE = "TRAINWAY_POD_UID", "TRAINWAY_POD_IP"


def job_id(name: str, uid: str) -> str:
    """Build a job's id.

    A name is used again when a job is submitted again, so the id also has the Job's uid.
    """
    return f"{name}/{uid[:8]}"


def folder_name(job_id: str) -> str:
    return f"pods/{job_id.rpartition('/')[2]}"


def own_address() -> str:
    """Return the address at which the other pods reach this one.

    DNS may give a replaced pod's old address for half a minute, so the IP address is preferred to
    the name. An IPv6 address is not used: it would need brackets in only some launchers' arguments.
    """
    address = os.environ[ADDRESS_VARIABLE]
    return socket.getfqdn() if ":" in address else address
