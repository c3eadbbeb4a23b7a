"""Deleting a run, a model or a dataset from everywhere that it is kept."""
