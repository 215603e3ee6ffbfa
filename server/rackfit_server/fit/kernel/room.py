"""What one node can take of one unit. Every stage asks here."""

from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.jit import inline
from rackfit_server.fit.kernel.layout import Ints, Table


@inline
def next_node(columns: Ints, node: int, end: int, table: Table, units: Ints, unit: int) -> int:
    """The first node from here on that may have room, or `end`. This is the hot loop."""
    selector = units[unit, at.SELECTOR]
    cpu, memory, gpus = units[unit, at.CPU], units[unit, at.MEMORY], units[unit, at.GPUS]
    for index in range(max(node, 0), end):
        # One branch for the four tests, since each alone is unpredictable.
        spare = (columns[at.GPUS, index] - gpus) | (columns[at.CPU, index] - cpu)
        spare |= columns[at.MEMORY, index] - memory
        if (spare | (0 - int(table[selector, columns[at.HOST, index]]))) >= 0:
            return index
    return end


@inline
def slots_of(columns: Ints, units: Ints, unit: int) -> range:
    if units[unit, at.GPUS]:
        return range(at.FIRST_SLOT, columns.shape[0], at.SLOT_WIDTH)
    return range(0, 1, 1)


@inline
def option_at(columns: Ints, node: int, slot: int, table: Table, units: Ints, unit: int) -> int:
    """The option that this slot would commit the unit to, or -1 if its SKU will not do."""
    if slot == 0:
        return 0
    if table[units[unit, at.SELECTOR], columns[slot + at.SKU, node]]:
        return -1
    return int(columns[slot + (at.SKU_ON_NETWORK if units[unit, at.RDMA] else at.SKU), node])


@inline
def within(free: int, need: int, most: int) -> int:
    """How many times `need` goes into `free`, up to `most`."""
    if need > free:
        return 0
    if most <= 1 or need == 0 or free == at.UNLIMITED or free >> 32 >= need:
        return most
    return min(most, free // need)


@inline
def gpu_room(columns: Ints, node: int, slot: int, gpus: int, most: int) -> int:
    if columns[slot + at.PER_REPLICA, node] < gpus:
        return 0
    if gpus > 1 and columns[slot + at.BEYOND, node]:
        for skip in range(min(gpus - 1, at.SKIPS)):
            most = within(columns[slot + at.BEYOND + skip, node] - 1, gpus - 1 - skip, most)
    return within(columns[slot + at.FREE, node], gpus, most)


@inline
def room(columns: Ints, node: int, slot: int, units: Ints, unit: int, most: int) -> int:
    """How many replicas, up to `most`, fit on a node whose traits the unit accepts."""
    spread = units[unit, at.SPREAD]
    if spread:
        most = 0 if columns[at.MARKS, node] & spread else min(most, 1)
    if slot:
        most = gpu_room(columns, node, slot, units[unit, at.GPUS], most)
    for amount in range(at.GPUS):
        most = within(columns[amount, node], units[unit, amount], most)
    return most


@inline
def take(columns: Ints, node: int, slot: int, units: Ints, unit: int, replicas: int) -> None:
    """Charge replicas to a node. A negative number gives them back."""
    if replicas == 0:
        return
    for amount in range(at.GPUS):
        if columns[amount, node] != at.UNLIMITED:
            columns[amount, node] -= units[unit, amount] * replicas
    if slot and columns[slot + at.FREE, node] != at.UNLIMITED:
        columns[slot + at.FREE, node] -= units[unit, at.GPUS] * replicas
    gpus = units[unit, at.GPUS]
    if gpus > 1 and columns[slot + at.BEYOND, node]:
        for skip in range(min(gpus - 1, at.SKIPS)):
            columns[slot + at.BEYOND + skip, node] -= (gpus - 1 - skip) * replicas
    columns[at.MARKS, node] ^= units[unit, at.SPREAD]


@inline
def record(rows: Ints, row: int, unit: int, node: int, slot: int, replicas: int) -> None:
    rows[row, at.UNIT] = unit
    rows[row, at.NODE] = node
    rows[row, at.SLOT] = slot
    rows[row, at.REPLICAS] = replicas
