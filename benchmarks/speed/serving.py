"""Serving a fine-tuned ResNet-18, beside `mlflow models serve` and LitServe."""

from __future__ import annotations

import base64
import json
import os
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import httpx

from benchmarks.speed.load import Load, request, started
from benchmarks.speed.measuring import BIN, Bench, Row
from tests.support.processes import wait_for
from trainway import Client
from trainway.core.parallel import usable_cores
from trainway.production.model_runs import RegisteredVersion

MODEL, SECONDS, IMAGES = "imagenette-finetune", 4, 200
SOAK_SECONDS, SECONDS_PER_PROMOTION = 600, 30
TARGETS = {"Trainway, ONNX": 1.5, "Trainway, int8": 3.0}


def _client(bench: Bench) -> Client:
    """Of a home that has the model and its exports."""
    client = Client(bench.serving_home or bench.scratch / "serving", quiet=True)
    if not client.models.list():
        client.train(MODEL, {"data.source": bench.images})
    stored = RegisteredVersion.find(client.home, f"{MODEL}/1").version.tags
    for name in ("onnx", "onnx-int8"):
        if f"trainway.export.{name}" not in stored:
            print(client.export(f"{MODEL}/1", name, bench.scratch / name), file=sys.stderr)
    return client


def _photographs(bench: Bench) -> list[bytes]:
    files = sorted(bench.images.glob("val/*/*"))
    return [file.read_bytes() for file in files[:: len(files) // IMAGES]]


def _servers(bench: Bench, client: Client) -> dict[str, list[Any]]:
    """By name, the arguments of `started` for each of its settings that may be the best."""
    photographs, cores = _photographs(bench), usable_cores()
    records = [{"image": base64.b64encode(one).decode()} for one in photographs]
    raw = [request("/predict", "image/jpeg", one) for one in photographs]
    lit = [request("/predict", "application/json", json.dumps(one).encode()) for one in records]
    bodies = (json.dumps({"dataframe_records": [one]}).encode() for one in records)
    wrapped = [request("/invocations", "application/json", body) for body in bodies]
    model, servers = RegisteredVersion.find(client.home, f"{MODEL}/1"), defaultdict(list)
    for workers in {1, cores}:
        env = {"TRAINWAY_HOME": str(client.home.root), "OMP_NUM_THREADS": str(cores // workers)}
        env["PATH"] = f"{BIN}:{os.environ['PATH']}"
        argv = [BIN / "mlflow", "models", "serve", "-m", model.folder, "--env-manager", "local"]
        servers["MLflow"].append(([*argv, "-p", "PORT", "-w", workers], env, wrapped))
        argv = [sys.executable, "-m", "benchmarks.speed.with_litserve", model.package, "PORT"]
        for batch, seconds in ((1, 0), (16 // workers, 0.002)):
            servers["LitServe"].append(([*argv, workers, batch, seconds], env, lit))
        argv = [BIN / "trainway", "serve", model.reference, "--port", "PORT", "--workers", workers]
        for name, export in (("torch", None), ("ONNX", "onnx"), ("int8", "onnx-int8")):
            chosen = ["--format", export] if export else []
            servers[f"Trainway, {name}"].append(([*argv, *chosen], env, raw))
    return servers


def speed(bench: Bench) -> Iterator[Row]:
    """All are started first and then take turns. Each counts with its best settings."""
    found: dict[tuple[str, int, int], list[Load]] = defaultdict(list)
    with ExitStack() as stack:
        servers = {
            (name, number): stack.enter_context(started(*settings))
            for name, own in _servers(bench, _client(bench)).items()
            for number, settings in enumerate(own)
        }
        for server in servers.values():  # An idle server's polling must not cost the others.
            _signal(server, "suspend")
        for turn in range(bench.repeats):
            for key in list(servers)[:: -1 if turn % 2 else 1]:
                _signal(servers[key], "resume")
                for clients in (1, 16):
                    found[(*key, clients)].append(load := servers[key].load(clients, SECONDS))
                    print(key, clients, load, file=sys.stderr, flush=True)
                _signal(servers[key], "suspend")
        memory = {key: _resident_megabytes(server) for key, server in servers.items()}
    for clients in (1, 16):
        best: dict[str, tuple[int, list[Load]]] = {}
        for name, number in servers:
            loads = found[name, number, clients]
            if name not in best or _middle(loads, "per_second") > _middle(
                best[name][1], "per_second"
            ):
                best[name] = number, loads
        for name, (number, loads) in best.items():
            yield Row(
                f"Requests a second, {clients} at once: {name}",
                [load.per_second for load in loads],
                [load.per_second for load in best["MLflow"][1]],
                at_least=TARGETS.get(name) if clients > 1 else None,
                counts=not any(load.failed for load in loads),
                note=f"setting {number}: median {_middle(loads, 'median_ms'):.0f} ms, 99% in "
                f"{_middle(loads, 'p99_ms'):.0f} ms, {memory[name, number]:.0f} MB",
            )


def _family(server: Any) -> list[Any]:
    return [server.process, *server.process.children(recursive=True)]


def _signal(server: Any, action: str) -> None:
    for process in _family(server):
        getattr(process, action)()


def _resident_megabytes(server: Any) -> float:
    """Without the libraries' files, which all the servers share here."""
    sizes = (process.memory_info() for process in _family(server))
    return sum(size.rss - size.shared for size in sizes) / 1e6


def _middle(loads: list[Load], name: str) -> float:
    return statistics.median(getattr(load, name) for load in loads)


def soak(bench: Bench) -> Iterator[Row]:
    """Sixteen clients, while the alias moves back and forth."""
    client = _client(bench)
    if len(client.models.get(MODEL)["versions"]) < 2:
        client.train(MODEL, {"data.source": bench.some(640), "gate.min": None})
    client.models.promote(MODEL, 1)
    requests = [request("/predict", "image/jpeg", one) for one in _photographs(bench)]
    argv, memory = [BIN / "trainway", "serve", MODEL, "--port", "PORT"], []
    with (
        started(argv, {"TRAINWAY_HOME": str(client.home.root)}, requests) as server,
        ThreadPoolExecutor() as pool,
    ):
        load = pool.submit(server.load, 16, SOAK_SECONDS)
        health = f"http://127.0.0.1:{server.port}/health"
        while not load.done():
            client.models.promote(MODEL, version := 2 - len(memory) % 2)
            time.sleep(SECONDS_PER_PROMOTION)
            wait_for(lambda own=version: httpx.get(health, timeout=60).json()["version"] == own)
            memory.append(_resident_megabytes(server))
        result = load.result()
    yield Row(
        "MB at the end of ten minutes of promotions under load",
        memory[-4:],
        memory[:4],
        at_most=1.1,
        counts=not result.failed,
        note=f"{len(memory)} swaps; {result.answered:,} requests, of which {result.failed} failed",
    )
