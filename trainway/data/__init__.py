"""Datasets: from a source, to an immutable version, to shards that ranks read."""
