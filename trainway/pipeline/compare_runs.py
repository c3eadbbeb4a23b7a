"""What differs between runs: their settings, code, packages and mistakes."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainway.evaluation.rows import Row
from trainway.pipeline import run_results
from trainway.recipes.settings import settings_in_use
from trainway.runs.record import Record
from trainway.runs.results import headline
from trainway.runs.run import Run
from trainway.runs.run_index import recorded_settings
from trainway.spec.migrations import Tree
from trainway.spec.model import flatten

MAX_DIFFED_BYTES = 2**20

Differing = dict[str, list[Any]]  # each run's value, by key


@dataclass(frozen=True)
class Disagreements:
    """Of the samples that two runs were both scored on, those that only one gets right.

    Each is a pair of the first run's row and the second's.
    """

    shared: int
    only_first: list[tuple[Row, Row]]
    only_second: list[tuple[Row, Row]]


@dataclass(frozen=True)
class ComparedRun:
    """What is known of a run in a comparison. Only one of this home has a `folder`."""

    record: Record
    spec: Tree
    packages: Callable[[], dict[str, str]]
    folder: Run | None

    @classmethod
    def of(cls, run: Run) -> ComparedRun:
        """Describe a run of this home."""
        record = run.read()
        return cls(record, settings_in_use(run.spec, not record.uses), run.packages, run)


class RunComparison:
    """Several runs side by side. Values are listed in the order of the runs."""

    def __init__(self, runs: Sequence[ComparedRun]) -> None:
        self._runs = list(runs)

    def settings(self) -> Differing:
        """Return the dataset, and each setting in which the runs differ, including `git.KEY` and `params.NAME`."""
        return _differing(
            [
                {"dataset": data} | flatten(run.spec) | recorded_settings(run.record)
                for run, data in zip(self._runs, self.datasets(), strict=True)
            ]
        )

    def datasets(self) -> list[str | None]:
        """Name each run's dataset, so that two names are equal exactly if the data is.

        Homes number their versions apart, so with a run of another home, the digest is the name.
        """
        is_one_home = all(run.folder for run in self._runs)
        names: dict[str, str] = {}
        return [
            names.setdefault(data.digest, str(data) if is_one_home else data.digest[:12])
            if data
            else None
            for data in (run.record.dataset for run in self._runs)
        ]

    def scores(self) -> Differing:
        """Return every metric that any run has, with each run's value.

        A sweep evaluates only its best trial. The score that ranked each is `METRIC in the sweep`.
        """
        scores = [_score_in_sweep(run) | headline(run.record.metrics or {}) for run in self._runs]
        return {name: [of_run.get(name) for of_run in scores] for one in scores for name in one}

    def environment(self) -> Differing:
        """Return the packages whose versions differ, with Trainway's own code and the ranks."""
        return _differing([_environment_of(run) for run in self._runs])

    def code(self, first: int = 0, second: int = 1) -> dict[str, str]:
        """Return a unified diff of each file of the user's code that differs between two of the runs.

        It is empty unless both are in this home.
        """
        one, other = self._runs[first].folder, self._runs[second].folder
        if not (one and other):
            return {}
        old, new = _code_of(one), _code_of(other)
        diffs = {name: _diff(old.get(name), new.get(name)) for name in sorted(old | new)}
        return {name: text for name, text in diffs.items() if text}

    def disagreements(self, first: int = 0, second: int = 1) -> Disagreements | None:
        """Find the samples that only one of two runs gets right.

        It is None unless both are classifiers with a result for each sample.
        """
        sides = []
        for run in (self._runs[first].folder, self._runs[second].folder):
            results = run_results.results_of(run) if run else None
            if not (run and results) or results.is_right(results.rows[0]) is None:
                return None
            identities = run_results.identities(run, results.rows)
            sides.append(
                {
                    identity: (row, results.is_right(row))
                    for identity, row in zip(identities, results.rows, strict=True)
                }
            )
        pairs = [(sides[0][key], sides[1][key]) for key in sides[0] if key in sides[1]]
        return Disagreements(
            len(pairs),
            [(one, other) for (one, right), (other, too) in pairs if right and not too],
            [(one, other) for (one, right), (other, too) in pairs if too and not right],
        )


def _score_in_sweep(run: ComparedRun) -> dict[str, float]:
    if not (run.folder and run.record.parent):
        return {}
    parent = Run(run.folder.home, run.record.parent).read()
    return {
        f"{parent.sweep.metric} in the sweep": trial.score
        for trial in parent.trials
        if parent.sweep and trial.run_id == run.record.run_id and trial.score is not None
    }


def _differing(flats: Sequence[Mapping[str, Any]]) -> Differing:
    values = {key: [flat.get(key) for flat in flats] for one in flats for key in one}
    return {key: row for key, row in values.items() if any(value != row[0] for value in row)}


def _environment_of(run: ComparedRun) -> dict[str, str | None]:
    record = run.record
    shape, environment = record.compute, record.environment
    return {
        "Trainway's code": record.library[:12],
        "Container image": environment.image if environment else None,
        "Ranks and threads": f"{shape.ranks} x {shape.threads} on {shape.device}"
        if shape
        else None,
        **run.packages(),
    }


def _code_of(run: Run) -> dict[str, Path]:
    if not (name := run.read().inputs.get("code")):
        return {}
    folder = run.home / name
    files = (file for file in folder.rglob("*") if file.is_file() and file.suffix != ".pyc")
    return {file.relative_to(folder).as_posix(): file for file in files}


def _diff(old: Path | None, new: Path | None) -> str:
    before, after = (file.read_bytes() if file else None for file in (old, new))
    if before == after:
        return ""
    both = (before or b"") + (after or b"")
    if len(both) > MAX_DIFFED_BYTES or b"\0" in both:
        return "It differs, and is binary or too large to show."
    lines = ((side or b"").decode(errors="replace").splitlines() for side in (before, after))
    changes = list(difflib.unified_diff(next(lines), next(lines), lineterm=""))[2:]
    return "\n".join(changes) or "It is empty, or differs only in its line endings."
