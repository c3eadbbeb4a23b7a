"""The names that the driver and a job's agents agree on."""

AGENT = "trainway.targets.ssh.agent"


def folder_name(job_id: str) -> str:
    """Name the folder, inside the job's, of one submission's locks and messages."""
    return f"hosts/{job_id.rpartition('/')[2]}"


def lock_name(job_id: str, node: int) -> str:
    return f"{folder_name(job_id)}/node-{node}.lock"
