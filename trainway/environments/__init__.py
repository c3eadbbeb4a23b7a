"""The Python environments that jobs run in."""
