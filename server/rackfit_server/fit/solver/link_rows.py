"""Counters as rows of the program.

AT_MOST is exact. For SPREAD and BESIDE these are only what any order of binding must end with, so a
solution still needs an order.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.layout import Link
from rackfit_server.fit.problem import Problem
from rackfit_server.fit.solver.program import Placeable, Program, ones

_Cell = dict[int, list[int]]
"""For each pod set, the variables of its replicas in one domain."""


def add_link_rows(
    program: Program,
    problem: Problem,
    placeable: Placeable,
    keep: Callable[[Link], bool] = bool,
) -> None:
    links = [[link for link in ties.links if link.test != at.SAME] for ties in problem.ties]
    cells: dict[int, dict[int, _Cell]] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for (which, node, *_), variable in placeable:
        for link in links[which]:
            if (domain := int(problem.domains(link.key, node))) >= 0 and keep(link):
                cells[link.start][domain][which].append(variable)
    linked, replicas = problem.linked(), problem.replicas.tolist()
    for start, own in cells.items():
        sets = {which for cell in own.values() for which in cell}
        tied = {which: link for which, link in linked[start].items() if which in sets}
        size = next(iter(tied.values())).tracked or max(own) + 1
        counter = _Counter(program, tied, own, problem.counts[start:][:size].tolist(), replicas)
        tests = {link.test for link in tied.values()}
        if at.AT_MOST in tests:
            counter.at_most()
        if at.SPREAD in tests:
            counter.spread()
        if at.BESIDE in tests:
            counter.beside(begun=bool(problem.counts[start + at.TOTAL]))


class _Counter:
    def __init__(
        self,
        program: Program,
        links: dict[int, Link],
        cells: dict[int, _Cell],
        base: list[int],
        replicas: list[int],
    ) -> None:
        self._program, self._links, self._cells = program, links, cells
        self._base, self._replicas = base, replicas
        self._adders = [which for which, link in links.items() if link.adds]
        self._most_added = sum(replicas[which] for which in self._adders)

    def at_most(self) -> None:
        testers = {which: link for which, link in self._links.items() if link.test == at.AT_MOST}
        limited = [which for which, link in testers.items() if link.adds]
        shy = [which for which, link in testers.items() if not link.adds]
        for domain, cell in self._cells.items():
            if sizes := {v: testers[n].adds for n in limited for v in cell.get(n, ())}:
                most = testers[limited[0]].most - self._base[domain]
                self._program.at_most(sizes, max(most, 0))
            if (added := _count(cell, self._adders)) and _count(cell, shy):
                most = self._most_added
                self._program.row(added | {self._used(cell, shy): most}, upper=most)

    def spread(self) -> None:
        """A set's last replica in a domain saw at least those of the sets that are as strict, and
        a lowest cell no higher than it ends."""
        untouched = [n for domain, n in enumerate(self._base) if domain not in self._cells]
        floor = min(self._base)
        lowest = self._program.variable(min([floor + self._most_added, *untouched]) - floor)
        testers = {which: link for which, link in self._links.items() if link.test == at.SPREAD}
        for domain, cell in self._cells.items():
            base = self._base[domain] - floor
            self._program.row(_count(cell, self._adders) | {lowest: -1}, lower=-base)
            for skew, adds in {(testers[n].most, testers[n].adds) for n in cell.keys() & testers}:
                alike = [n for n, t in testers.items() if (t.most <= skew, t.adds) == (True, adds)]
                counted, slack = _count(cell, alike) if adds else {}, max(base - skew, 0)
                unless = {self._used(cell, alike): slack} if slack else {}
                self._program.row(counted | {lowest: -1} | unless, upper=skew - base + slack)

    def beside(self, begun: bool) -> None:
        """A set's first replica in an empty domain followed another set's, or was first of all."""
        firsts = []
        for domain, cell in self._cells.items():
            for which in () if self._base[domain] else list(cell):
                if self._links[which].test == at.BESIDE:
                    company = _count(cell, [other for other in self._adders if other != which])
                    if self._links[which].adds and not begun:
                        firsts.append(self._program.variable(1))
                        company[firsts[-1]] = 1
                    self._program.row(company | {self._used(cell, [which]): -1}, lower=0)
        self._program.row(ones(firsts), 0, 1)

    def _used(self, cell: _Cell, sets: Sequence[int]) -> int:
        """A variable that is 1 if any of these sets has a replica in the domain."""
        used, most = self._program.variable(1), sum(self._replicas[which] for which in sets)
        self._program.row(_count(cell, sets) | {used: -most}, upper=0)
        return used


def _count(cell: _Cell, sets: Sequence[int]) -> dict[int, int]:
    return ones(variable for which in sets for variable in cell.get(which, ()))
