"""Rows as a finished prediction, for the writers of tables."""

from trainway.recipes.common.output_formats import Predicted


def predicted(rows):
    """`rows` is a function that iterates over them."""
    return Predicted({"recipe": "image"}, [], lambda: iter(()), rows)
