"""The choice of each pod set's option, as rows of a program."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.problem import Problem
from rackfit_server.fit.solver.program import Program, ones

Option = tuple[int, int]
"""A pod set and one of its options."""


def choose_options(
    program: Program,
    problem: Problem,
    firsts: Iterable[list[int]],
    rooms: Mapping[Option, Mapping[int, int]],
) -> dict[Option, int]:
    """Each pod set picks one option with room for it, and peers agree on their domains.

    `firsts` has a candidate of each option, and `rooms` the replicas that each variable gives it.
    Gives the variable that is 1 where an option is chosen.
    """
    ties, spare = problem.ties, 0 if problem.entangled else math.inf
    variables: dict[Option, int] = {}
    of_set: defaultdict[int, list[int]] = defaultdict(list)
    in_domain: defaultdict[tuple[int, int, int], list[int]] = defaultdict(list)
    leaders: dict[int, int] = {}
    for which, node, _, _, option, _ in firsts:
        chosen = variables[which, option] = program.variable(1)
        program.row({**rooms[which, option], chosen: -problem.pod_sets[which].replicas}, 0, spare)
        of_set[which].append(chosen)
        for link in ties[which].links:
            if link.test == at.SAME:
                leaders.setdefault(link.start, which)
                in_domain[link.start, which, int(problem.domains(link.key, node))].append(chosen)
    for chosen_ones in of_set.values():
        program.row(ones(chosen_ones), 1, 1)
    for (counter, which, domain), mine in in_domain.items():
        if leaders[counter] != which:
            theirs = in_domain.get((counter, leaders[counter], domain), [])
            program.row(ones(mine) | dict.fromkeys(theirs, -1), upper=0)
    return variables
