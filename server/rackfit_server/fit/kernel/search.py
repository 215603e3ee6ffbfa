"""An exact search: fix each unit's option, then fill node after node.

It counts equal replicas instead of listing them, and remembers which sets of remaining replicas
fail, so equal nodes are not tried in every order.
"""

import numpy as np
from numpy.typing import NDArray

from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.bounds import MARGIN, as_float
from rackfit_server.fit.kernel.jit import inline, leaf, step
from rackfit_server.fit.kernel.layout import Ints
from rackfit_server.fit.kernel.room import record, room, take

Floats = NDArray[np.float64]

# `cells[node, unit]`: the slot that the unit may use there, or -1; the replicas on it just now;
# and the room on this node and all after it.
_SLOT, _TAKEN, _ROOM_AHEAD = range(3)
# `plan[unit]`: the candidate that stands for its option, its SKU, its replicas still to place, and
# its place value in the number that encodes those counts.
_CHOICE, _SKU, _LEFT, _RADIX = range(4)


@step
def search(
    columns: Ints, start: int, end: int, units: Ints, rows: Ints, steps: int, placed: Ints
) -> tuple[int, int, int]:
    """Gives the outcome, the rows placed and the steps left."""
    size = len(units)
    local, nodes, count = np.zeros(end - start, np.int64), np.empty(len(rows), np.int64), 0
    for row in range(len(rows)):
        if local[rows[row, at.NODE] - start] == 0:
            nodes[count] = rows[row, at.NODE]
            count += 1
            local[rows[row, at.NODE] - start] = count
    setup = len(rows) + count * size * (at.GPUS + size) // 4
    if setup > steps:
        return at.OPEN, 0, steps
    cells, plan = np.zeros((count + 1, size, 3), np.int64), np.zeros((size, 4), np.int64)
    ahead = np.zeros((count + 1, at.GPUS + size))
    failed = np.zeros((min(61 + steps // 256, 65521), 3), np.int64)
    unit, attempt = at.ZERO, at.ZERO
    plan[0, _CHOICE] = -1
    while unit >= 0:
        steps -= 1 + len(rows) // size
        if steps < 0:
            return at.OPEN, 0, 0
        if not _next_option(columns, units, rows, plan, unit):
            unit -= 1
        elif unit < size - 1:
            unit += 1
            plan[unit, _CHOICE] = -1
        else:
            for node in range(count):
                for each in range(size):
                    cells[node, each, _SLOT] = -1
            for row in range(len(rows)):
                each = rows[row, at.UNIT]
                if rows[row, at.OPTION] == rows[plan[each, _CHOICE], at.OPTION]:
                    cells[local[rows[row, at.NODE] - start] - 1, each, _SLOT] = rows[row, at.SLOT]
            _look_ahead(columns, units, nodes, cells, plan, ahead)
            attempt += 1
            fits, steps = _fill(columns, units, nodes, cells, plan, ahead, failed, attempt, steps)
            written = _give_back(columns, units, nodes, cells, placed)
            steps -= setup
            if fits:
                return at.FITS, written, steps
            if steps < 0:
                return at.OPEN, 0, 0
    return at.FRAGMENTED, 0, steps


@leaf
def _next_option(columns: Ints, units: Ints, rows: Ints, plan: Ints, unit: int) -> bool:
    """Move the unit to its next option that is on its peers' network."""
    group = units[unit, at.NETWORK_GROUP]
    for row in range(
        max(plan[unit, _CHOICE], plan[unit - 1, _CHOICE] if unit else -1) + 1, len(rows)
    ):
        if rows[row, at.UNIT] > unit:
            break
        if rows[row, at.UNIT] < unit or rows[row, at.RANK]:
            continue
        node, slot, agrees = rows[row, at.NODE], rows[row, at.SLOT], True
        for peer in range(unit if group else 0):
            if units[peer, at.NETWORK_GROUP] == group:
                peer_node = rows[plan[peer, _CHOICE], at.NODE]
                agrees = columns[at.NETWORK, peer_node] == columns[at.NETWORK, node]
        if agrees:
            plan[unit, _CHOICE] = row
            plan[unit, _SKU] = columns[slot + at.SKU, node] if slot else 0
            return True
    return False


@inline
def _weight(units: Ints, plan: Ints, unit: int, measure: int) -> float:
    """A replica's need in one measure: an amount, or GPUs of the SKU that some unit chose."""
    if measure < at.GPUS:
        return float(units[unit, measure])
    same_sku = plan[unit, _SKU] == plan[measure - at.GPUS, _SKU]
    return float(units[unit, at.GPUS]) if same_sku else 0.0


@leaf
def _look_ahead(
    columns: Ints, units: Ints, nodes: Ints, cells: Ints, plan: Ints, ahead: Floats
) -> None:
    """For each node, the room and the usable amounts from there on."""
    for index in range(len(cells) - 2, -1, -1):
        node = nodes[index]
        for unit in range(len(units)):
            slot = cells[index, unit, _SLOT]
            here = room(columns, node, slot, units, unit, units[unit, at.COUNT]) if slot >= 0 else 0
            cells[index, unit, _ROOM_AHEAD] = cells[index + 1, unit, _ROOM_AHEAD] + here
        for measure in range(ahead.shape[1]):
            usable, free = 0.0, 0
            for unit in range(len(units)):
                here = cells[index, unit, _ROOM_AHEAD] - cells[index + 1, unit, _ROOM_AHEAD]
                wanted = here * _weight(units, plan, unit, measure)
                if wanted:
                    usable += wanted
                    field = measure if measure < at.GPUS else cells[index, unit, _SLOT] + at.FREE
                    free = columns[field, node]
            ahead[index, measure] = ahead[index + 1, measure] + min(usable, as_float(free))


@inline
def _short_ahead(units: Ints, plan: Ints, ahead: Floats, index: int) -> bool:
    for measure in range(ahead.shape[1]):
        needed = 0.0
        for unit in range(len(units)):
            needed += plan[unit, _LEFT] * _weight(units, plan, unit, measure)
        if needed > ahead[index, measure] * MARGIN:
            return True
    return False


@leaf
def _fill(
    columns: Ints,
    units: Ints,
    nodes: Ints,
    cells: Ints,
    plan: Ints,
    ahead: Floats,
    failed: Ints,
    attempt: int,
    steps: int,
) -> tuple[bool, int]:
    """Backtrack over cells. `failed` holds (attempt, remaining counts, first node) that failed."""
    size, state, radix, remaining = len(units), 0, 1, 0
    for unit in range(size):
        count = units[unit, at.COUNT]
        plan[unit, _LEFT], plan[unit, _RADIX] = count, radix
        state += count * radix
        remaining += count
        # Past 63 bits the counts cannot be encoded, and nothing is remembered.
        radix = radix * (count + 1) if radix < at.UNLIMITED // (count + 1) else 0
    if _short_ahead(units, plan, ahead, at.ZERO):
        return False, steps
    index, unit, forward = at.ZERO, at.ZERO, True
    while steps >= 0:
        steps -= 2
        if unit == size:
            if remaining == 0:
                return True, steps
            steps -= size * size // 2
            memo = state % len(failed) if radix else 0
            known = failed[memo, 0] == attempt and failed[memo, 1] == state
            if (
                (known and failed[memo, 2] <= index + 1)
                or _could_take_more(columns, units, nodes[index], cells, index, plan)
                or _short_ahead(units, plan, ahead, index + 1)
            ):
                unit, forward = unit - 1, False
            else:
                index, unit = index + 1, 0
        elif unit < 0:
            if radix:
                memo = state % len(failed)
                failed[memo, 0], failed[memo, 1], failed[memo, 2] = attempt, state, index
            if index == 0:
                break
            index, unit = index - 1, size - 1
        else:
            slot, taken, left = (
                cells[index, unit, _SLOT],
                cells[index, unit, _TAKEN],
                plan[unit, _LEFT],
            )
            least = max(0, left + taken - cells[index + 1, unit, _ROOM_AHEAD])
            if forward:
                target = room(columns, nodes[index], slot, units, unit, left) if slot >= 0 else 0
            else:
                # Giving up one of the last unit's would leave the node with room to spare.
                target = taken - 1 if unit < size - 1 else -1
            forward = target >= least
            change = (target if forward else 0) - taken
            take(columns, nodes[index], slot, units, unit, change)
            cells[index, unit, _TAKEN] += change
            plan[unit, _LEFT] -= change
            state -= change * plan[unit, _RADIX]
            remaining -= change
            unit += 1 if forward else -1
    return False, steps


@inline
def _could_take_more(
    columns: Ints, units: Ints, node: int, cells: Ints, index: int, plan: Ints
) -> bool:
    """If so, the filling with one more replica is at least as good, and is tried too."""
    for unit in range(len(units)):
        slot = cells[index, unit, _SLOT]
        if slot >= 0 and room(columns, node, slot, units, unit, min(plan[unit, _LEFT], 1)):
            return True
    return False


@leaf
def _give_back(columns: Ints, units: Ints, nodes: Ints, cells: Ints, placed: Ints) -> int:
    """Restore the columns, writing down what was on them."""
    written = 0
    for unit in range(len(units)):
        for index in range(len(cells) - 1):
            slot, taken = cells[index, unit, _SLOT], cells[index, unit, _TAKEN]
            if taken:
                take(columns, nodes[index], slot, units, unit, -taken)
                record(placed, written, unit, nodes[index], slot, taken)
                cells[index, unit, _TAKEN] = 0
                written += 1
    return written
