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
        for amount in range(at.GPUS):
            used[amount, node] += need[amount] * replicas
        if slot:
            sku = column[slot + at.SKU]
            if table[need[at.SELECTOR], sku] or need[at.GPUS] > column[slot + at.PER_REPLICA]:
                return False
            used[slot + at.FREE, node] += need[at.GPUS] * replicas
            choices["sku", unit].add(sku)
        if need[at.NETWORK_GROUP]:
            choices["network", need[at.NETWORK_GROUP]].add(column[at.NETWORK])
        if need[at.SPREAD]:
            on_node[need[at.SPREAD], node] += replicas
    return (
        all(replicas_of[unit] == need[at.COUNT] for unit, need in enumerate(needs))
        and all(len(chosen) == 1 for chosen in choices.values())
        and all(peers == 1 for peers in on_node.values())
        and all(
            (free := int(supply.columns[cell])) == at.UNLIMITED or total <= free
            for cell, total in used.items()
        )
    )
