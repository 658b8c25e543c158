"""Input data, references and error bounds, in NumPy alone."""
