"""Operators that make, reduce, rearrange or factor whole arrays."""
