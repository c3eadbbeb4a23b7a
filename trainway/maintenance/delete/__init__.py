"""Deleting runs, models and datasets."""
