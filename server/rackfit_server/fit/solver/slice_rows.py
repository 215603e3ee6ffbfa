"""Slices as rows of the program: a variable for how many each domain holds. They are exact."""

from collections import defaultdict

from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.problem import Problem
from rackfit_server.fit.solver.program import Placeable, Program, ones


def add_slice_rows(program: Program, problem: Problem, placeable: Placeable) -> None:
    of_set: dict[int, list[tuple[list[int], int]]] = defaultdict(list)
    for candidate, variable in placeable if problem.slices else ():
        of_set[candidate[at.SET]].append((candidate, variable))
    rivals: dict[tuple[str, int, int], list[int]] = defaultdict(list)
    for key, times, exclusive, sizes in problem.slices:
        cells: dict[int, dict[int, dict[int, int]]] = defaultdict(lambda: defaultdict(dict))
        for which in sizes:
            for candidate, variable in of_set[which]:
                domain = int(problem.domains(key, candidate[at.NODE]))
                cells[domain][which][variable] = candidate[at.REPLICAS]
        counts = []
        for domain, cell in cells.items():
            most = min(sum(cell[which].values()) // size for which, size in sizes.items())
            counts.append(program.variable(min(most, 1 if exclusive else times)))
            for which, size in sizes.items():
                program.row(ones(cell[which]) | {counts[-1]: -size}, 0, 0)
            if exclusive:
                rivals[exclusive, key, domain].append(counts[-1])
        program.row(ones(counts), times, times)
    for counts in rivals.values():
        program.at_most(ones(counts), 1)
