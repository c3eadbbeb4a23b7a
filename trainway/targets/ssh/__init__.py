"""Any machines that one can log in to, as a target. They need only sshd and Python."""
