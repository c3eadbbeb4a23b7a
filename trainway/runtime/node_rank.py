"""Running a launcher with this node's rank in place of `{node}`, and its address for `{address}`."""

import os
import socket
import sys
from pathlib import Path

from trainway.runtime import placement
from trainway.runtime.faults import node_heartbeat
from trainway.runtime.job import ATTEMPT_VARIABLE, Job
from trainway.runtime.launch import network

if __name__ == "__main__":
    number = placement.detect(size=sys.maxsize).rank
    attempt = Path(os.environ[ATTEMPT_VARIABLE])
    node_heartbeat.start(Job.of_attempt(attempt), attempt, number)
    os.environ.update(network.variables_for_node(os.environ))
    address = os.environ.get(network.HOST_VARIABLE) or socket.gethostname()
    words = [
        word.replace("={node}", f"={number}").replace("={address}", f"={address}")
        for word in sys.argv[1:]
    ]
    os.execvp(words[0], words)
