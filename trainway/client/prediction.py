"""Routing a prediction to a run or to this machine, and DataFrames as its inputs and results."""

# ruff: noqa: PLC0415 (pandas is slow to import, and the command line does without it)

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from trainway.client.arguments import input_names
from trainway.production.predict import local, parts, stages

if TYPE_CHECKING:
    from collections.abc import Sequence

    import pandas

    from trainway.client.arguments import PathLike
    from trainway.client.runs import RunHandle
    from trainway.core.home import Home
    from trainway.core.progress import Progress
    from trainway.production.predict.outputs import Rows
    from trainway.production.predict.request import PredictRequest
    from trainway.runs.results import Predictions

    Inputs: TypeAlias = PathLike | Sequence[PathLike] | pandas.DataFrame


@dataclass(frozen=True)
class Prediction:
    """A prediction's rows, with the `run` that makes them or else with their `summary`."""

    rows: Rows
    run: RunHandle | None = None
    summary: Predictions | None = None


@contextmanager
def predict_here_or_as_run(
    home: Home,
    request: PredictRequest,
    start_run: Callable[[], RunHandle] | None,
    export: str | None,
    display: AbstractContextManager[Progress],
) -> Iterator[Prediction]:
    """Predict in the run that `start_run` starts, or else on this machine, which spares seconds.

    `display` is open only while this machine predicts, since a run shows its own progress.
    """
    if start_run:
        handle = start_run()
        yield Prediction(partial(parts.rows_in, stages.results_of(handle.run)), run=handle)
    else:
        with ExitStack() as stack:
            with display as progress:
                rows, summary = stack.enter_context(
                    local.predict_locally(home, request, export, progress)
                )
            yield Prediction(rows, summary=summary)


@contextmanager
def name_inputs(home: Home, model: str, inputs: Inputs) -> Iterator[list[str]]:
    """Name each input as text. A DataFrame becomes a file for the time of the block."""
    import pandas

    if isinstance(inputs, pandas.DataFrame):
        with tempfile.TemporaryDirectory() as folder:
            yield [local.save_frame(home, model, inputs, Path(folder))]
    else:
        yield input_names(inputs)


def to_frame(rows: Rows, inputs: Inputs) -> pandas.DataFrame:
    """Collect the rows in a DataFrame, which has the index of `inputs` if that is one too."""
    import pandas

    frame = pandas.DataFrame(rows())
    if isinstance(inputs, pandas.DataFrame) and len(inputs) == len(frame):
        return frame.assign(input=inputs.index).set_axis(inputs.index)
    return frame
