"""The cost of one replica on each node: the GPU capacity that it takes or strands, in cards."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rackfit_server.fit.domains.levels import whole_gpus
from rackfit_server.fit.kernel.layout import TIERS, Floats, Ints
from rackfit_server.fit.packing.cards import Cards, levels_of, offers_of
from rackfit_server.fit.packing.mix import Mix, Outlook
from rackfit_server.fit.packing.worth import WHOLE, Appetite
from rackfit_server.fit.parts.packer import FULLER_CARD
from rackfit_server.fit.parts.rooms import Rooms
from rackfit_server.fit.problem import hardest_first
from rackfit_server.fit.supply.columns import Mask
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.model import traits
from rackfit_server.model.parts import Wants
from rackfit_server.model.resources import CPU, MEMORY
from rackfit_server.model.workloads import PodSet

# What each risk counts for, beside the worth that a card surely loses. `bench packing` is flat
# around these.
_SHORT, _DEAD, _SCARCE, _GANGS = 0.15, 0.2, 0.05, 0.02
_SPREAD = 0.6
# Between equals: the fuller node, for large work that has yet to be seen.
_FULLER_NODE = 2e-4

# Past these the nodes' usual order, partly used first, does about as well.
_MOST_REPLICAS, _MOST_NODES = 64, 2048
# Nodes whose cards are all whole differ less.
_MOST_UNSHARED = 256
_QUICK_UNREAD = 100


class _Move(NamedTuple):
    """For each node, what a replica does to its cards."""

    idle: Ints
    """How many idle ones it takes."""
    before: Ints
    after: Ints
    """The levels of the one card that it shares, else both 0."""
    possible: Mask


def is_quick(supply: Supply) -> bool:
    return not supply.has_label(traits.SHARED_BY_MEMORY) or supply.unread_parts() <= _QUICK_UNREAD


@contextmanager
def leaning(supply: Supply, mix: Mix, pod_sets: Sequence[PodSet]) -> Iterator[None]:
    """Within this, tidy placements on the supply lean to where they cost least."""
    if supply.has_label(traits.SHARED_BY_MEMORY):
        supply.parts()
    table, outlook = supply.table, mix.outlook(supply)
    if not outlook or sum(each.replicas for each in pod_sets) > _MOST_REPLICAS:
        yield
        return
    usual, size = table.lean(), len(supply.nodes)
    # The kernel has one order for work with GPUs and one for the rest.
    firsts = {bool(each.wants or whole_gpus(each)): each for each in hardest_first(pod_sets)[::-1]}
    try:
        for has_gpus, pod_set in firsts.items():
            keen = usual[int(has_gpus), :size]
            table.tier[int(has_gpus), :size] = _tiers(supply, outlook, pod_set, keen)
        table.card_worth = outlook.worth.of_level.tolist()
        yield
    finally:
        table.straighten()


def _tiers(supply: Supply, outlook: Outlook, pod_set: PodSet, usual: Ints) -> Ints:
    """The cheapest node alone, then the next two, the next four, and so on."""
    table, cards, size = supply.table, Cards.of(supply), len(usual)
    if pod_set.wants and pod_set.wants.gpus:
        move = _sharing(supply, pod_set.wants, outlook.worth.of_level)
    else:
        taken, none = np.full(size, whole_gpus(pod_set)), np.zeros(size, np.int64)
        move = _Move(taken, none, none, cards.idle >= taken)
    table.trim()
    row = table.mask(pod_set.rules, pod_set.gpus, ())[0]
    possible = move.possible & (table.barred[row, :size] == 0)
    for name, amount in pod_set.requests.items():
        possible &= table.figures(name) >= amount if amount else True
    nodes = possible.nonzero()[0]
    half = (_MOST_NODES if supply.has_label(traits.SHARED_BY_MEMORY) else _MOST_UNSHARED) // 2
    if len(nodes) > 2 * half:
        nodes = nodes[np.argsort(usual[nodes].astype(np.uint8), kind="stable")]
        nodes = np.append(nodes[:half], nodes[half :: len(nodes) // half])
    costs = _costs(supply, outlook, pod_set, cards, move, nodes) + _FULLER_NODE * usual[nodes]
    best = nodes[np.argsort(costs, kind="stable")]
    tiers = np.full(size, TIERS - 1)
    tiers[best] = np.minimum(np.log2(np.arange(1, len(best) + 1)), TIERS - 1)
    return tiers


def _sharing(supply: Supply, wants: Wants, worth: Floats) -> _Move:
    """By its first want, on each node's card that loses least worth to it."""
    index, choice, size = supply.parts(), wants.each[0].choices[0], len(supply.nodes)
    rooms = Rooms(index, wants, supply.allowed)
    parts, reading = rooms.times(choice, 1).nonzero()[0], rooms.reading(choice)
    before, taken = levels_of(index)[parts], np.zeros(len(parts))
    for name, offered in offers_of(index).items():
        part = reading.amounts(name)[parts] * float(WHOLE) / np.maximum(offered[parts], 1)
        taken = np.maximum(taken, np.where(offered[parts] > 0, np.ceil(part), WHOLE))
    after = np.maximum(before - taken.astype(np.int64), 0)
    # As whole numbers that sort by loss, with the two levels in their last digits.
    loss = np.round((worth[before] - worth[after] + FULLER_CARD * before) / 1e-6).astype(np.int64)
    least = np.full(size, nothing := 1 << 62)
    np.minimum.at(least, index.node[parts], loss << 14 | before << 7 | after)
    return _Move(np.zeros(size, np.int64), least >> 7 & 127, least & 127, least < nothing)


