"""Reading a packed table, and the results for its rows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas
import pyarrow.parquet

from training.classification.results import classification_row
from trainway.core.errors import TrainwayError
from trainway.core.files import read_json
from trainway.evaluation.rows import Row
from trainway.models.inference.categories import category
from trainway.models.inference.decisions import Decider
from trainway.recipes.tabular.inference import tidy


class Rows:
    """A packed table, whose rows are read by number from its Parquet file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        about = read_json(folder / "table.json")
        self.classes: list[str] = about["classes"]
        self.features: dict[str, str] = about["features"]
        self.styles: dict[str, str] = about["styles"]
        self.missing: list[str] | None = about.get("missing")
        self.cased: list[str] = about.get("cased", [])
        self.label: str = about["label"]
        self.file = pyarrow.parquet.ParquetFile(folder / "rows.parquet")

    def __len__(self) -> int:
        return self.file.metadata.num_rows

    def column(self, name: str) -> np.ndarray:
        return self.file.read([name])[name].to_numpy()

    def frame(self, numbers: np.ndarray) -> pandas.DataFrame:
        """Read these rows, in ascending order, under their columns' names.

        Only their row groups are read.
        """
        columns = [str(n) for n in range(len(self.features))]
        parts = []
        start = 0
        for group in range(self.file.num_row_groups):
            end = start + self.file.metadata.row_group(group).num_rows
            if len(inside := numbers[(numbers >= start) & (numbers < end)]):
                parts.append(self.file.read_row_group(group, columns).take(inside - start))
            start = end
        return pyarrow.concat_tables(parts).rename_columns(list(self.features)).to_pandas()

    def tidied(self, numbers: np.ndarray) -> pandas.DataFrame:
        """Read these rows in the form that the encoder takes."""
        return tidy(
            self.frame(numbers), self.features, partial(category, missing=self.missing), self.cased
        )


def results(
    ids: np.ndarray, labels: np.ndarray, outputs: np.ndarray, decider: Decider
) -> Iterator[Row]:
    """Yield a result row for each output of a classifier or a regressor."""
    if not np.isfinite(outputs).all():
        raise TrainwayError(
            "The model's outputs are non-finite.",
            "Check model.args.",
            code="model.non_finite_outputs",
        )
    for id, label, output in zip(ids.tolist(), labels.tolist(), outputs, strict=True):
        if decider.classes:
            yield classification_row(id, label, np.log(output.clip(1e-12)), decider)
        else:
            value = float(output)
            yield {"id": id, "label": label, "prediction": value, "loss": (value - label) ** 2}
