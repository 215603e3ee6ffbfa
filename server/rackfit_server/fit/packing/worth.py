"""What is left of a card is worth only what the usual work can make of it.

A card's level is the percent of it that is left, and its worth is in whole cards.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rackfit_server.fit.kernel.layout import Floats, Ints
from rackfit_server.fit.solver.program import Program

WHOLE = 100
_LEVELS = np.arange(WHOLE + 1)
_MOST_SHAPES = 256
# Less than this of a card is as good as nothing.
_SLIGHT = 0.02


class Shape(NamedTuple):
    """One replica."""

    cpu: int
    memory: int
    cards: int
    percent: int
    """Of each."""


class Appetite(NamedTuple):
    """For CPU or for memory: how much the work that would fill a card needs, by level."""

    mean: Floats
    variance: Floats
    sizes: Floats
    """The distinct requests, in order."""
    served: Floats
    """[n, level]: the part of that work whose next replica needs one of the first n sizes."""


class Worth(NamedTuple):
    of_level: Floats
    cpu: Appetite
    memory: Appetite
    gangs: Mapping[int, float]
    """For each number of cards above 1, the part of all demand that needs so many of one node."""

    @classmethod
    def of(cls, seen: Counter[Shape]) -> "Worth":
        shapes, counts = zip(*seen.most_common(_MOST_SHAPES), strict=True)
        cpu, memory, cards, percent = np.array(shapes, float).T
        demand, sizes = np.array(counts) * cards, percent.astype(np.int64)
        worth = _worth_of_levels(np.bincount(sizes, demand, WHOLE + 1).astype(float))
        # [shape, level]: how likely it is to go there next. It must waste nothing of use.
        after = _LEVELS - sizes[:, None]
        lost = worth - worth[np.maximum(after, 0)] - worth[sizes, None]
        odds = ((after >= 0) & (lost <= _SLIGHT)) * (demand * worth[sizes])[:, None]
        odds[worth[sizes] < _SLIGHT] = 0
        odds /= np.maximum(odds.sum(0), 1e-9)
        taken = demand * percent / (demand * percent).sum()
        gangs = {int(n): float(taken[cards == n].sum()) for n in set(cards.tolist()) - {1}}
        return cls(
            worth,
            _appetite(cpu / cards, sizes, odds),
            _appetite(memory / cards, sizes, odds),
            gangs,
        )


def _worth_of_levels(demand: Floats) -> Floats:
    """The dual of packing these sizes into the fewest cards: a price for each size, such that no
    card holds more than 1. A level is worth the dearest sizes that it can hold."""
    sizes, worth = demand.nonzero()[0], np.zeros(WHOLE + 1)
    prices = _prices(sizes, demand[sizes]) if len(sizes) > 1 else 1 / (WHOLE // sizes)
    for level in range(sizes[0], WHOLE + 1):
        fitting = sizes <= level
        worth[level] = (worth[level - sizes[fitting]] + prices[fitting]).max()
    return worth


def _prices(sizes: Ints, demand: Floats) -> Floats:
    program = Program()
    worth, prices = ([program.variable(1) for _ in each] for each in (_LEVELS, sizes))
    for price, size in zip(prices, sizes.tolist(), strict=True):
        for level in range(size, WHOLE + 1):
            program.row({worth[level]: 1, worth[level - size]: -1, price: -1}, lower=0)
    costs = np.append(np.zeros(len(worth)), -demand / demand.sum())
    # Of equally good prices, an interior point gives the most even.
    solver = program.loaded(costs, whole=False, solver="ipm", run_crossover="off")
    solver.run()
    return np.array(solver.getSolution().col_value, float)[prices].round(4)


def _appetite(requests: Floats, sizes: Ints, odds: Floats) -> Appetite:
    mean, variance = np.zeros(WHOLE + 1), np.zeros(WHOLE + 1)
    for level in np.flatnonzero(odds.sum(0)).tolist():
        after, likely = np.maximum(level - sizes, 0), odds[:, level]
        totals = requests + mean[after]
        mean[level] = likely @ totals
        variance[level] = likely @ ((totals - mean[level]) ** 2 + variance[after])
    order = np.argsort(requests)
    served = np.cumsum(np.vstack([np.zeros(WHOLE + 1), odds[order]]), 0)
    return Appetite(mean, variance, requests[order], served)
