"""Suggesting `script.metrics` from what a script has printed."""

from __future__ import annotations

import re

from trainway.runtime.capture.csv_logs import METRIC
from trainway.runtime.capture.printed import lines_in

MAX_SUGGESTED = 3
NUMBER = r"-?[0-9.]+(?:e[-+]?[0-9]+)?"
# One or two words, what parts them from a decimal number, and the number.
NAMED_NUMBER = re.compile(
    r"(?P<name>(?:\b(?:train|val|valid|validation|test|eval|top-?\d)\s)?[a-z][\w/@-]{0,40})"
    r"(?P<between>['\"]?(?:\s{0,3}[:=]\s{0,3}|\s{1,3})['\"]?)-?\d*\.\d+",
    re.I,
)


def suggested_patterns(output: bytes, gate_metric: str) -> dict[str, str]:
    """Suggest, by metric, a pattern that matches the output. The gate's metric comes first."""
    lines = [line for line, _ in lines_in(output + b"\n")]
    found = {
        match["name"]: match["between"] for line in lines for match in NAMED_NUMBER.finditer(line)
    }
    likely = [name for name in found if METRIC.search(name) or name == gate_metric] or list(found)
    likely.sort(key=lambda name: (name.lower() != gate_metric, gate_metric not in name.lower()))
    patterns = {}
    for name in likely[:MAX_SUGGESTED]:
        # `loss` must not also match `val_loss` and `val loss`.
        longer = [other for other in found if other != name and other.endswith(name)]
        guards = "".join(f"(?<!{other.removesuffix(name)})" for other in longer)
        between = re.sub(r"\s+", " +", found[name])
        patterns[re.sub(r"\s", "_", name.lower())] = f"{guards}{name}{between}({NUMBER})"
    return patterns


def no_metrics(output: bytes, gate_metric: str) -> str:
    """Compose the warning for a run that has reported nothing."""
    cause = "The script reported no metrics."
    if not (patterns := suggested_patterns(output, gate_metric)):
        return (
            f"{cause} Have it write to TensorBoard, to a CSV log or to metrics.json; or print them, "
            "and set script.metrics, like {accuracy: 'accuracy: ([0-9.]+)'}."
        )
    quoted = {name: pattern.replace("'", "''") for name, pattern in patterns.items()}
    listed = ", ".join(f"{name}: '{pattern}'" for name, pattern in quoted.items())
    return f"{cause} To read those that it prints, set script.metrics to {{{listed}}}"
