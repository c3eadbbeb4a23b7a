"""Runs on an MLflow store that several homes share: publishing ours, and reading the others."""
