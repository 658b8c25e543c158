"""Searches among programs: for the smallest one that still fails."""
