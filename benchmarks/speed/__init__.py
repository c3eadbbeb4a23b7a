"""`make bench`: Trainway beside what its users would write themselves."""
