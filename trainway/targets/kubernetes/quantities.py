"""Kubernetes' quantities, like `1500m` or `64Gi`. A dry run needs them without its client."""

import math
import re
from fractions import Fraction

SUFFIXES = {"": Fraction(1), "m": Fraction(1, 1000)}
SUFFIXES |= {letter: Fraction(1000**power) for power, letter in enumerate("kMGTPE", 1)}
SUFFIXES |= {f"{letter}i": Fraction(1024**power) for power, letter in enumerate("KMGTPE", 1)}


def parse(quantity: object) -> Fraction | None:
    """Parse a quantity, or return None if it is not one."""
    match = re.fullmatch(r"((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)([a-zA-Z]*)", str(quantity))
    if not match or match[2] not in SUFFIXES:
        return None
    return Fraction(match[1]) * SUFFIXES[match[2]]


def share_of(resource: str, quantity: object, share: Fraction) -> object:
    """Scale down a quantity of `cpu` or `memory`. A malformed one stays, for the cluster to refuse."""
    if share >= 1 or not (whole := parse(quantity)):
        return quantity
    if resource == "cpu":
        return f"{math.ceil(whole * share * 1000)}m"
    return f"{max(1, int(whole * share / 2**20))}Mi"
