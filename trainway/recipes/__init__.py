"""One package for each kind of task, on the driver's side. None of them imports torch on import."""
