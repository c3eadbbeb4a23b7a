"""The files in a shared folder through which the agents of one job agree on what to do.

order.json     the leader's: a roll call, or the attempt that is to run
node-1.json    a follower's answer, and how its launcher has ended
ended.json     how the job has ended, after which no agent starts anything
"""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from trainway.core.files import read_json, write_json
from trainway.runtime.shared_files import read_patiently

if TYPE_CHECKING:
    from typing import Unpack

ORDER, ENDED = "order.json", "ended.json"


class Message(TypedDict, total=False):
    """The content of one of those files, with its keys grouped by file."""

    agent: str  # the writer's uid
    call: str  # identifies a roll call, in the order and in each answer to it
    # The order to run an attempt.
    attempt: int
    host: str
    port: int
    agents: list[str]  # the uids of those that take part, by node
    # A follower's answer.
    code: int  # its launcher's exit status
    stopped: str | bool  # its host name once it has been told to stop, and until then False
    left: bool
    # Orders and answers while hosts without a scheduler wait for their turn.
    arrived: float  # in their queues
    claim: str  # identifies an order to reserve, and each answer to it
    gpus: int | None  # to reserve, or that a host could or did; None if it cannot
    reason: str  # for which it cannot
    blocked: bool  # by other programs: on this host in an answer, and on any in an order
    # The job's end.
    state: str


class AgentFiles:
    """One agent's access to the files. Its `uid` tells it from an agent that replaces it."""

    def __init__(self, folder: Path, node: int, uid: str) -> None:
        self.folder, self.node, self.uid = folder, node, uid
        folder.mkdir(parents=True, exist_ok=True)

    def write(self, name: str, **content: Unpack[Message]) -> None:
        write_json(self.folder / name, {"agent": self.uid, **content}, durable=name == ENDED)

    def read(self, *names: str) -> list[Message]:
        """Read these files, with an empty message for each that is missing.

        The folder is listed first, since NFS would remember a failed attempt to open a file.
        """
        present = set(os.listdir(self.folder))
        return [
            read_patiently(partial(read_json, self.folder / name)) if name in present else {}
            for name in names
        ]
