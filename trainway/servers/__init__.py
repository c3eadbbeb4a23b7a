"""The servers that Trainway starts, all on the loopback address."""
