"""Runs of a script that holds its part of a machine until it is told to end."""

import json
from pathlib import Path

from tests.support.processes import wait_for
from tests.support.runs import driven_beside
from tests.support.specs import project
from trainway.pipeline.start import open_run

SCRIPT = """
import json, os, pathlib, socket, sys, time
mark = pathlib.Path(sys.argv[1])
seen = {name: os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "NPROC_PER_NODE", "OMP_NUM_THREADS")}
(scratch := mark.with_suffix(".partial" + os.environ.get("NODE_RANK", ""))).write_text(json.dumps(seen))
scratch.rename(f"{mark}.{socket.gethostname()}.began")
while not mark.with_suffix(".end").exists():
    time.sleep(0.05)
"""


class Holder:
    """One such run, on a thread. Its script starts its own ranks, so nothing imports torch."""

    def __init__(self, home, name, *overrides, target=None):
        self.mark = Path(name).absolute()
        script = {"command": ["python", "train.py", str(self.mark)], "starts_ranks": True}
        spec = project(Path(f"{name}-code"), SCRIPT, name=name, script=script)
        self.run = open_run(home, str(spec), target, overrides)
        self.ending = driven_beside(self.run)

    def _unless_failed(self, condition):
        return wait_for(
            lambda: condition() or (self.ending.done() and self.ending.result() and None)
        )

    @property
    def hosts(self):
        return sorted(path.name.split(".")[1] for path in Path().glob(f"{self.mark.name}.*.began"))

    def began(self, hosts=1):
        """Wait until it has begun on that many hosts, and return the variables on the first."""
        self._unless_failed(lambda: len(self.hosts) >= hosts)
        return json.loads(min(Path().glob(f"{self.mark.name}.*.began")).read_text())

    def queued(self, *words):
        """Wait until it says that it waits, with these words."""

        def reason():
            label = (activity := self.run.read().activity) and activity.label
            assert not self.hosts
            return label and all(word in label for word in ("Queued: ", *words)) and label

        return self._unless_failed(reason)

    def end(self):
        self.mark.with_suffix(".end").touch()
        return self.ending.result(120)
