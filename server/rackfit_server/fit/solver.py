"""The last stage: a group that the kernel left open, as an integer program."""

import math
import time
from collections import defaultdict

import numpy as np

from rackfit_server.fit.check import is_valid
from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.bounds import shortlist
from rackfit_server.fit.kernel.greedy import TALLY_WIDTH
from rackfit_server.fit.kernel.layout import Ints
from rackfit_server.fit.program import Program
from rackfit_server.fit.supply import Supply

# Past this many, building the program alone would outlast any budget's worth of solving it.
_MOST_CANDIDATES = 200_000


def solve(supply: Supply, units: Ints, deadline: float) -> tuple[int, list[int]]:
    """The outcome, and the placement if it fits."""
    table = supply.traits.table
    tally = np.zeros((table.shape[1], TALLY_WIDTH), np.int64)
    found = shortlist(supply.columns, 0, len(supply.nodes), table, units, tally)
    if len(found) > _MOST_CANDIDATES:
        return at.OPEN, []
    candidates: list[list[int]] = found.tolist()
    program = Program()
    # Variable i is the number of replicas on candidate i.
    for candidate in candidates:
        program.variable(candidate[at.REPLICAS])
    needs: list[list[int]] = units.tolist()
    _choose_options(program, supply.columns, needs, candidates)
    by_node = defaultdict(list)
    for variable, candidate in enumerate(candidates):
        by_node[candidate[at.NODE]].append(variable)
    for node, variables in by_node.items():
        if time.monotonic() > deadline:
            return at.OPEN, []
        _share_node(program, supply.columns[:, node].tolist(), needs, candidates, variables)

    solution = program.solve(deadline)
    if solution is None:
        return at.OPEN, []
    if not solution:
        return at.FRAGMENTED, []
    placed = []
    for candidate, replicas in zip(candidates, solution, strict=False):
        if replicas:
            placed += [*candidate[: at.REPLICAS], replicas]
    return (at.FITS, placed) if is_valid(supply, units, placed) else (at.OPEN, [])


def _choose_options(
    program: Program, columns: Ints, needs: list[list[int]], candidates: list[list[int]]
) -> None:
    """Each unit puts all its replicas on one option, and peers agree on a network."""
    options = defaultdict(list)
    for variable, candidate in enumerate(candidates):
        options[candidate[at.UNIT], candidate[at.OPTION]].append(variable)
    of_unit = defaultdict(list)
    on_network: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    for (unit, _), variables in options.items():
        chosen = program.variable(1)
        program.row([*variables, chosen], [1] * len(variables) + [-needs[unit][at.COUNT]], 0, 0)
        of_unit[unit].append(chosen)
        if needs[unit][at.NETWORK_GROUP]:
            node = candidates[variables[0]][at.NODE]
            on_network[unit, int(columns[at.NETWORK, node])].append(chosen)
    leaders: dict[int, int] = {}
    for unit, need in enumerate(needs):
        program.row(of_unit[unit], [1] * len(of_unit[unit]), 1, 1)
        leaders.setdefault(need[at.NETWORK_GROUP], unit)
    for (unit, network), mine in on_network.items():
        leader = leaders[needs[unit][at.NETWORK_GROUP]]
        if leader != unit:
            theirs = on_network.get((leader, network), [])
            program.row(mine + theirs, [1] * len(mine) + [-1] * len(theirs), -math.inf, 0)


def _share_node(
    program: Program,
    column: list[int],
    needs: list[list[int]],
    candidates: list[list[int]],
    variables: list[int],
) -> None:
    """The replicas on one node stay within each of its amounts, and one to a label."""
    sizes: defaultdict[int, dict[int, int]] = defaultdict(dict)
    peers = defaultdict(list)
    for variable in variables:
        need, slot = needs[candidates[variable][at.UNIT]], candidates[variable][at.SLOT]
        for amount in range(at.GPUS + 1):
            field = slot + at.FREE if amount == at.GPUS else amount
            if need[amount] and column[field] != at.UNLIMITED:
                sizes[field][variable] = need[amount]
        if need[at.SPREAD]:
            peers[need[at.SPREAD]].append(variable)
    for field, sized in sizes.items():
        program.at_most(list(sized), list(sized.values()), column[field])
    for labelled in peers.values():
        program.at_most(labelled, [1] * len(labelled), 1)
