"""Quantized operators, called directly."""
