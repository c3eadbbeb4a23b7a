"""PBS's commands, for want of a real one. They answer in the shapes of `pbs-output`, and really
run the job's script: in the home directory, with a bare environment and a node file.

Its queues' limits, its refusals and a job's PATH, which lacks qsub, are as on OpenPBS 23.06.
"""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

RECORDED = Path(__file__).with_name("pbs-output")
HOSTS = "localhost", "127.0.0.1"
ABOUT = {"timestamp": 1798167015, "pbs_version": "23.06.06", "pbs_server": "pbs1"}
QUEUES = {
    "workq": {"resources_max": {"walltime": "24:00:00"}},
    "prod": {"resources_min": {"nodect": 2, "walltime": "00:15:00"}},
    "debug": {"resources_max": {"nodect": 2, "walltime": "00:05:00", "mem": "8gb"}},
}


def install(folder):
    """The folder to put on PATH."""
    (folder / "jobs").mkdir(parents=True)
    for name in ("qsub", "qstat", "qselect", "qdel", "pbsnodes"):
        command = shlex.join([sys.executable, "-I", "-S", __file__, str(folder), name])
        (folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / name).chmod(0o755)
    return folder


def refuse(text, code):
    print(text, file=sys.stderr)
    sys.exit(code)


def show(job, shape, **fields):
    (record,) = json.loads((RECORDED / f"{shape}.json").read_text())["Jobs"].values()
    (job / "new").write_text(json.dumps(record | {"Job_Name": (job / "name").read_text()} | fields))
    (job / "new").replace(job / "record")


def qsub(root, script):
    text = Path(script).read_text()
    options = dict(re.findall(r"^#PBS (-l \w+|-\w)[ =](.*)", text, re.M))
    queue = QUEUES.get(options.get("-q", "workq")) or refuse("qsub: Unknown queue", 170)
    size = {"nodect": int(re.match(r"\d+", options["-l select"])[0])}
    size["walltime"] = options.get("-l walltime", "01:00:00")
    least, most = queue.get("resources_min", {}), queue.get("resources_max", {})
    megabytes = size["nodect"] * sum(map(int, re.findall(r":mem=(\d+)mb", options["-l select"])))
    is_too_much = "mem" in most and megabytes > 1024 * int(most["mem"].removesuffix("gb"))
    if is_too_much or any(
        not least.get(key, own) <= own <= most.get(key, own) for key, own in size.items()
    ):
        refuse("qsub: Job violates queue and/or server resource limits", 188)
    if (root / "one job").exists() and any(r["job_state"] != "F" for r in records(root).values()):
        refuse("qsub: would exceed queue generic's per-user limit", 38)
    if "ngpus" in options["-l select"]:
        refuse("qsub: Unknown resource: ngpus", 187)
    if "-J" in options and (root / "no arrays").exists():
        refuse("qsub: illegal -J value", 2)
    number, array = (
        len(os.listdir(root / "jobs")),
        re.fullmatch(r"0-(\d+)%(\d+)", options.get("-J", "")),
    )
    indices = [f"[{index}]" for index in range(int(array[1]) + 1)] if array else [""]
    jobs = [root / "jobs" / f"{number}{index}.pbs1" for index in indices]
    for job in jobs:
        job.mkdir()
        (job / "name").write_text(options["-N"])
        (job / "script").write_text(text)
        (job / "script").chmod(0o700)
        show(job, "queued")
    print(f"{number}{'[]' * bool(array)}.pbs1", flush=True)
    if not os.fork():
        os.setsid()
        for stream in (0, 1, 2):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        os.closerange(3, 100)
        with ThreadPoolExecutor(int(array[2]) if array else 1) as nodes:
            list(nodes.map(lambda job: execute(root, job, options), jobs))


def execute(root, job, options):
    if (job / "deleted").exists():
        return show(job, "deleted-queued")
    select = options["-l select"]
    per_node = int((re.findall(r"mpiprocs=(\d+)", select) or [1])[0])
    (job / "nodes").write_text("".join(f"{h}\n" * per_node for h in HOSTS[: int(select[0])]))
    env = {"PATH": "/usr/bin:/bin", "PBS_O_PATH": os.environ["PATH"], "HOME": str(root)}
    env |= {"PBS_JOBID": job.name, "PBS_NODEFILE": str(job / "nodes"), "PBS_O_WORKDIR": os.getcwd()}
    env |= {"HYDRA_LAUNCHER": "fork", "GLOO_SOCKET_IFNAME": "lo", "UCX_TLS": "sm,self"}
    if (root / "gpus").exists():  # as the cgroups hook does; Hydra passes the first node's on
        env["CUDA_VISIBLE_DEVICES"] = "GPU-first"
    env["PBS_ARRAY_INDEX"] = "".join(re.findall(r"\[(\d+)\]", job.name))
    limit = options.get("-l walltime", "01:00:00").split(":")
    deadline = time.time() + sum(int(n) * 60**p for p, n in enumerate(reversed(limit)))
    with (job / "output").open("w") as out:
        process = subprocess.Popen(
            job / "script", cwd=root, env=env, stdout=out, stderr=out, start_new_session=True
        )
    show(job, "running")
    while process.poll() is None and time.time() < deadline and not (job / "deleted").exists():
        time.sleep(0.1)
    if process.poll() is not None:
        return show(
            job, "failed" if process.returncode else "completed", Exit_status=process.returncode
        )
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(10)
    show(job, "deleted-running" if (job / "deleted").exists() else "walltime")


def records(root):
    return {path.parent.name: json.loads(path.read_text()) for path in root.glob("jobs/*/record")}


def qstat(root, *words):
    if "-Q" in words:
        queues = {name: {"queue_type": "Execution"} | own for name, own in QUEUES.items()}
        return print(json.dumps(ABOUT | {"Queue": queues}))
    if "-B" in words:
        return print(json.dumps(ABOUT | {"Server": {"pbs1": {"default_queue": "workq"}}}))
    if "--version" in words:
        return print(f"pbs_version = {ABOUT['pbs_version']}")
    ids, known = words[words.index("json") + 1 :], records(root)
    found = {id: known[id] for id in ids if id in known}
    print(json.dumps(ABOUT | ({"Jobs": found} if found else {}), indent="\t"))
    for id in set(ids) - set(known):
        refuse(f"qstat: Unknown Job Id {id}", 153)


def qselect(root, *words):
    print(*(id for id, record in records(root).items() if record["job_state"] != "F"), sep="\n")


def qdel(root, *ids):
    for id in ids:
        (root / "jobs" / id / "deleted").touch()


def pbsnodes(root, *words):
    nodes = {
        host: {"resources_available": {"host": host, "ncpus": 8, "mem": "16gb"}} for host in HOSTS
    }
    print(json.dumps(ABOUT | {"nodes": nodes}))


if __name__ == "__main__":
    globals()[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])
