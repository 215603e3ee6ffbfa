"""A second look at a placement, in Python's own integers, before anything relies on it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.layout import Ints
from rackfit_server.fit.supply import Supply

Placed = Sequence[int]
"""Unit index, node index, slot and replicas, for one row after another."""


def rows_of(placed: Placed) -> Iterator[tuple[int, int, int, int]]:
    fields = iter(placed)
    return zip(fields, fields, fields, fields, strict=True)


def draws(column: Sequence[int], slot: int, need: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Each limited field of a node that a replica draws on: the field, how much, and its limit."""
    for amount in range(at.GPUS + 1):
        field = slot + at.FREE if amount == at.GPUS else amount
        if need[amount] and column[field] != at.UNLIMITED:
            yield field, need[amount], column[field]
    for skip in range(min(need[at.GPUS] - 1, at.SKIPS)):
        if column[field := slot + at.BEYOND + skip]:
            yield field, need[at.GPUS] - 1 - skip, column[field] - 1


def is_valid(supply: Supply, units: Ints, placed: Placed) -> bool:
    table, needs = supply.traits.table, units.tolist()
    used: Counter[tuple[int, int]] = Counter()
    replicas_of: Counter[int] = Counter()
    on_node: Counter[tuple[int, int]] = Counter()
    choices: defaultdict[tuple[str, int], set[int]] = defaultdict(set)
    for unit, node, slot, replicas in rows_of(placed):
        need, column = needs[unit], supply.columns[:, node].tolist()
        if (
            replicas < 1
            or table[need[at.SELECTOR], column[at.HOST]]
            or bool(slot) != bool(need[at.GPUS])
        ):
            return False
        replicas_of[unit] += replicas
        for field, size, limit in draws(column, slot, need):
            used[field, node] += size * replicas
            if used[field, node] > limit:
                return False
        if slot:
            sku = column[slot + at.SKU]
            if table[need[at.SELECTOR], sku] or need[at.GPUS] > column[slot + at.PER_REPLICA]:
                return False
            choices["sku", unit].add(sku)
        if need[at.NETWORK_GROUP]:
            choices["network", need[at.NETWORK_GROUP]].add(column[at.NETWORK])
        if need[at.SPREAD]:
            on_node[need[at.SPREAD], node] += replicas
    return (
        all(replicas_of[unit] == need[at.COUNT] for unit, need in enumerate(needs))
        and all(len(chosen) == 1 for chosen in choices.values())
        and all(peers == 1 for peers in on_node.values())
    )
