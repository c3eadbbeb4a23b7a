"""Registering images with boxes or masks: checking, storing and packing what `formats` reads."""
