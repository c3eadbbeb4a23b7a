"""Fetching a source, and listing its files."""
