"""Runs: their record, their jobs, and who is driving them."""
