"""A model's result for one held-out sample, and its scores on all of them."""

from typing import Any, TypedDict

# By metric, a user's too; and beside those `split`, `samples` and perhaps `per_class`.
Scores = dict[str, Any]


class Row(TypedDict, total=False):
    """One sample's result. Each has an `id`, and its `Problem` decides on the other keys.

    A new kind of task declares keys of its own in a subclass, which its `Scoring.score` yields.
    Shared code passes them on untouched, and its `Problem` gets them back with `cast(ItsRow, row)`.
    """

    id: Any  # the sample's; or a number, where the model cuts the data into samples itself
    of: int  # how many such numbered samples there are
    loss: float
    label: Any  # a class's name or a quantity, as the problem has it
    prediction: Any  # of the same type as `label`
    probability: float  # of the predicted class
    probabilities: dict[str, float]  # by class
    in_top5: bool
    positive: str  # of two classes, the one that precision and recall are about
    # Multi-label classification.
    labels: list[str]
    predicted: list[str]
    # A model that generates.
    tokens: int
    summed_loss: float
    right: int  # how many of the tokens
    truncated: bool
    # A user's own recipe or script.
    slices: dict[str, str]  # the cells of the columns that `gate.slices` names
    split: str
    scores: dict[str, Any]  # by name, whatever `Recipe.scores` gives
