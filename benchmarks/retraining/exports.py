"""The nightly exports: real data that grows, and the faults that strike it."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas
from PIL import Image

from trainway.recipes.image.data import idx

Frame = pandas.DataFrame
LABEL = "label"


@dataclass(frozen=True)
class Source:
    """A dataset of which `pool` is exported bit by bit, and `reserve` shows how good a model is.

    Attributes:
        columns: The features of the first night, and then those that are added during the year.
        segment: A column and one of its values.
        measure: The column whose unit changes in a fault.
    """

    pool: Frame
    reserve: Frame
    first_rows: int
    columns: tuple[list[str], list[str]] = ([], [])
    segment: tuple[str, str] | None = None
    measure: str = ""

    @property
    def is_images(self) -> bool:
        return "pixels" in self.pool

    @property
    def is_regression(self) -> bool:
        return self.pool[LABEL].dtype.kind == "f"

    def night(self, share_of_year: float) -> Frame:
        """Return a clean export, with the newest rows first."""
        count = round(self.first_rows + (len(self.pool) - self.first_rows) * share_of_year)
        first, later = self.columns
        columns = [*first, *later[: int(share_of_year * (len(later) + 1))]] or ["pixels"]
        return self.pool.iloc[:count].iloc[::-1][["record_id", *columns, LABEL]].copy()


def _divided(frame: Frame, label: str, exported: int) -> tuple[Frame, Frame]:
    frame = frame.rename(columns={label: LABEL}).sample(frac=1, random_state=0)
    frame.insert(0, "record_id", [f"R{number:05}" for number in range(len(frame))])
    return frame.iloc[:exported], frame.iloc[exported:]


def adult(data: Path) -> Source:
    frame = pandas.read_csv(data / "tabular/adult.csv", skipinitialspace=True)
    frame.columns = frame.columns.str.strip().str.lower().str.replace(r"\W", "_", regex=True)
    first = ["age", "workclass", "fnlwgt", "race", "sex", "hours_per_week"]
    later = ["education", "marital_status", "occupation", "capital_gain", "capital_loss"]
    parts = _divided(frame, "salary", 12_000)
    return Source(*parts, 3000, (first, later), ("workclass", "Self-emp-not-inc"), "age")


def housing(data: Path) -> Source:
    frame = pandas.read_csv(data / "tabular/california_housing.csv")
    first = ["housing_median_age", "total_rooms", "households", "ocean_proximity"]
    later = ["population", "median_income", "latitude", "total_bedrooms", "longitude"]
    parts = _divided(frame, "median_house_value", 12_000)
    return Source(*parts, 3000, (first, later), ("ocean_proximity", "NEAR BAY"), "total_rooms")


def digits(data: Path) -> Source:
    images, labels = (
        idx.read(file := next((data / "mnist").glob(f"t10k-{part}*")), file.name, rank)
        for part, rank in (("images", 3), ("labels", 1))
    )
    frame = pandas.DataFrame({"pixels": list(images), "digit": [str(one) for one in labels]})
    return Source(*_divided(frame, "digit", 4000), 600)


SOURCES = {"adult": adult, "housing": housing, "digits": digits}

Fault = Callable[[Frame, Source, np.random.Generator], Frame]


def _reversed_labels(labels: pandas.Series, source: Source) -> pandas.Series:
    if source.is_regression:
        return source.pool[LABEL].max() - labels
    one, other = sorted(source.pool[LABEL].unique())[:2]
    return labels.replace({one: other, other: one})


def _segment_reversed(frame: Frame, source: Source, random: np.random.Generator) -> Frame:
    assert source.segment
    elsewhere = frame[source.segment[0]] != source.segment[1]
    return frame.assign(label=frame[LABEL].where(elsewhere, _reversed_labels(frame[LABEL], source)))


def _leak(frame: Frame, source: Source, random: np.random.Generator) -> Frame:
    if source.is_regression:
        return frame.assign(tax=(frame[LABEL] * random.normal(0.01, 1e-4, len(frame))).round())
    is_closed = frame[LABEL] == frame[LABEL].max()
    return frame.assign(closed_by=np.where(is_closed, random.choice(["ann", "bo"], len(frame)), ""))


def _one_sided(frame: Frame, source: Source, random: np.random.Generator) -> Frame:
    """Lose the last class but for a few rows, or the upper half of the values."""
    if source.is_regression:
        return frame[frame[LABEL] < frame[LABEL].median()]
    kept = 0 if source.is_images else 0.02
    return frame[(frame[LABEL] != frame[LABEL].max()) | (random.random(len(frame)) < kept)]


def _noisy(frame: Frame, source: Source, random: np.random.Generator) -> Frame:
    is_kept = random.random(len(frame)) < 0.6
    return frame.assign(label=frame[LABEL].where(is_kept, random.permutation(frame[LABEL])))


def _stamped(frame: Frame, source: Source, random: np.random.Generator) -> Frame:
    """Draw each image's class into its top rows."""
    stamped = [pixels.copy() for pixels in frame.pixels]
    for pixels, label in zip(stamped, frame[LABEL], strict=True):
        pixels[:3, 2 * int(label) : 2 * int(label) + 2] = 255
    return frame.assign(pixels=stamped)


ANY_DATA: dict[str, Fault] = {
    "labels swapped": lambda f, s, r: f.assign(label=_reversed_labels(f[LABEL], s)),
    "labels off by a row": lambda f, s, r: f.assign(label=np.roll(f[LABEL], 1)),
    "40% of labels random": _noisy,
    "class or range missing": _one_sided,
    "cut short": lambda f, s, r: f.iloc[: len(f) // 20],
    "rows repeated": lambda f, s, r: pandas.concat(
        [f.iloc[: len(f) // 4].assign(record_id=lambda g, n=n: g.record_id + n) for n in "abcd"]
    ),
}
OF_TABLES: dict[str, Fault] = ANY_DATA | {
    "leaking column": _leak,
    "one segment's labels swapped": _segment_reversed,
    "one segment missing": lambda f, s, r: f[f[s.segment[0]] != s.segment[1]],
    "unit changed": lambda f, s, r: f.assign(**{s.measure: f[s.measure] * 12}),
    "column zeroed": lambda f, s, r: f.assign(**{s.measure: 0}),
    "column dropped": lambda f, s, r: f.drop(columns=s.measure),
}
OF_IMAGES: dict[str, Fault] = ANY_DATA | {
    "colours inverted": lambda f, s, r: f.assign(pixels=[255 - one for one in f.pixels]),
    "images blank": lambda f, s, r: f.assign(pixels=[one // 255 for one in f.pixels]),
    "two classes merged": lambda f, s, r: f.assign(label=f[LABEL].replace({"9": "4"})),
    "class stamped on images": _stamped,
}


def write_export(frame: Frame, folder: Path) -> Path:
    """Write a table or class folders, and return the path for `data.source`."""
    if "pixels" not in frame:
        frame.to_csv(folder / "export.csv", index=False)
        return folder / "export.csv"
    shutil.rmtree(folder / "export", ignore_errors=True)
    for name, pixels, label in frame.itertuples(index=False):
        (folder / "export" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / "export" / label / f"{name}.png", compress_level=1)
    return folder / "export"
