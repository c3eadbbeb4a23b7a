"""Finding objects in images, each as a box with a class and a score."""
