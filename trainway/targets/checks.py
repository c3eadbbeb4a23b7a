"""The checks of `trainway doctor`: each one returns a finding, and a failure carries its remedy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, TypedDict


@dataclass
class Finding:
    """The result of one check."""

    detail: str
    status: Literal["ok", "absent", "failed"] = "ok"  # what is absent is optional
    remedy: str = ""
    measured: Mapping[str, object] = field(default_factory=dict)


class AllReduceResult(TypedDict):
    """What `training.programs.all_reduce` has measured."""

    ranks: int
    device: str
    backend: str
    transport: str
    links: dict[str, str]  # each host's interface and address
    bytes_per_second: float
    correct: bool


Checks = dict[str, Callable[[], Finding]]


def in_turn(*checks: Callable[[], Finding]) -> Checks:
    """Chain checks that build on each other, so that one is tried only if those before it have passed."""
    passed: list[Finding] = []

    def try_next(number: int) -> Finding:
        if len(passed) < number:
            return Finding("not tried", "absent", "Mend the failure above first.")
        passed.append(checks[number]())
        return passed[-1]

    names = (check.__name__.replace("_", "-") for check in checks)
    return {name: partial(try_next, number) for number, name in enumerate(names)}


def all_reduce_finding(found: AllReduceResult, remedy: str) -> Finding:
    detail = "{ranks} ranks on {device}, {backend} over {transport}".format(**found)
    detail += " (" + ", ".join(f"{host}: {link}" for host, link in found["links"].items()) + ")"
    detail += f", {found['bytes_per_second'] / 1e9:.2f} GB/s"
    return (
        Finding(detail, measured=found)
        if found["correct"]
        else Finding(f"{detail}, with a wrong sum", "failed", remedy)
    )
