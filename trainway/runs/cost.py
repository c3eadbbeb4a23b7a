"""What a run costs: its attempts' time on their nodes, at the profile's price."""

from __future__ import annotations

import time

from trainway.runs.job_files import JobFiles
from trainway.runs.record import Record


def charge(record: Record, name: str, files: JobFiles, is_running: bool) -> None:
    """Bring the record up to date with one job's attempts."""
    if not (price := record.profile.get("price")):
        return
    for number, start in files.starts.items():
        live = is_running and number == max(files.starts)
        last_sign = time.time() if live else files.last_heard.get(number, start["time"])
        seconds = files.exits.get(number, {"time": last_sign})["time"] - start["time"]
        record.node_hours[f"{name}/{number}"] = max(0, seconds) * start["nodes"] / 3600
    so_far = price * sum(record.node_hours.values())
    training = record.stages.get("training")  # which `predict` and `evaluate` lack
    steps = record.planned_steps if training and training.state == "running" else record.step
    known = steps and record.step and record.compute
    to_come = record.seconds["training"] * ((steps or 0) / record.step - 1) if known else 0
    projected = so_far + price * to_come / 3600 * (record.compute or {}).get("nodes", 1)
    record.cost = {"so_far": so_far, "projected": projected if known else None}


def seconds_left(record: Record, nodes: int) -> float | None:
    """Until the run reaches its cap."""
    if not (cap := record.spec["compute"].get("max_cost")):
        return None
    return (cap / record.profile["price"] - sum(record.node_hours.values())) * 3600 / nodes
