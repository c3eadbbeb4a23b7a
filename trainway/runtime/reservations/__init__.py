"""Taking turns on one machine's GPUs, cores and memory, across accounts and without a daemon."""
