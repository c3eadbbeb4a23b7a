"""Azure ML. `agent`, `relay` and `studio` run inside its jobs, and need no Azure package."""