def _costs(
    supply: Supply, outlook: Outlook, pod_set: PodSet, cards: Cards, move: _Move, nodes: Ints
) -> Floats:
    worth = outlook.worth
    taken, before, after = move.idle[nodes], move.before[nodes], move.after[nodes]
    place = np.full(len(cards.idle), -1)
    place[nodes] = np.arange(len(nodes))
    mine = place[cards.node] >= 0
    # Each node with the replica and then without, in one pass: numpy's calls cost most here.
    idle, node, level = cards.idle[nodes], place[cards.node[mine]], cards.level[mine]
    both = Cards(_both(idle - taken, idle), _both(node, node + len(nodes)), _both(level, level))
    free = {name: supply.table.figures(name)[nodes].astype(float) for name in (CPU, MEMORY)}
    left = [_both(each - pod_set.requests.get(name, 0), each) for name, each in free.items()]
    untouched = np.zeros(len(nodes), np.int64)
    risks = _risk(outlook, both, left, _both(before, untouched), _both(after, untouched))
    risk = risks[: len(nodes)] - risks[len(nodes) :]
    lost = worth.of_level[before] - worth.of_level[after] + FULLER_CARD * before
    scarce = outlook.price[nodes] * (taken + (before - after) / WHOLE)
    costs: Floats = lost + risk + _SCARCE * scarce
    return costs


def _both(*halves: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate(halves)


def _risk(outlook: Outlook, cards: Cards, free: list[Floats], out: Ints, new: Ints) -> Floats:
    """The worth that each node may never use, once a card at one level has gone to another."""
    worth = outlook.worth

    def total(by_level: Floats) -> Floats:
        sums: Floats = cards.total(by_level) - by_level[out] + by_level[new]
        return sums

    def short(appetite: Appetite, has: Floats) -> Floats:
        """The part of what its cards will need that it can expect to lack."""
        needs = np.maximum(total(appetite.mean), 1)
        spread = _SPREAD * np.sqrt(np.maximum(total(appetite.variance), 0)) + 1
        lacks: Floats = spread * np.logaddexp(0, (needs - np.maximum(has, 0)) / spread) / needs
        return lacks

    cpu, memory = (
        np.searchsorted(appetite.sizes, has, "right")
        for appetite, has in zip((worth.cpu, worth.memory), free, strict=True)
    )

    def dead(level: Ints | int, among: Ints | slice = slice(None)) -> Floats:
        """A card's worth, as far as its next replica is too large for the node."""
        served = worth.cpu.served[cpu[among], level] * worth.memory.served[memory[among], level]
        unserved: Floats = worth.of_level[level] * (1 - served)
        return unserved

    lacks = short(worth.cpu, free[0]) + short(worth.memory, free[1])
    partly = np.bincount(cards.node, dead(cards.level, cards.node), len(out))
    risk = _SHORT * lacks * total(worth.of_level)
    risk += _DEAD * (partly + cards.idle * dead(WHOLE) - dead(out) + dead(new))
    idle = cards.idle - (out == WHOLE)
    for size, scarcity in outlook.gangs.items():
        risk -= _GANGS * scarcity * (idle // size * size)
    return risk
