"""A problem's candidates as an integer program.

Where all links are local, it asks for at least enough replicas on each pod set's chosen option, and
any beyond that are simply not placed.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.layout import Ints
from rackfit_server.fit.kernel.search import MARGIN
from rackfit_server.fit.parts.rows import PartRows
from rackfit_server.fit.problem import NO_ROWS, Problem, as_floats, rows_of
from rackfit_server.fit.solver.link_rows import add_link_rows
from rackfit_server.fit.solver.node_classes import NodeClass, node_classes
from rackfit_server.fit.solver.options import Option, choose_options
from rackfit_server.fit.solver.program import Program, ones
from rackfit_server.fit.solver.slice_rows import add_slice_rows

# Past this many, the program would take gigabytes and could not be solved in any budget.
_MOST_VARIABLES = 400_000


def solve(
    problem: Problem, candidates: Ints, deadline: float, parts: PartRows | None = None
) -> tuple[int, Ints]:
    """The outcome, and the placement if it fits. An entangled one has yet to be put in order."""
    if not len(candidates):
        return at.FRAGMENTED, NO_ROWS
    model = _Model(problem)
    for each in node_classes(problem, candidates, singly=bool(parts)):
        variables = len(each.fillings) or sum(map(len, each.nodes))
        if time.monotonic() > deadline or len(model.program) + variables > _MOST_VARIABLES:
            return at.OPEN, NO_ROWS
        model.add(each)
    add_link_rows(model.program, problem, model.placeable)
    add_slice_rows(model.program, problem, model.placeable)
    if parts:
        parts.add(model.program, model.placeable)
        if len(model.program) > _MOST_VARIABLES:
            return at.OPEN, NO_ROWS
    firsts = candidates[candidates[:, at.RANK] == 0].tolist()
    chosen = choose_options(model.program, problem, firsts, model.rooms)
    model.bound_kinds(candidates, chosen)
    solution = model.program.solve(deadline)
    if not solution:
        return at.OPEN if solution is None else at.FRAGMENTED, NO_ROWS
    if parts:
        parts.solution = solution
    return at.FITS, model.placement([each for each in chosen if solution[chosen[each]]], solution)


class _Model:
    def __init__(self, problem: Problem) -> None:
        self.program = Program()
        self.placeable: list[tuple[list[int], int]] = []
        self._nodes = at.named_nodes.py_func(problem.table.arrays)  # type: ignore[attr-defined]
        self._table, self._sets = problem.table, problem.pod_sets
        self.rooms: defaultdict[Option, dict[int, int]] = defaultdict(dict)
        """The replicas that each variable provides."""
        self._counted: list[tuple[NodeClass, list[int]]] = []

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
        self.program.row(ones(variables), size, size)
        for candidate, counts in zip(
            nodes.nodes[0].tolist(), nodes.fillings.T.tolist(), strict=True
        ):
            room = self.rooms[candidate[at.SET], candidate[at.OPTION]]
            room.update((v, count) for v, count in zip(variables, counts, strict=True) if count)
        self._counted.append((nodes, variables))

    def _share_node(self, candidates: list[list[int]]) -> None:
        """A variable for each candidate's replicas, within each amount."""
        sizes: defaultdict[tuple[object, int], dict[int, int]] = defaultdict(dict)
        for candidate in candidates:
            variable = self.program.variable(candidate[at.REPLICAS])
            self.placeable.append((candidate, variable))
            self.rooms[candidate[at.SET], candidate[at.OPTION]][variable] = 1
            for name, size, limit in self._draws(*candidate[: at.REPLICAS]):
                if limit != at.UNLIMITED:
                    sizes[name, int(limit)][variable] = size
        for (_, limit), sized in sizes.items():
            self.program.at_most(sized, limit)

    def _draws(self, which: int, node: int, slot: int) -> Iterator[tuple[object, int, int]]:
        """Each amount that a replica draws on: its name, how much, and its limit."""
        pod_set, nodes = self._sets[which], self._nodes
        for resource, amount in pod_set.requests.items():
            if amount:
                yield resource, amount, nodes.free[self._table.row(resource), node]
        if gpus := pod_set.gpus:
            yield slot, gpus.each, nodes.gpu_free[slot, node]
            for skip in range(min(gpus.each - 1, len(nodes.gpu_beyond))):
                if beyond := nodes.gpu_beyond[skip, slot, node]:
                    yield (slot, skip), gpus.each - 1 - skip, beyond - 1

    def bound_kinds(self, candidates: Ints, chosen: Mapping[Option, int]) -> None:
        """Implied by the rest, but it lets the solver rule out kinds of GPU without packing."""
        gpus = [s.gpus.each if s.gpus and not s.gpus.mixed else 0 for s in self._sets]
        each = np.array(gpus, float)
        candidates = candidates[each[candidates[:, at.SET]] > 0]
        nodes, slots = candidates[:, at.NODE], candidates[:, at.SLOT]
        kinds = self._nodes.gpu_kind[slots, nodes]
        _, firsts, cells = np.unique(nodes * len(self._nodes.gpu_kind) + slots, True, True)
        wanted = np.bincount(cells, each[candidates[:, at.SET]] * candidates[:, at.REPLICAS])
        free = self._nodes.gpu_free[slots[firsts], nodes[firsts]]
        usable = np.bincount(kinds[firsts], np.minimum(wanted, as_floats(free)))
        sizes: defaultdict[int, dict[int, int]] = defaultdict(dict)
        for index in np.flatnonzero(candidates[:, at.RANK] == 0):
            which, option = candidates[index, [at.SET, at.OPTION]].tolist()
            sizes[kinds[index]][chosen[which, option]] = gpus[which] * self._sets[which].replicas
        for kind, sized in sizes.items():
            self.program.at_most(sized, int(usable[kind] * MARGIN))

    def placement(self, chosen: Sequence[Option], solution: Sequence[int]) -> Ints:
        left = Counter({option: self._sets[option[0]].replicas for option in chosen})
        placed: list[int] = []
        for candidate, room in self._offered(solution):
            option = candidate[at.SET], candidate[at.OPTION]
            if replicas := min(room, left[option]):
                left[option] -= replicas
                placed += [*candidate[: at.REPLICAS], replicas]
        return rows_of(placed)

    def _offered(self, solution: Sequence[int]) -> Iterator[tuple[list[int], int]]:
        for candidate, variable in self.placeable:
            yield candidate, solution[variable]
        for nodes, variables in self._counted:
            filled = nodes.fillings.repeat([solution[v] for v in variables], axis=0).tolist()
            for candidates, filling in zip(nodes.nodes, filled, strict=False):
                yield from zip(candidates.tolist(), filling, strict=True)
