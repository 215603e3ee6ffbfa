"""Placing units one after another. For a lone unit this is exact."""

from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.jit import inline
from rackfit_server.fit.kernel.layout import Ints, Table
from rackfit_server.fit.kernel.room import next_node, option_at, record, room, slots_of, take

# `tally[option]` is all zero between calls. It has a field for each tier, and these.
TOTAL, WALKED, TALLY_WIDTH = range(at.TIERS, at.TIERS + 3)


@inline
def place_in_turn(
    columns: Ints,
    start: int,
    end: int,
    table: Table,
    units: Ints,
    first: int,
    patience: int,
    tally: Ints,
    found: Ints,
    placed: Ints,
) -> tuple[int, int]:
    """Try the units in rotation from `first`. Gives the one that failed or -1, and the rows."""
    rows, failed = at.ZERO, -1
    for turn in range(len(units)):
        unit = (first + turn) % len(units)
        network = at.ZERO
        if units[unit, at.NETWORK_GROUP]:
            for row in range(rows):
                if units[placed[row, at.UNIT], at.NETWORK_GROUP] == units[unit, at.NETWORK_GROUP]:
                    network = columns[at.NETWORK, placed[row, at.NODE]]
                    break
        count, tiers = _gather(
            columns, start, end, table, units, unit, network, patience, tally, found
        )
        before = rows
        rows = _settle(columns, units, unit, tally, found, count, tiers, placed, rows)
        for row in range(count):
            option = found[row, at.OPTION]
            tally[option, found[row, at.RANK]] = tally[option, TOTAL] = tally[option, WALKED] = 0
        if rows == before:
            failed = unit
            break
    for row in range(rows):
        node, slot = placed[row, at.NODE], placed[row, at.SLOT]
        take(columns, node, slot, units, placed[row, at.UNIT], -placed[row, at.REPLICAS])
    return failed, rows


@inline
def _gather(
    columns: Ints,
    start: int,
    end: int,
    table: Table,
    units: Ints,
    unit: int,
    network: int,
    patience: int,
    tally: Ints,
    found: Ints,
) -> tuple[int, int]:
    """List nodes with room. Once they suffice, look `patience` nodes further for better ones.

    Gives how many were listed, and a bit for each tier among them.
    """
    wanted = units[unit, at.COUNT]
    tier_field = at.GPU_TIER if units[unit, at.GPUS] else at.CPU_TIER
    count, tiers = at.ZERO, 0
    node = next_node(columns, start, end, table, units, unit)
    while node < end:
        if network == 0 or network == columns[at.NETWORK, node]:
            tier = columns[tier_field, node]
            for slot in slots_of(columns, units, unit):
                option = option_at(columns, node, slot, table, units, unit)
                if option < 0 or tally[option, tier] >= wanted:
                    continue
                replicas = room(columns, node, slot, units, unit, wanted)
                if replicas:
                    record(found, count, unit, node, slot, replicas)
                    found[count, at.OPTION], found[count, at.RANK] = option, tier
                    count += 1
                    tiers |= 1 << tier
                    tally[option, tier] += replicas
                    tally[option, TOTAL] += replicas
                    if tally[option, 0] >= wanted:
                        return count, tiers
                    if tally[option, TOTAL] >= wanted:
                        end = min(end, node + 1 + patience)
        node = next_node(columns, node + 1, end, table, units, unit)
    return count, tiers


@inline
def _settle(
    columns: Ints,
    units: Ints,
    unit: int,
    tally: Ints,
    found: Ints,
    count: int,
    tiers: int,
    placed: Ints,
    rows: int,
) -> int:
    """Take the option that suffices in the best tiers, if any. Gives the new number of rows."""
    left, chosen, tier = units[unit, at.COUNT], -1, 0
    while chosen < 0 and tiers >> tier:
        for row in range(count if tiers >> tier & 1 else 0):
            if found[row, at.RANK] == tier:
                option = found[row, at.OPTION]
                tally[option, WALKED] += found[row, at.REPLICAS]
                if tally[option, WALKED] >= left:
                    chosen = option
                    break
        tier += 1
    for best in range(tier if chosen >= 0 else 0):
        for row in range(count if tiers >> best & 1 else 0):
            if left and found[row, at.RANK] == best and found[row, at.OPTION] == chosen:
                node, slot = found[row, at.NODE], found[row, at.SLOT]
                replicas = min(left, found[row, at.REPLICAS])
                take(columns, node, slot, units, unit, replicas)
                record(placed, rows, unit, node, slot, replicas)
                rows += 1
                left -= replicas
    return rows
