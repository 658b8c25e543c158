"""Pairwise coverage: few combinations that hold every allowed pair of choices."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence

Picks = tuple[int, ...]
Pair = tuple[tuple[int, int], ...]

_CANDIDATES = 12
_ATTEMPTS = 200


def cover_pairs(sizes: Sequence[int], allowed: Callable[[Picks], bool]) -> Iterator[Picks]:
    """Greedily picks one of `sizes[i]` choices for each factor, the first of each to begin with.

    A pair that appears in no allowed combination after many attempts is left out.
    """
    varying = [factor for factor, size in enumerate(sizes) if size > 1]
    width = min(2, len(varying))

    def pairs_in(picks: Picks) -> set[Pair]:
        return set(itertools.combinations([(f, picks[f]) for f in varying], width))

    pairs = [
        tuple(zip(factors, choices, strict=True))
        for factors in itertools.combinations(varying, width)
        for choices in itertools.product(*(range(sizes[factor]) for factor in factors))
    ]
    uncovered = set(pairs)
    # Ids must not change between Python versions, and only random() has that guarantee.
    chance = random.Random(0).random

    def around(pair: Pair) -> Iterator[Picks]:
        fixed = dict(pair)
        for _ in range(_ATTEMPTS):
            yield tuple(fixed.get(f, int(chance() * size)) for f, size in enumerate(sizes))

    first = (0,) * len(sizes)
    if allowed(first):
        uncovered -= pairs_in(first)
        yield first
    for pair in pairs:
        if pair in uncovered:
            candidates = list(itertools.islice(filter(allowed, around(pair)), _CANDIDATES))
            if candidates:
                best = max(candidates, key=lambda picks: len(pairs_in(picks) & uncovered))
                uncovered -= pairs_in(best)
                yield best
