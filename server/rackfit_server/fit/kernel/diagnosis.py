"""Why a unit does not fit on its own: the main cause, and a census of the nodes."""

import numpy as np

from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.greedy import TALLY_WIDTH
from rackfit_server.fit.kernel.jit import entry, inline
from rackfit_server.fit.kernel.layout import Ints, Table
from rackfit_server.fit.kernel.room import gpu_room, option_at, room, slots_of, within

# `census[code]`: the nodes that this cause rules out, what the nearest lacks, how many other
# amounts it lacks too, and then the nearest or the first few.
NODES, LACKING, ALSO_LACKING, EXAMPLES = range(4)
CENSUS_WIDTH = EXAMPLES + 8
# The code for a lack of an amount is this plus the amount's index.
LACKS = code.REASON_CODE_INSUFFICIENT_CPU
# Two more rows hold sums over the suitable nodes: what is free of each amount, and these.
FREE_ROW, SUMS_ROW, CENSUS_ROWS = range(
    code.REASON_CODE_NOT_REPORTED + 1, code.REASON_CODE_NOT_REPORTED + 4
)
# NEVER_REPORTED has a bit for each needed amount that no suitable node reports.
SUITABLE, INSTALLED, CLOSED_GPUS, LARGEST, NEVER_REPORTED = range(5)
# The best that one option offers, under ever more of the rules. `tally` uses these fields too.
SKU_FREE, SKU_ROOM, NETWORK_ROOM, RDMA_ROOM, ROOM = range(5, 10)

_FAR = 1 << 62


@entry
def take_census(columns: Ints, end: int, table: Table, units: Ints, unit: int) -> tuple[int, Ints]:
    census = np.zeros((CENSUS_ROWS, CENSUS_WIDTH), np.int64)
    tally = np.zeros((table.shape[1], TALLY_WIDTH), np.int64)
    seen = np.empty(table.shape[1], np.int64)
    return diagnose(columns, at.ZERO, end, table, units, unit, tally, seen, census, True), census


@inline
def diagnose(
    columns: Ints,
    start: int,
    end: int,
    table: Table,
    units: Ints,
    unit: int,
    tally: Ints,
    seen: Ints,
    census: Ints,
    nearest: bool,
) -> int:
    """The reason code, or 0 if the unit fits alone. `nearest` also finds the nearest nodes."""
    for row in range(FREE_ROW):
        census[row, NODES] = 0
    for field in range(CENSUS_WIDTH):
        census[FREE_ROW, field] = census[SUMS_ROW, field] = 0
    for amount in range(at.GPUS + 1):
        census[SUMS_ROW, NEVER_REPORTED] |= (units[unit, amount] > 0) << amount
    selector, gpus, wanted = units[unit, at.SELECTOR], units[unit, at.GPUS], units[unit, at.COUNT]
    options = at.ZERO
    for node in range(max(start, 0), end):
        cause = int(table[selector, columns[at.HOST, node]])
        if cause:
            _count(census, cause, node)
            if cause >= code.REASON_CODE_OUT_OF_SERVICE and gpus:
                _count_closed_gpus(columns, node, table, units, unit, census)
            continue
        largest, installed, lacked = 0, 0, _lacked(columns, node, units, unit)
        for slot in slots_of(columns, units, unit):
            option = option_at(columns, node, slot, table, units, unit)
            if option < 0:
                continue
            if slot:
                free = columns[slot + at.FREE, node]
                largest = max(largest, min(free, columns[slot + at.PER_REPLICA, node]))
                installed = _plus(installed, columns[slot + at.INSTALLED, node])
                if free == 0:
                    continue
                census[FREE_ROW, at.GPUS] = _plus(census[FREE_ROW, at.GPUS], free)
                sku, replicas = (
                    columns[slot + at.SKU, node],
                    gpu_room(columns, node, slot, gpus, wanted),
                )
                options = _add(tally, seen, options, census, sku, SKU_FREE, free)
                if replicas == 0:
                    continue
                options = _add(tally, seen, options, census, sku, SKU_ROOM, replicas)
                replicas = 1 if units[unit, at.SPREAD] else replicas
                options = _add(tally, seen, options, census, option, NETWORK_ROOM, replicas)
                replicas = within(columns[at.RDMA, node], units[unit, at.RDMA], replicas)
                options = _add(tally, seen, options, census, option, RDMA_ROOM, replicas)
            if lacked == 0:
                replicas = room(columns, node, slot, units, unit, wanted)
                options = _add(tally, seen, options, census, option, ROOM, replicas)
        if census[SUMS_ROW, ROOM] >= wanted:
            break
        if gpus and installed == 0:
            _count(census, code.REASON_CODE_GPUS_FILTERED, node)
        else:
            census[SUMS_ROW, LARGEST] = max(census[SUMS_ROW, LARGEST], largest)
            census[SUMS_ROW, INSTALLED] = _plus(census[SUMS_ROW, INSTALLED], installed)
            _survey(columns, node, census)
            if nearest:
                _count_lacks(columns, node, units, unit, lacked, largest, census)
    for index in range(options):
        for field in range(ROOM + 1):
            tally[seen[index], field] = 0
    return 0 if census[SUMS_ROW, ROOM] >= wanted else _main_cause(units, unit, census)


@inline
def _plus(total: int, more: int) -> int:
    return total + min(more, at.UNLIMITED - total)


