"""Observers, calibrators and advice in NumPy, and the way from them to MXNet's int8 graphs."""
