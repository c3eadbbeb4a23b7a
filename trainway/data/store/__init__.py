"""Registering a source as a dataset version, and keeping its files."""
