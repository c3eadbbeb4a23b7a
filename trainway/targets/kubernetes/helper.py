"""The small pod through which this machine reads and writes the claim.

A process has at most one for each claim. It ends with its connection, so a killed driver leaves none.
"""

# ruff: noqa: PLC0415 (the client is optional)

import atexit
import io
import json
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from trainway.core.errors import BadInput, TrainwayError
from trainway.core.progress import Progress, silent
from trainway.spec.fields import seconds_in
from trainway.targets.kubernetes import manifests, pending_reasons
from trainway.targets.kubernetes.cluster import ApiDown, Cluster, Refused
from trainway.targets.kubernetes.fragments import CONTAINER, Tree
from trainway.targets.kubernetes.images import base_image, base_python
from trainway.targets.kubernetes.settings import KubernetesProfile
from trainway.targets.remote.connection import Connection, Request, Streams

IDLE_SECONDS = 20  # after which it is removed, unless a run is being driven
SILENCE_SECONDS = 300  # after which a connection counts as lost
ENDING_SECONDS = 60
STDIN, STDOUT = 0, 1
FRAME_BYTES = 2**20
# The pod's first process. The file server makes the file, keeps it fresh, and removes it at its end.
IN_USE = "/dev/shm/trainway-helper"
MAIN = f"""
import os, signal, time
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
open({IN_USE!r}, "w").close()
try:
    while time.time() - os.stat({IN_USE!r}).st_mtime < {SILENCE_SECONDS}:
        time.sleep(0.5)
except FileNotFoundError:
    pass
"""


class Channel(io.RawIOBase):
    """A command's standard input and output. Each frame's first byte says which stream it is of.

    The client's own stream keeps all that it has read, which takes quadratic time.
    """

    def __init__(self, socket: Any) -> None:
        self.socket, self.unread, self.errors = socket, memoryview(b""), b""
        socket.settimeout(SILENCE_SECONDS)

    def readable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        with self._as_os_errors():
            for start in range(0, len(content), FRAME_BYTES):
                self.socket.send_binary(bytes([STDIN]) + content[start : start + FRAME_BYTES])
        return len(content)

    def readinto(self, buffer: Any) -> int:
        from websocket import ABNF

        while not self.unread:
            with self._as_os_errors():
                kind, frame = self.socket.recv_data()
            if kind == ABNF.OPCODE_CLOSE:
                return 0
            if frame[:1] == bytes([STDOUT]):
                self.unread = memoryview(frame)[1:]
            else:
                self.errors = (self.errors + frame[1:])[-500:]
        count = min(len(buffer), len(self.unread))
        buffer[:count], self.unread = self.unread[:count], self.unread[count:]
        return count

    @contextmanager
    def _as_os_errors(self) -> Iterator[None]:
        from websocket import WebSocketException

        try:
            yield
        except WebSocketException as error:
            raise ConnectionError(str(error)) from error


