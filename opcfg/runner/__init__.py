"""Runs checks in worker processes, where a crash or a hang costs one result."""
