"""What a person should know about a dataset version."""