class Helper(Connection):
    """A connection to the file server in a helper pod, which starts on demand and goes when idle."""

    def __init__(self, cluster: Cluster, profile: KubernetesProfile) -> None:
        super().__init__(f"the claim {profile.claim}")
        self.cluster, self.profile = cluster, profile
        self.job: str | None = None
        self.channel: Channel | None = None
        self.progress: Progress = silent
        self.users, self.used_at = 0, 0.0
        atexit.register(self.close)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep the pod for the block. After the last such block, nothing of this process's is left."""
        with self.lock:
            self.users += 1
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    self.close()
                    with suppress(TrainwayError):  # They go by themselves in any case.
                        self.cluster.wait_for_deleted(ENDING_SECONDS)

    def connect(self, progress: Progress) -> None:
        """Start the pod now, and report what it waits for."""
        with self.lock:
            self.progress = progress
            try:
                self.call("exists", IN_USE)
            finally:
                self.progress = silent

    def call(self, verb: str, *arguments: Any, **options: Any) -> Any:
        with self.lock:
            try:
                return super().call(verb, *arguments, **options)
            finally:
                self.used_at = time.monotonic()

    def start(self, program: str) -> Streams:
        python = base_python(self.profile)
        self.job = f"tw-files-{secrets.token_hex(5)}"
        try:
            pod = self._start_pod(self.job, [python, "-I", "-c", MAIN])
            program += f"; import os; os.remove({IN_USE!r})"
            self.channel = Channel(self.cluster.exec_in(pod, CONTAINER, [python, "-IBc", program]))
        except ApiDown as outage:
            if not self.has_worked:
                self.close()
                raise
            raise ConnectionError(outage.cause) from outage
        except TrainwayError:
            self.close()
            raise
        threading.Thread(target=self._keep_alive, args=[self.channel], daemon=True).start()
        streams: Any = self.channel, io.BufferedReader(self.channel, FRAME_BYTES)
        return streams

    def _start_pod(self, name: str, command: list[str]) -> str:
        manifest = manifests.helper_job(self.profile, name, base_image(self.profile), command)
        patience = pending_reasons.StartTimer(seconds_in(self.profile.start_timeout))
        started = time.monotonic()
        while True:
            pending, pod = self.cluster.with_retries(lambda: self._poll_pod(name, manifest))
            if not pending:
                return pod
            if failure := patience.failure(pending):
                raise BadInput(failure.cause, failure.advice, code="kubernetes.pod_not_started")
            self.progress(f"Reaching {self.name}: {pending}", 0, None)
            time.sleep(min(0.2 + (time.monotonic() - started) / 20, 5))

    def _poll_pod(
        self, name: str, manifest: Tree
    ) -> tuple[pending_reasons.PendingReason | None, str]:
        """Create the helper's Job if it is missing.

        Return why it is pending, or else None and its pod's name.
        """
        try:
            job = self.cluster.get(f"jobs/{name}") or self.cluster.create(manifest) or manifest
        except Refused as error:
            if "exceeded quota" not in error.message:
                raise
            patience = 0 if pending_reasons.is_over_quota(error.message, 1) else None
            return pending_reasons.PendingReason(
                error.message, pending_reasons.RAISE_THE_QUOTA, patience
            ), ""
        pods = self.cluster.pods_of(name)
        for ended in pending_reasons.terminations(pods):
            if failure := pending_reasons.failure_of(ended):
                raise BadInput(failure.cause, failure.advice, code="kubernetes.pod_failed")
            if ended["container"] == CONTAINER:
                raise ConnectionError(f"{ended['reason']}: {ended.get('message', '')}")
        running = [pod["metadata"]["name"] for pod in pods if pod["status"]["phase"] == "Running"]
        if running:
            return None, running[0]
        return pending_reasons.find_pending_reason(
            self.cluster, job, pods
        ) or pending_reasons.PendingReason("starting"), ""

    def _keep_alive(self, channel: Channel) -> None:
        """Tell the pod that it is still needed, or remove it if it is not."""
        while True:
            time.sleep(IDLE_SECONDS / 2)
            with self.lock:
                if self.channel is not channel:
                    return
                if not self.users and time.monotonic() - self.used_at > IDLE_SECONDS:
                    self.close()
                    return
                try:
                    request: Request = {"verb": "write", "arguments": [[(IN_USE, 0, 1, 0o644)]]}
                    self._exchange(request, b".")
                except (EOFError, OSError):
                    self.close()

    def stop(self) -> str:
        (channel, self.channel), (job, self.job) = (self.channel, None), (self.job, None)
        if channel:
            channel.socket.shutdown()
        if job:
            with suppress(TrainwayError):  # It expires in any case.
                self.cluster.delete(f"jobs/{job}")
        errors = " ".join(channel.errors.decode(errors="replace").split()) if channel else ""
        return errors or "it closed."

    def unreachable(self, reason: str) -> BadInput:
        advice = "The image needs the profile's `python`, of version 3.10 or newer."
        return BadInput(
            f"Cannot reach {self.name} through a pod: {reason}",
            advice,
            code="kubernetes.claim_unreachable",
        )


_helpers: dict[tuple[Cluster, str], Helper] = {}


def helper_for(cluster: Cluster, profile: KubernetesProfile) -> Helper:
    """Return this process's shared helper for a profile."""
    key = cluster, json.dumps(profile.model_dump(), sort_keys=True)
    if key not in _helpers:
        _helpers[key] = Helper(cluster, profile)
    return _helpers[key]
