"""Losses and optimizer updates."""
