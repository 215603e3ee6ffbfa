"""The last stage: a group that the kernel left open, as an integer program.

The program asks for at least enough replicas on each unit's chosen option. Any beyond that are
simply not placed.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from rackfit_server.fit.check import draws, is_valid
from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.bounds import MARGIN, shortlist
from rackfit_server.fit.kernel.greedy import TALLY_WIDTH
from rackfit_server.fit.kernel.layout import Ints
from rackfit_server.fit.node_classes import NodeClass, node_classes
from rackfit_server.fit.program import Program
from rackfit_server.fit.supply import Supply

# Past this many, the program would take gigabytes and could not be solved in any budget.
_MOST_VARIABLES = 400_000

_Option = tuple[int, int]
"""A unit and one of its options."""


def solve(supply: Supply, units: Ints, deadline: float) -> tuple[int, list[int]]:
    """The outcome, and the placement if it fits."""
    table = supply.traits.table
    tally = np.zeros((table.shape[1], TALLY_WIDTH), np.int64)
    candidates = shortlist(supply.columns, 0, len(supply.nodes), table, units, tally)
    if not len(candidates):
        return at.FRAGMENTED, []
    model = _Model(supply.columns, units.tolist())
    for each in node_classes(supply.columns, units, candidates):
        variables = len(each.fillings) or len(each.nodes) * len(each.nodes[0])
        if time.monotonic() > deadline or len(model.program) + variables > _MOST_VARIABLES:
            return at.OPEN, []
        model.add(each)
    model.choose_options(candidates[candidates[:, at.RANK] == 0].tolist())
    model.bound_skus(candidates[candidates[:, at.SLOT] > 0])
    solution = model.program.solve(deadline)
    if not solution:
        return at.OPEN if solution is None else at.FRAGMENTED, []
    placed = model.placement(solution)
    return (at.FITS, placed) if is_valid(supply, units, placed) else (at.OPEN, [])


class _Model:
    def __init__(self, columns: Ints, needs: list[list[int]]) -> None:
        self.program = Program()
        self._columns, self._needs = columns, needs
        self._room: defaultdict[_Option, dict[int, int]] = defaultdict(dict)
        """The replicas that each variable provides."""
        self._chosen: dict[_Option, int] = {}
        self._counted: list[tuple[NodeClass, list[int]]] = []
        self._single: list[tuple[list[int], int]] = []

    def add(self, nodes: NodeClass) -> None:
        if len(nodes.fillings):
            self._count_fillings(nodes)
        else:
            for candidates in nodes.nodes:
                self._share_node(candidates.tolist())

    def _count_fillings(self, nodes: NodeClass) -> None:
        """A variable for each filling: how many of the nodes are filled so."""
        size = len(nodes.nodes)
        variables = [self.program.variable(size) for _ in range(len(nodes.fillings))]
        self.program.row(variables, [1] * len(variables), size, size)
        for candidate, counts in zip(
            nodes.nodes[0].tolist(), nodes.fillings.T.tolist(), strict=True
        ):
            room = self._room[candidate[at.UNIT], candidate[at.OPTION]]
            room.update((v, count) for v, count in zip(variables, counts, strict=True) if count)
        self._counted.append((nodes, variables))

    def _share_node(self, candidates: list[list[int]]) -> None:
        """A variable for each candidate's replicas: within each amount, and one to a label."""
        column = self._columns[:, candidates[0][at.NODE]].tolist()
        sizes: defaultdict[tuple[int, int], dict[int, int]] = defaultdict(dict)
        peers = defaultdict(list)
        for candidate in candidates:
            variable, need = (
                self.program.variable(candidate[at.REPLICAS]),
                self._needs[candidate[at.UNIT]],
            )
            self._single.append((candidate, variable))
            self._room[candidate[at.UNIT], candidate[at.OPTION]][variable] = 1
            for field, size, limit in draws(column, candidate[at.SLOT], need):
                sizes[field, limit][variable] = size
            if need[at.SPREAD]:
                peers[need[at.SPREAD]].append(variable)
        for (_, limit), sized in sizes.items():
            self.program.at_most(list(sized), list(sized.values()), limit)
        for labelled in peers.values():
            self.program.at_most(labelled, [1] * len(labelled), 1)

    def choose_options(self, firsts: list[list[int]]) -> None:
        """Each unit picks one option with room for it, and peers agree on a network."""
        program, needs = self.program, self._needs
        of_unit, on_network = defaultdict(list), defaultdict(list)
        for candidate in firsts:
            unit, option = candidate[at.UNIT], candidate[at.OPTION]
            chosen = self._chosen[unit, option] = program.variable(1)
            room = self._room[unit, option]
            program.row([*room, chosen], [*room.values(), -needs[unit][at.COUNT]], 0, math.inf)
            of_unit[unit].append(chosen)
            if needs[unit][at.NETWORK_GROUP]:
                on_network[unit, int(self._columns[at.NETWORK, candidate[at.NODE]])].append(chosen)
        leaders: dict[int, int] = {}
        for unit, need in enumerate(needs):
            program.row(of_unit[unit], [1] * len(of_unit[unit]), 1, 1)
            leaders.setdefault(need[at.NETWORK_GROUP], unit)
        for (unit, network), mine in on_network.items():
            leader = leaders[needs[unit][at.NETWORK_GROUP]]
            if leader != unit:
                theirs = on_network.get((leader, network), [])
                program.row(mine + theirs, [1] * len(mine) + [-1] * len(theirs), -math.inf, 0)

    def bound_skus(self, candidates: Ints) -> None:
        """Implied by the rest, but it lets the solver rule out choices of SKU without packing."""
        nodes, slots = candidates[:, at.NODE], candidates[:, at.SLOT]
        skus = self._columns[slots + at.SKU, nodes]
        gpus = np.array([need[at.GPUS] for need in self._needs], float)[candidates[:, at.UNIT]]
        _, firsts, cells = np.unique(nodes * len(self._columns) + slots, True, True)
        wanted = np.bincount(cells, gpus * candidates[:, at.REPLICAS])
        free = self._columns[slots[firsts] + at.FREE, nodes[firsts]]
        usable = np.bincount(
            skus[firsts], np.minimum(wanted, np.where(free == at.UNLIMITED, np.inf, free))
        )
        sizes: defaultdict[int, dict[int, int]] = defaultdict(dict)
        for row in np.flatnonzero(candidates[:, at.RANK] == 0):
            unit, option = candidates[row, [at.UNIT, at.OPTION]].tolist()
            need = self._needs[unit]
            sizes[skus[row]][self._chosen[unit, option]] = need[at.GPUS] * need[at.COUNT]
        for sku, sized in sizes.items():
            self.program.at_most(list(sized), list(sized.values()), int(usable[sku] * MARGIN))

    def placement(self, solution: Sequence[int]) -> list[int]:
        chosen = [option for option, variable in self._chosen.items() if solution[variable]]
        left = Counter({option: self._needs[option[0]][at.COUNT] for option in chosen})
        placed: list[int] = []
        for candidate, room in self._offered(solution):
            option = candidate[at.UNIT], candidate[at.OPTION]
            if replicas := min(room, left[option]):
                left[option] -= replicas
                placed += [*candidate[: at.REPLICAS], replicas]
        return placed

    def _offered(self, solution: Sequence[int]) -> Iterator[tuple[list[int], int]]:
        for candidate, variable in self._single:
            yield candidate, solution[variable]
        for nodes, variables in self._counted:
            filled = nodes.fillings.repeat([solution[v] for v in variables], axis=0).tolist()
            for candidates, filling in zip(nodes.nodes, filled, strict=False):
                yield from zip(candidates.tolist(), filling, strict=True)
