"""The readers of each format of annotations, and of its lists of classes and splits."""
