"""`trainway init`: looking at data or a script, and suggesting a spec that runs."""
