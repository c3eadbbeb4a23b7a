"""The problem of predicting the next token, whose rows sum their results over a block or a chat."""

from collections.abc import Sequence

import numpy as np

from trainway.evaluation.metrics import Scorer
from trainway.evaluation.problems import Problem
from trainway.evaluation.rows import Row

MAX_EXPONENT = 700  # beyond which a perplexity would overflow


class NextToken(Problem):
    """The problem of predicting the next token.

    Each row has its count of `tokens`, their `summed_loss`, and how many were `right`.
    """

    name, metrics, view = "language modelling", ("perplexity", "loss", "accuracy"), "tokens"

    def scorer(self, rows: Sequence[Row], metric: str) -> Scorer:
        if metric not in self.metrics:
            raise KeyError(metric)
        totals = np.array([row["right" if metric == "accuracy" else "summed_loss"] for row in rows])
        tokens = np.array([row["tokens"] for row in rows])

        def score(weights: np.ndarray) -> float:
            per_token = float(weights @ totals / (weights @ tokens))
            if metric == "perplexity":
                return float(np.exp(min(per_token, MAX_EXPONENT)))
            return per_token

        return score

    def per_sample(self, rows: Sequence[Row]) -> tuple[str, np.ndarray]:
        return "loss", np.array([self.restore(row)["loss"] for row in rows])

    def pairing_key(self, row: Row) -> object:
        return row["id"], row["tokens"]  # Another tokenizer cuts the text into other blocks.

    def restore(self, row: Row) -> Row:
        return row | {"loss": row["summed_loss"] / max(1, row["tokens"])}
