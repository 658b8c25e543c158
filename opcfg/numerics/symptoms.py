"""The kinds of thing that can go wrong."""

import enum


class Symptom(str, enum.Enum):
    # Of an output
    COUNT = "count"
    SHAPE = "shape"
    DTYPE = "dtype"
    VALUE = "value"
    LOST_NAN = "lost-nan"
    NOT_FINITE = "not-finite"
    SINGLE_PRECISION = "single-precision"
    GAIN = "gain"  # only in stored reports
    OVERLAP = "overlap"
    # Of a gradient, or of an array that was given as `out=`
    GRADIENT = "gradient"
    OVERWRITTEN = "overwritten"
    UNWRITTEN = "unwritten"
    # Of a sparse array, or of a quantized one with its range
    STORAGE = "storage"
    MALFORMED = "malformed"
    # Of an input
    MUTATION = "mutation"
    UPDATE = "update"
    # Of a graph that a pass made
    UNFUSED = "unfused"
    NOT_EXECUTED = "not-executed"
    UNQUANTIZED = "unquantized"
    UNCALIBRATED = "uncalibrated"
    # Of a sampler
    UNSEEDED = "unseeded"
    REPEATS = "repeats"
    DISTRIBUTION = "distribution"
    # Of the action as a whole
    ACCEPTED = "accepted"
    EXCEPTION = "exception"
    CRASH = "crash"
    HANG = "hang"
    # Of the entry, and not of MXNet
    DECLARATION = "declaration"

    def __str__(self) -> str:
        return self.value
