"""The report on a dataset version: its counts, warnings and previews."""
