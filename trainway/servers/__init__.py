"""The servers of `trainway up`, with Prefect's deployments, schedules and events."""
