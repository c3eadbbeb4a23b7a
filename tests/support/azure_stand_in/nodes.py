"""Really running a submitted job, from what was uploaded alone, with Azure's documented variables.

An output's mount is one folder for all nodes. It starts from the blobs, and is copied back to them.
"""

import json
import os
import re
import subprocess
import threading
import time
from contextlib import suppress

import psutil
from azure.storage.blob import ContainerClient

from trainway.servers.addresses import free_port


def variables(kind, number, per_node, size, port):
    """Azure is not known to name a master for a single node."""
    own = _variables(kind, number, per_node, size, port)
    masters = ("MASTER_ADDR", "MASTER_PORT", "AZ_BATCH_MASTER_NODE") if per_node == size else ()
    return {name: value for name, value in own.items() if name not in masters}


def _variables(kind, number, per_node, size, port):
    if kind == "PyTorch":
        own = {"RANK": number, "LOCAL_RANK": number % per_node, "NODE_RANK": number // per_node}
        return own | {"WORLD_SIZE": size, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    if kind == "Mpi":
        own = {
            "RANK": number,
            "SIZE": size,
            "LOCAL_RANK": number % per_node,
            "LOCAL_SIZE": per_node,
        }
        return {f"OMPI_COMM_WORLD_{k}": v for k, v in own.items()} | {
            "AZ_BATCH_MASTER_NODE": f"127.0.0.1:{port - 1}"
        }
    workers = [f"127.0.0.1:{port - 1000 - n}" for n in range(size)]
    config = {"cluster": {"worker": workers}, "task": {"type": "worker", "index": number}}
    return {"TF_CONFIG": json.dumps(config)} if kind else {}


class Execution:
    def __init__(self, workspace, name, job):
        self.workspace, self.name, self.job = workspace, name, job
        self.folder, self.status = workspace.folder / "jobs" / name, "Queued"
        self.processes, self.ending, self.copied = [], None, {}
        threading.Thread(target=self.run, daemon=True).start()

    def end(self, status):
        """As a cancellation or a preemption does: at once, and with nothing copied any more."""
        self.ending = status
        for process in self.processes:
            with suppress(psutil.Error):
                for one in [
                    psutil.Process(process.pid),
                    *psutil.Process(process.pid).children(True),
                ]:
                    with suppress(psutil.Error):
                        one.kill()

    def download(self, uri, into):
        if uri.startswith("/subscriptions"):
            properties = self.workspace.get(uri, {})["properties"]
            uri = properties.get("dataUri") or properties["codeUri"]
        blobs, prefix = self.workspace.blobs, uri.partition("/paths/")[2]
        if uri.startswith("https"):
            container, _, prefix = uri.split("/", 3)[3].partition("/")
            blobs = ContainerClient(
                blobs.url.rpartition("/")[0], container, blobs.credential, **self.workspace.reach
            )
        into.mkdir(parents=True)
        prefix = prefix.rstrip("/") + "/"
        for blob in blobs.list_blobs(prefix):
            (file := into / blob.name[len(prefix) :]).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(blobs.download_blob(blob.name).readall())
        return into

    def copy_back(self, mount, prefix):
        now = {}
        for parent, _, names in os.walk(mount):
            for file in (os.path.join(parent, name) for name in names):
                with suppress(FileNotFoundError):
                    now[file] = os.stat(file).st_mtime_ns, os.stat(file).st_size
        for file in sorted(now, key=now.get) if prefix else ():
            with suppress(FileNotFoundError):
                if now[file] != self.copied.get(file) and not self.ending:
                    with open(file, "rb") as content:
                        self.workspace.blobs.upload_blob(
                            prefix + os.path.relpath(file, mount), content.read(), overwrite=True
                        )
                    self.copied[file] = now[file]
        for file in set(self.copied) - set(now):
            self.workspace.blobs.delete_blob(prefix + os.path.relpath(file, mount))
            del self.copied[file]
        self.copied = self.copied if prefix else now

    def run(self):
        while self.workspace.node_errors and not self.ending:
            time.sleep(0.1)
        job, nodes = self.job, self.job["resources"]["instanceCount"]
        ((key, output),) = job["outputs"].items()
        mount, prefix = (
            self.download(output["uri"], self.folder / "mount"),
            output["uri"].partition("/paths/")[2],
        )
        self.copy_back(mount, None)
        places = {f"outputs.{key}": mount}
        for key, given in job.get("inputs", {}).items():
            places[f"inputs.{key}"] = self.download(given["uri"], self.folder / key)
        code = self.download(job["codeId"], self.folder / "code")
        command = re.sub(r"\$\{\{(.*?)\}\}", lambda match: str(places[match[1]]), job["command"])
        spread, port = job.get("distribution") or {}, free_port()
        per_node = (
            spread.get("processCountPerInstance") or spread.get("workerCount", nodes) // nodes
        )
        for number in range(nodes * per_node):
            (node := self.folder / f"node-{number // per_node}").mkdir(exist_ok=True)
            env = {
                "PATH": f"{self.workspace.python.parent}:/usr/bin:/bin",
                "HOME": node,
                "TMPDIR": node,
            }
            env |= {
                "AZUREML_RUN_ID": self.name,
                "GLOO_SOCKET_IFNAME": "lo",
                **self.workspace.tracking,
            }
            env |= variables(
                spread.get("distributionType"), number, per_node, nodes * per_node, port
            )
            env = {name: str(value) for name, value in (env | job["environmentVariables"]).items()}
            with (self.folder / f"std_log_process_{number}.txt").open("w") as log:
                self.processes.append(
                    subprocess.Popen(
                        ["bash", "-c", command], cwd=code, env=env, stdout=log, stderr=log
                    )
                )
        self.status = "Running"
        while (
            None in (codes := [p.poll() for p in self.processes])
            and not any(codes)
            and not self.ending
        ):
            self.copy_back(mount, prefix)
            time.sleep(0.3)
        self.copy_back(mount, prefix)
        self.end(self.ending or ("Failed" if any(codes) else "Completed"))
        for process in self.processes:
            process.wait()
        for log in self.folder.glob("std_log*"):
            self.workspace.blobs.upload_blob(
                f"ExperimentRun/dcid.{self.name}/user_logs/{log.name}", log.read_bytes()
            )
        self.status = self.ending
