"""Devices as variables of the integer program: how many of a choice's users each one has.

That is exact but for ties and for stages, which cuts make up for.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.parts.layout import Layout, Need, Pick, Use, Way
from rackfit_server.fit.parts.packer import Packing
from rackfit_server.fit.solver.program import Placeable, Program, ones

Job = tuple[int, int]
"""A pod set, and the slot of its whole GPUs."""
Cut = Mapping[Job, int]
"""Counts that a node cannot have all of at once."""


class _Chosen(NamedTuple):
    way: Way
    replicas: int
    """A variable, as each of `users` is."""
    users: list[int]


class PartRows:
    """Fewer replicas never break them. `layout` gives None where no pod set has wants."""

    def __init__(
        self,
        layout: Callable[[int, tuple[Job, ...]], Layout | None],
        cuts: Callable[[int], Sequence[Cut]],
    ) -> None:
        self._layout, self._cuts = layout, cuts
        self._chosen: dict[tuple[int, Job], list[list[_Chosen]]] = {}
        self.solution: Sequence[int] = ()

    def add(self, program: Program, placeable: Placeable) -> None:
        nodes: defaultdict[int, dict[Job, tuple[int, int]]] = defaultdict(dict)
        for candidate, variable in placeable:
            job = candidate[at.SET], candidate[at.SLOT]
            nodes[candidate[at.NODE]][job] = variable, candidate[at.REPLICAS]
        for node, jobs in nodes.items():
            if layout := self._layout(node, tuple(jobs)):
                self._add_node(program, node, layout, jobs)
                for cut in self._cuts(node):
                    if all(job in jobs and jobs[job][1] >= count for job, count in cut.items()):
                        _add_cut(program, [(*jobs[job], count) for job, count in cut.items()])

    def packing(self, node: int, counts: Mapping[Job, int]) -> Packing | None:
        """As the solution has it, where the rows are exact."""
        if any((node, job) not in self._chosen for job in counts):
            return None
        packing: Packing = []
        for job, count in counts.items():
            packing.append([[] for _ in range(count)])
            for need in self._chosen[node, job]:
                dealt = [each for chosen in need for each in self._deal(chosen)]
                for picks, more in zip(packing[-1], dealt, strict=False):
                    picks += more
        return packing

    def _deal(self, chosen: _Chosen) -> list[list[Pick]]:
        """No device has more users than there are replicas, so dealing in turn repeats none."""
        way, replicas = chosen.way, self.solution[chosen.replicas]
        picks = [
            Pick(0, way.name, use)
            for use, users in zip(way.uses, chosen.users, strict=True)
            for _ in range(self.solution[users])
        ]
        return [picks[replica::replicas] for replica in range(replicas)]

    def _add_node(
        self, program: Program, node: int, layout: Layout, jobs: Mapping[Job, tuple[int, int]]
    ) -> None:
        sizes: defaultdict[int, dict[int, int]] = defaultdict(dict)
        opened: dict[int, int] = {}

        def users_of(use: Use, most: int) -> int:
            most = min([most, *(layout.left[place] // amount for place, amount in use.draws)])
            users = program.variable(most)
            for place, amount in use.draws:
                sizes[place][users] = amount
            if use.opens and layout.consumes[use.part]:
                if use.part not in opened:
                    opened[use.part] = program.variable(1)
                    for place, amount in layout.consumes[use.part]:
                        sizes[place][opened[use.part]] = amount
                program.row({users: 1, opened[use.part]: -most}, upper=0)
            return users

        for (job, (replicas, most)), needs, tied in zip(
            jobs.items(), layout.jobs, layout.tied, strict=True
        ):
            stage = min((need.stage for need in needs), default=0)
            chosen = [
                _add_need(program, need, replicas, most, users_of)
                for need in needs
                if need.stage == stage
            ]
            if not (tied or any(need.stage for need in needs)):
                self._chosen[node, job] = chosen
        for place, sized in sizes.items():
            program.at_most(sized, layout.left[place])


def _add_need(
    program: Program, need: Need, replicas: int, most: int, users_of: Callable[[Use, int], int]
) -> list[_Chosen]:
    chosen = []
    for way in need.ways:
        taking = program.variable(most) if len(need.ways) > 1 else replicas
        users = [users_of(use, most) for use in way.uses]
        program.row(ones(users) | {taking: -way.number}, 0, 0)
        for each in users if way.number > 1 else ():
            program.row({each: 1, taking: -1}, upper=0)
        chosen.append(_Chosen(way, taking, users))
    if len(chosen) != 1:
        program.row(ones(each.replicas for each in chosen) | {replicas: -1}, 0, 0)
    return chosen


def _add_cut(program: Program, jobs: Sequence[tuple[int, int, int]]) -> None:
    """Each job has its variable, that one's upper bound, and a count. One must stay below it."""
    below = [program.variable(1) for _ in jobs]
    program.row(ones(below), lower=1)
    for (variable, most, count), is_below in zip(jobs, below, strict=True):
        program.row({variable: 1, is_below: most - count + 1}, upper=most)
