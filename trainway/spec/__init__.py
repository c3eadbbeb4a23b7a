"""The spec: its model, and reading it from a file and overrides."""
