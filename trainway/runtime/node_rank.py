"""Running a command with this node's rank in place of `{node}`, since Accelerate must be told it."""

import os
import sys

from trainway.runtime import placement

if __name__ == "__main__":
    number = str(placement.detect(size=sys.maxsize).rank)
    words = [word.replace("={node}", f"={number}") for word in sys.argv[1:]]
    os.execvp(words[0], words)
