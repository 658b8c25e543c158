"""Writes checks as pytest files that need only MXNet and NumPy."""
