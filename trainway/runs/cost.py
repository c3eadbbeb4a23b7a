"""What a run costs: its attempts' time on their nodes, at the profile's price."""

from __future__ import annotations

import time

from trainway.runs.job_files import JobFiles
from trainway.runs.record import Record
from trainway.runs.results import Cost


def spent(
    record: Record, name: str, files: JobFiles, is_running: bool
) -> tuple[dict[str, float], Cost]:
    """Return the node-hours by attempt and their cost, brought up to date with the job `name`."""
    price, node_hours = record.profile["price"], dict(record.node_hours)
    for number, start in files.starts.items():
        if number in files.exits:
            end = files.exits[number]["time"]
        elif is_running and number == max(files.starts):
            end = time.time()
        else:
            end = files.last_heard.get(number, start["time"])
        node_hours[f"{name}/{number}"] = max(0, end - start["time"]) * start["nodes"] / 3600
    so_far = price * sum(node_hours.values())
    training = record.stages.get("training")  # which `predict` and `evaluate` lack
    steps = record.planned_steps if training and training.state == "running" else record.step
    if not (steps and record.step and record.compute):
        return node_hours, Cost(so_far=so_far, projected=None)
    hours_to_come = record.seconds["training"] * (steps / record.step - 1) / 3600
    projected = so_far + price * hours_to_come * record.compute.nodes
    return node_hours, Cost(so_far=so_far, projected=projected)


def seconds_left(record: Record, nodes: int) -> float | None:
    """Return how long `nodes` may run until `compute.max_cost` is spent, or None without a cap."""
    if not (cap := record.spec["compute"].get("max_cost")):
        return None
    return (cap / record.profile["price"] - sum(record.node_hours.values())) * 3600 / nodes
