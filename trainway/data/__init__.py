"""Dataset versions: fetching, reading, splitting and storing them, for any kind of task."""
