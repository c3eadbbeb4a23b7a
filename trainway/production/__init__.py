"""Work with a registered model: prediction, export, drift, audit and retraining."""
