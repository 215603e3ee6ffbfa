"""Sums that rule a group out, and the few nodes that an exact search has to consider."""

import numpy as np

from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.greedy import TOTAL, WALKED
from rackfit_server.fit.kernel.jit import entry, inline, leaf
from rackfit_server.fit.kernel.layout import Ints, Table
from rackfit_server.fit.kernel.room import next_node, option_at, record, room, slots_of

# Sums are floats, which cannot overflow. This margin keeps their rounding out of any proof.
MARGIN = 1 + 1e-9


@inline
def as_float(free: int) -> float:
    return np.inf if free == at.UNLIMITED else float(free)


@leaf
def short_in_total(columns: Ints, start: int, end: int, table: Table, units: Ints) -> bool:
    """Whether the units together need more of some amount than all their suitable nodes have."""
    for amount in range(at.GPUS, -1, -1):
        needed, free, node = 0.0, 0.0, start
        for unit in range(len(units)):
            needed += float(units[unit, amount]) * units[unit, at.COUNT]
        while node < end and free * MARGIN < needed:
            free += _usable(columns, node, table, units, amount)
            node += 1
        if free * MARGIN < needed:
            return True
    return False


@inline
def _usable(columns: Ints, node: int, table: Table, units: Ints, amount: int) -> float:
    free = 0.0
    for slot in range(at.FIRST_SLOT, columns.shape[0], at.SLOT_WIDTH):
        for unit in range(len(units)):
            if units[unit, amount] and not table[units[unit, at.SELECTOR], columns[at.HOST, node]]:
                if amount != at.GPUS:
                    return as_float(columns[amount, node])
                if option_at(columns, node, slot, table, units, unit) >= 0:
                    free += as_float(columns[slot + at.FREE, node])
                    break
    return free


@entry
def shortlist(columns: Ints, start: int, end: int, table: Table, units: Ints, tally: Ints) -> Ints:
    """Candidates, unit by unit, for each option that could hold its unit alone. RANK counts them.

    An option keeps as many nodes as the group has replicas. That loses nothing: a replica on any
    other node could move to one of these that nothing else uses. Empty if a unit has no option.
    """
    enough = 0
    for unit in range(len(units)):
        enough += units[unit, at.COUNT]
    slots = (columns.shape[0] - at.FIRST_SLOT) // at.SLOT_WIDTH
    most = len(units) * min((end - start) * slots, len(tally) * enough)
    rows = np.empty((most, at.CANDIDATE_WIDTH), np.int64)
    count = at.ZERO
    for unit in range(len(units)):
        first, wanted = count, units[unit, at.COUNT]
        node = next_node(columns, start, end, table, units, unit)
        while node < end:
            for slot in slots_of(columns, units, unit):
                option = option_at(columns, node, slot, table, units, unit)
                if option >= 0 and tally[option, WALKED] < enough:
                    replicas = room(columns, node, slot, units, unit, wanted)
                    if replicas:
                        record(rows, count, unit, node, slot, replicas)
                        rows[count, at.OPTION], rows[count, at.RANK] = option, tally[option, WALKED]
                        count += 1
                        tally[option, WALKED] += 1
                        tally[option, TOTAL] += replicas
            node = next_node(columns, node + 1, end, table, units, unit)
        count = _keep_sufficient(rows, first, count, wanted, tally)
        if count == first:
            return rows[:0]
    return rows[:count]


@leaf
def _keep_sufficient(rows: Ints, first: int, end: int, wanted: int, tally: Ints) -> int:
    kept = first
    for row in range(first, end):
        option = rows[row, at.OPTION]
        if tally[option, TOTAL] >= wanted:
            for field in range(at.CANDIDATE_WIDTH):
                rows[kept, field] = rows[row, field]
            kept += 1
        tally[option, WALKED] -= 1
        if tally[option, WALKED] == 0:
            tally[option, TOTAL] = 0
    return kept
