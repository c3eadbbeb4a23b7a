"""Assigning samples to splits, and recognising them in other versions of a dataset."""
