"""What a prediction is asked for, wherever it runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from trainway.models.predictions import PredictOptions


@dataclass(frozen=True)
class PredictRequest:
    """A request to predict with a registered model.

    Attributes:
        model: `NAME@champion` or `NAME/3`.
        inputs: Files, folders, tables, URLs, dataset versions or texts.
        options: What the model gives for each input.
        output: The file or folder to write.
        overrides: Settings as `KEY=VALUE`.
        output_format: A form of the recipe's own, in place of a table.
    """

    model: str
    inputs: Sequence[str]
    options: PredictOptions = field(default_factory=PredictOptions)
    output: str | None = None
    overrides: Sequence[str] = ()
    output_format: str | None = None
