"""Trainway takes a model from data to registry."""

__version__ = "0.1.0"
