"""What runs inside a job. The runner and what it imports need only the standard library."""
