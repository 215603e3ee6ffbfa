"""Choosing the fewest domains, and the fullest, among things that have room.

`levels` give each thing's domain, as a number from 0, at one level after another, widest first.
"""

from collections.abc import Sequence

import numpy as np

from rackfit_server.fit.kernel.layout import Ints


def sums(groups: Ints, amounts: Ints, size: int = 0) -> Ints:
    return np.bincount(groups, amounts, size).astype(np.int64)


def pairs_of(firsts: Ints, seconds: Ints) -> tuple[Ints, Ints, Ints]:
    """The distinct pairs in order, as their firsts and seconds, and then each one's place there."""
    width = seconds.max(initial=0) + 1
    pairs, places = np.unique(firsts * width + seconds, return_inverse=True)
    return pairs // width, pairs % width, places


def fewest(rooms: Ints, wanted: int, levels: Sequence[Ints]) -> Ints:
    """The things in as few domains as hold `wanted`, level by level. All, if they fall short."""
    things = rooms.nonzero()[0]
    if rooms.sum() <= wanted:
        return things
    for depth, level in enumerate(levels):
        domains = level[things]
        held = sums(domains, rooms[things])
        chosen = np.zeros(len(held), np.bool_)
        if held.max() >= wanted:
            inside = things[held[domains] >= wanted]
            deeper = [each[inside] for each in levels[depth + 1 :]]
            chosen[snuggest(level[inside], rooms[inside], wanted, deeper)] = True
        else:
            chosen[_roomiest(held, wanted)] = True
        things = things[chosen[domains]]
    return things


def snuggest(domains: Ints, rooms: Ints, wanted: int, levels: Sequence[Ints]) -> int:
    """The domain that takes the fewest narrower ones, and then leaves the least unused."""
    names, own = np.unique(domains, return_inverse=True)
    if len(names) == 1:
        return int(names[0])
    counts, spares = [], [sums(own, rooms)]
    for level in levels:
        owners, _, pair = pairs_of(own, level)
        held = sums(pair, rooms)
        order = np.lexsort((-held, owners))
        needed = shares(owners[order], held[order], np.full(len(names), wanted)) > 0
        counts.append(sums(owners[order], needed.astype(np.int64), len(names)))
        spares.append(np.full(len(names), rooms.sum()))
        np.minimum.at(spares[-1], owners[held >= wanted], held[held >= wanted])
    return int(names[np.lexsort([*spares, *reversed(counts)])[0]])


def shares(groups: Ints, rooms: Ints, wanted: Ints) -> Ints:
    """Deal out what each group wants to its things, in their order. `groups` must be sorted."""
    before = np.cumsum(rooms) - rooms
    before -= before[np.searchsorted(groups, groups)]
    dealt: Ints = np.clip(wanted[groups] - before, 0, rooms)
    return dealt


def _roomiest(held: Ints, wanted: int) -> Ints:
    """The largest, but for the last, which is the smallest that takes the rest."""
    order = np.argsort(-held, kind="stable")
    totals = np.cumsum(held[order])
    whole = int(np.searchsorted(totals, wanted))
    others = order[whole:]
    enough = others[held[others] >= wanted - totals[whole - 1]]
    return np.append(order[:whole], enough[held[enough].argmin()])
