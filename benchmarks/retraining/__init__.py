"""A simulated year of nightly retraining, in which some exports are faulty."""
