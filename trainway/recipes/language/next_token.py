"""The problem of predicting the next token, whose rows sum their results over a block or a chat."""

from collections.abc import Sequence

import numpy as np

from trainway.evaluation.metrics import Row, Scorer
from trainway.evaluation.problems import Problem

MAX_EXPONENT = 700  # beyond which a perplexity would overflow


class NextToken(Problem):
    """Each row has its count of `tokens`, their `summed_loss`, and how many were `right`."""

    name, metrics, view = "language modelling", ("perplexity", "loss", "accuracy"), "tokens"

    def scorer(self, rows: Sequence[Row], metric: str) -> Scorer:
        key = {"accuracy": "right", "loss": "summed_loss", "perplexity": "summed_loss"}[metric]
        totals, tokens = (np.array([row[name] for row in rows]) for name in (key, "tokens"))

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
