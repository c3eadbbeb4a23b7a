"""Sweeps and scaling studies, whose trials are ordinary runs."""