@inline
def _count(census: Ints, cause: int, node: int) -> None:
    nodes = census[cause, NODES]
    if nodes < CENSUS_WIDTH - EXAMPLES:
        census[cause, EXAMPLES + nodes], census[cause, LACKING] = node, 0
    census[cause, NODES] = nodes + 1


@inline
def _count_closed_gpus(
    columns: Ints, node: int, table: Table, units: Ints, unit: int, census: Ints
) -> None:
    for slot in slots_of(columns, units, unit):
        if option_at(columns, node, slot, table, units, unit) >= 0:
            installed = columns[slot + at.INSTALLED, node]
            census[SUMS_ROW, CLOSED_GPUS] = _plus(census[SUMS_ROW, CLOSED_GPUS], installed)


@inline
def _add(
    tally: Ints, seen: Ints, options: int, census: Ints, option: int, field: int, more: int
) -> int:
    """Add to one option's sum, keep the best sum, and note the option so that it is cleared."""
    if tally[option, 0] == 0:
        tally[option, 0], seen[options] = 1, option
        options += 1
    tally[option, field] = _plus(tally[option, field], more)
    census[SUMS_ROW, field] = max(census[SUMS_ROW, field], tally[option, field])
    return options


@inline
def _lacked(columns: Ints, node: int, units: Ints, unit: int) -> int:
    lacked = 0
    for amount in range(at.GPUS):
        lacked += columns[amount, node] < units[unit, amount]
    return lacked


@inline
def _survey(columns: Ints, node: int, census: Ints) -> None:
    """Add a suitable node to the sums."""
    census[SUMS_ROW, SUITABLE] += 1
    census[SUMS_ROW, NEVER_REPORTED] &= columns[at.FLAGS, node]
    for amount in range(at.GPUS):
        census[FREE_ROW, amount] = _plus(census[FREE_ROW, amount], columns[amount, node])


@inline
def _count_lacks(
    columns: Ints, node: int, units: Ints, unit: int, lacked: int, gpus: int, census: Ints
) -> None:
    """Count a suitable node under each amount that it lacks."""
    flags, unreported = columns[at.FLAGS, node], 0
    lacked += gpus < units[unit, at.GPUS]
    for amount in range(at.GPUS + 1):
        free = gpus if amount == at.GPUS else columns[amount, node]
        lacking, row = units[unit, amount] - free, LACKS + amount
        if flags >> amount & 1:
            unreported |= (lacking > 0) << amount
            continue
        # Without a branch on whether it lacks this, which would be unpredictable.
        also = lacked if lacking > 0 else _FAR
        best = census[row, ALSO_LACKING] if census[row, NODES] else _FAR - 1
        census[row, NODES] += lacking > 0
        if (also < best) | ((also == best) & (lacking < census[row, LACKING])):
            census[row, EXAMPLES], census[row, LACKING], census[row, ALSO_LACKING] = (
                node,
                lacking,
                also,
            )
    if unreported:
        _count(census, code.REASON_CODE_NOT_REPORTED, node)


@inline
def first_short(units: Ints, unit: int, census: Ints) -> int:
    """The first amount of which the suitable nodes have too little in total, or -1."""
    wanted = units[unit, at.COUNT]
    for amount in range(at.GPUS):
        if within(census[FREE_ROW, amount], units[unit, amount], wanted) < wanted:
            return amount
    return -1


@inline
def _main_cause(units: Ints, unit: int, census: Ints) -> int:
    gpus, wanted = units[unit, at.GPUS], units[unit, at.COUNT]
    if census[SUMS_ROW, SUITABLE] == 0:
        if census[code.REASON_CODE_GPUS_FILTERED, NODES]:
            return code.REASON_CODE_GPUS_FILTERED
        # Causes are numbered in the order that they are tested, so the last is the nearest miss.
        for cause in range(code.REASON_CODE_TAINTED, code.REASON_CODE_NO_NODES, -1):
            if census[cause, NODES]:
                return cause
        return code.REASON_CODE_NO_NODES
    if census[SUMS_ROW, NEVER_REPORTED]:
        return code.REASON_CODE_NOT_REPORTED
    if gpus == 0:
        amount = first_short(units, unit, census)
        return LACKS + amount if amount >= 0 else code.REASON_CODE_FRAGMENTED
    installed = census[SUMS_ROW, INSTALLED]
    if within(_plus(installed, census[SUMS_ROW, CLOSED_GPUS]), gpus, wanted) < wanted:
        return code.REASON_CODE_TOO_FEW_GPUS
    if within(installed, gpus, wanted) < wanted:
        if census[code.REASON_CODE_OUT_OF_SERVICE, NODES]:
            return code.REASON_CODE_OUT_OF_SERVICE
        return code.REASON_CODE_TAINTED
    if within(census[FREE_ROW, at.GPUS], gpus, wanted) < wanted:
        return code.REASON_CODE_GPUS_BUSY
    if within(census[SUMS_ROW, SKU_FREE], gpus, wanted) < wanted:
        return code.REASON_CODE_GPUS_MIXED
    if census[SUMS_ROW, SKU_ROOM] < wanted:
        return code.REASON_CODE_FRAGMENTED
    if census[SUMS_ROW, NETWORK_ROOM] < wanted:
        return code.REASON_CODE_TOO_FEW_RDMA_NODES
    if census[SUMS_ROW, RDMA_ROOM] < wanted:
        return code.REASON_CODE_INSUFFICIENT_RDMA
    if census[FREE_ROW, at.PODS] < wanted:
        return code.REASON_CODE_POD_LIMIT
    return code.REASON_CODE_GPUS_STRANDED
