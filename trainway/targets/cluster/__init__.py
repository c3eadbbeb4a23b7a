"""Slurm and PBS clusters, from a login node or over SSH."""
