"""Pretend GPUs: a stand-in for `nvidia-smi`, which answers its two queries from a file.

Like the real one, it refuses a field that it does not know, and separates cells by a comma and a space.
"""

import json
import os
import sys

PROGRAM = """#!/usr/bin/python3 -IS
import json, sys
state = json.load(open(sys.argv[0] + ".json"))
query, _, fields = sys.argv[1].partition("=")
assert sys.argv[2:] == ["--format=csv,noheader,nounits"]
for row in state[query]:
    print(", ".join(str(row[field]) for field in fields.split(",")))
"""


def uuid_of(number):
    return f"GPU-{number:08x}-3c1e-4f0a-9d55-7b1f0c2e6a41"


class PretendGpus:
    def __init__(self, folder, count, driver="580.65.06"):
        self.folder, self.count, self.driver = folder, count, driver
        folder.mkdir(exist_ok=True)
        (folder / "nvidia-smi").write_text(PROGRAM.replace("/usr/bin/python3", _python()))
        (folder / "nvidia-smi").chmod(0o755)
        self.use()

    def use(self, processes=None, hidden=None, displays=()):
        """Set what is in use: (pid, megabytes) by GPU, and the megabytes of processes that NVML hides."""
        processes, hidden = processes or {}, hidden or {}
        gpus = [
            {
                "index": number,
                "uuid": uuid_of(number),
                "memory.used": 4 + processes.get(number, (0, 0))[1] + hidden.get(number, 0),
                "display_active": "Enabled" if number in displays else "Disabled",
                "driver_version": self.driver,
                "utilization.gpu": "[N/A]",
            }
            for number in range(self.count)
        ]
        apps = [
            {"gpu_uuid": uuid_of(number), "pid": pid, "used_memory": megabytes}
            for number, (pid, megabytes) in processes.items()
        ]
        (scratch := self.folder / "next.json").write_text(
            json.dumps({"--query-gpu": gpus, "--query-compute-apps": apps})
        )
        scratch.chmod(0o644)
        scratch.replace(self.folder / "nvidia-smi.json")


def _python():
    """The system's Python if there is one, since another account can run that."""
    return "/usr/bin/python3" if os.path.exists("/usr/bin/python3") else sys.executable
