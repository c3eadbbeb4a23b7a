"""The state of the git repository that a run was started from."""
