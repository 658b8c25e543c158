"""Tuning: the search for the fastest int8 model that meets a target, and the verdict on it."""
