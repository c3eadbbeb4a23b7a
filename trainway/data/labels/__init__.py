"""Reading and correcting labels."""
