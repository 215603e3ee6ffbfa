"""Every way to fill one node."""

import numpy as np

from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.jit import entry, inline
from rackfit_server.fit.kernel.layout import Ints
from rackfit_server.fit.kernel.room import room, take

# Most fillings that are tried leave room to spare, and are not kept.
_TRIES_PER_FILLING = 24


@entry
def fillings(columns: Ints, units: Ints, candidates: Ints, most: int) -> Ints:
    """Replicas on each of one node's candidates, for each filling with no room to spare.

    Empty if there are more than `most`.
    """
    size, node = len(candidates), candidates[0, at.NODE]
    found, taken = np.empty((most + 1, size), np.int64), np.zeros(size, np.int64)
    count, tries, index = 0, 0, at.ZERO
    while index >= 0:
        for later in range(index, size):
            _add(
                columns,
                node,
                units,
                candidates,
                taken,
                later,
                _spare(columns, node, units, candidates, taken, later),
            )
        spare = 0
        for each in range(size):
            spare += _spare(columns, node, units, candidates, taken, each)
            found[count, each] = taken[each]
        count += spare == 0
        tries += 1
        giving_up = count > most or tries > _TRIES_PER_FILLING * most
        index = size - 1
        while index >= 0 and (giving_up or index == size - 1 or taken[index] == 0):
            _add(columns, node, units, candidates, taken, index, -taken[index])
            index -= 1
        if giving_up:
            return found[:0]
        if index >= 0:
            _add(columns, node, units, candidates, taken, index, at.ZERO - 1)
            index += 1
    return found[:count]


@inline
def _spare(columns: Ints, node: int, units: Ints, candidates: Ints, taken: Ints, index: int) -> int:
    slot, unit = candidates[index, at.SLOT], candidates[index, at.UNIT]
    return room(columns, node, slot, units, unit, candidates[index, at.REPLICAS] - taken[index])


@inline
def _add(
    columns: Ints, node: int, units: Ints, candidates: Ints, taken: Ints, index: int, replicas: int
) -> None:
    take(columns, node, candidates[index, at.SLOT], units, candidates[index, at.UNIT], replicas)
    taken[index] += replicas
