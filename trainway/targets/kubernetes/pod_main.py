"""What each pod runs: `python -m trainway.targets.kubernetes.pod_main FOLDER`.

As process 1, it would ignore SIGTERM until it has a handler. So that comes before any other import.
"""

import os
import signal
import sys

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda number, frame: os._exit(os.EX_TEMPFAIL))  # `STOPPED`
    from trainway.targets.kubernetes import agent

    sys.exit(agent.main(sys.argv[1]))
