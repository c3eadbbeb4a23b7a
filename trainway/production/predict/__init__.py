"""Batch prediction, on this machine or as a run on a target."""
