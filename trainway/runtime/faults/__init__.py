"""Noticing, explaining and recovering from the faults of a job."""
