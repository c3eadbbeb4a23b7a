"""The files on the claim through which the pods of one Job agree on what to do.

pods/UID/order.json     the leader's: a roll call, or the attempt that is to run
pods/UID/node-1.json    a follower's answer, and how its launcher has ended
pods/UID/ended.json     how the job has ended, after which no pod starts anything
"""

from __future__ import annotations

import os
import socket
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from trainway.core.files import read_json, write_json
from trainway.runtime.shared_files import read_patiently

if TYPE_CHECKING:
    from typing import Unpack

JOB_VARIABLE, JOB_UID_VARIABLE = "TRAINWAY_KUBERNETES_JOB", "TRAINWAY_KUBERNETES_JOB_UID"
POD_UID_VARIABLE, ADDRESS_VARIABLE = "TRAINWAY_POD_UID", "TRAINWAY_POD_IP"
ORDER, ENDED = "order.json", "ended.json"


class Message(TypedDict, total=False):
    """The content of one of those files, with its keys grouped by file."""

    pod: str  # the writer's uid
    call: str  # identifies a roll call, in the order and in each answer to it
    # The order to run an attempt.
    attempt: int
    host: str
    port: int
    pods: list[str]  # the uids of those that take part, by node
    # A follower's answer.
    code: int  # its launcher's exit status
    stopped: str | bool  # its host name once it has been told to stop, and until then False
    left: bool
    # The job's end.
    state: str


def job_id(name: str, uid: str) -> str:
    """Build a job's id.

    A name is used again when a job is submitted again, so the id also has the Job's uid.
    """
    return f"{name}/{uid[:8]}"


def folder_name(job_id: str) -> str:
    return f"pods/{job_id.rpartition('/')[2]}"


class Rendezvous:
    """One pod's access to the rendezvous files."""

    def __init__(self, job_folder: Path) -> None:
        self.job_id = job_id(os.environ[JOB_VARIABLE], os.environ[JOB_UID_VARIABLE])
        self.node, self.pod = int(os.environ["JOB_COMPLETION_INDEX"]), os.environ[POD_UID_VARIABLE]
        self.folder = job_folder / folder_name(self.job_id)
        self.folder.mkdir(parents=True, exist_ok=True)

    @property
    def host(self) -> str:
        """The address at which the other pods reach this one.

        DNS may give a replaced pod's old address for half a minute, so the IP address is preferred
        to the name.

        An IPv6 address is not used: it would need brackets in only some launchers' arguments.
        """
        address = os.environ[ADDRESS_VARIABLE]
        return socket.getfqdn() if ":" in address else address

    def write(self, name: str, **content: Unpack[Message]) -> None:
        write_json(self.folder / name, {"pod": self.pod, **content}, durable=name == ENDED)

    def read(self, *names: str) -> list[Message]:
        """Read these files, with an empty message for each that is missing.

        The folder is listed first, since NFS would remember a failed attempt to open a file.
        """
        present = set(os.listdir(self.folder))
        return [
            read_patiently(partial(read_json, self.folder / name)) if name in present else {}
            for name in names
        ]
