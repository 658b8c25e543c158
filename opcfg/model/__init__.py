"""Checks and quantizes a model that a user exported. MXNet runs only in workers."""
