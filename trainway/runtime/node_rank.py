"""Running a launcher with this node's rank in place of `{node}`, and its address for `{address}`."""

import os
import socket
import sys

from trainway.runtime import placement
from trainway.runtime.launch import network

if __name__ == "__main__":
    number = placement.detect(size=sys.maxsize).rank
    os.environ.update(network.variables_for_node(os.environ))
    address = os.environ.get(network.HOST_VARIABLE) or socket.gethostname()
    words = [
        word.replace("={node}", f"={number}").replace("={address}", f"={address}")
        for word in sys.argv[1:]
    ]
    os.execvp(words[0], words)
