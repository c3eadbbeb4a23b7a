"""Deciding, on evidence, whether a run's model becomes the champion."""
