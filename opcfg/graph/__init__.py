"""Graphs, and the programs that run them. Both are plain data, and need no MXNet."""
