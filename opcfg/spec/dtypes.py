"""The element types that cases use, by name."""

HALVES = ("float16", "bfloat16")
FLOATS = ("float32", "float64", *HALVES)
INTEGERS = ("int8", "uint8", "int32", "int64")
WHOLE = ("int32", "int8", "uint8", "int64", "bool")
NUMBERS = (*FLOATS, *INTEGERS)
ALL = (*NUMBERS, "bool")
