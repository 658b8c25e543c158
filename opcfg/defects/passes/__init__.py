"""What oneDNN's graph passes make of a graph, so that a pattern can name what they fuse."""
