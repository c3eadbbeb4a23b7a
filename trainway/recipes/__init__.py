"""The pipeline's side of each recipe. What the ranks run is in `training`."""
