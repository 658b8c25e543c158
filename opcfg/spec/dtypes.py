"""The element types that cases use, by name."""

HALVES = ("float16", "bfloat16")
FLOATS = ("float32", "float64", *HALVES)
LATER = ("int16", "uint16", "uint32", "uint64")
"""MXNet 2 added these, and few of its classic operators take them."""
INTEGERS = ("int8", "uint8", "int32", "int64", *LATER)
WHOLE = ("int32", "int8", "uint8", "int64", *LATER, "bool")
NUMBERS = (*FLOATS, *INTEGERS)
ALL = (*NUMBERS, "bool")
