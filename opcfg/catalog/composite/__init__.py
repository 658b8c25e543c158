"""Entries of several nodes: fusions, control flow and the graphs of defects."""
