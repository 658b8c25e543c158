"""Rewrites a model's graph around what goes wrong in it, and proves the result."""
