"""The six stages of a run, with its checks, its gate, and starting and resuming it."""
