"""Kubernetes as a target: Indexed Jobs that work on a shared volume claim."""
