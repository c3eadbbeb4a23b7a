"""The first rows of a source's table, from which `init` guesses the label."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.data.formats import columns, table_files
from trainway.data.formats.columns import Tally
from trainway.data.formats.probe import SourceProbe, text_candidates
from trainway.data.formats.table import Table, key_of
from trainway.data.labels.label_cells import USUAL_COLUMNS
from trainway.data.sources.listing import is_about_the_data, split_named_in
from trainway.data.splits.split_columns import has_usual_name
from trainway.recipes.common.suggestion import Draft, FoundData, Guess

ROWS_READ = 2000
LABEL_NAMES = (*USUAL_COLUMNS, "y", "outcome", "sentiment")
TO_CLASSIFY = (
    "To classify texts, put them in a table, with a column for the text and one for the label."
)


@dataclass(frozen=True)
class TableSample:
    """A table, with a tally of each column's first cells. `chosen` is the user's label, if any."""

    table: Table
    tallies: dict[str, Tally]
    chosen: str | None

    @classmethod
    def read(cls, found: FoundData) -> TableSample | None:
        """Read the start of the source's training table. Return None if it has no table.

        Raises:
            BadInput: If the table has no rows.
        """
        names = [name for name in found.listing if not is_about_the_data(name)]
        tables = table_files.without_secondary(filter(table_files.is_table, names))
        if not tables and not (found.label and len(names) == 1):
            return None
        name = min(tables or names, key=lambda name: (split_named_in(name) != "train", name))
        table = table_files.read_table(
            Path(found.listing[name].path),
            name,
            found.label or "",
            SourceProbe(found.listing, found.data).encoding_of(name),
        )
        rows = [row for _, row in islice(table.rows, ROWS_READ)]
        if not rows:
            raise BadInput(f"{name} has no rows.", code="table.empty")
        return cls(
            table, columns.tally_columns(rows, table.columns, found.data.missing), found.label
        )

    @cached_property
    def useful_columns(self) -> list[str]:
        """The columns that have values, and are no identifiers or bookkeeping."""
        filled = [name for name in text_candidates(self.table, None) if self.tallies[name].present]
        return filled or self.table.columns

    @cached_property
    def label_choices(self) -> list[str]:
        """The columns that may be the label, the likeliest first."""
        if self.chosen:
            return [self.table.column(self.chosen, "--label")]
        return _likely_labels(self.useful_columns, self.tallies)

    def set_label(self, draft: Draft) -> None:
        """Put the likeliest label into the draft, as a guess unless its name leaves no doubt."""
        label = self.label_choices[0]
        if self.chosen or key_of(label) in LABEL_NAMES:
            draft.set("data.label", label, "The column to predict.")
        else:
            draft.guesses.append(
                Guess("label", "Which column is to be predicted?", self.label_choices)
            )
            draft.set("data.label", label, "The column to predict. This is a guess: check it.")


def is_prose(tally: Tally) -> bool:
    """Tell whether a column's cells have several words each, and are no dates."""
    return tally.words >= 2 * tally.present and tally.share("date") < 0.5


def _likely_labels(names: list[str], tallies: dict[str, Tally]) -> list[str]:
    """Sort columns by how likely each is the label: by its name, and then from the last on."""

    def unlikeliness(name: str) -> tuple[bool, bool, int]:
        kind, _ = columns.infer_kind(name, tallies[name])
        is_unfit = kind in ("ignore", "text", "date") or has_usual_name(name)
        is_free_text = (
            is_prose(tallies[name]) and len(tallies[name].distinct) > tallies[name].present / 2
        )
        return key_of(name) not in LABEL_NAMES, is_unfit or is_free_text, -names.index(name)

    return sorted(names, key=unlikeliness)
