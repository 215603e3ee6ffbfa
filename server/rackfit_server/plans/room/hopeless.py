"""A proof that no moves make room, from one question in which every pod that may move does."""

from collections.abc import Sequence
from functools import cached_property

from rackfit_proto.rackfit.v1.fit_pb2 import VERDICT_FITS, VERDICT_NO_FIT
from rackfit_server.fit.engine import decide
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.model.constraints import Apart
from rackfit_server.model.workloads import PodSet, Workload
from rackfit_server.plans.baseline import Spot
from rackfit_server.plans.room.movers import Party
from rackfit_server.plans.room.search import Search, at_once
from rackfit_server.plans.steps import pinned
from rackfit_server.work.deadlines import share_of

_MOST_PODS = 200


class Hopeless:
    """A pod that stays need not obey its rules, so each keeps only those that hold where it is."""

    def __init__(self, search: Search, movable: Sequence[Spot]) -> None:
        self._search, self._baseline, self._movable = search, search.baseline, movable

    def after(self, dropped: Party) -> bool:
        if len(self._movable) > _MOST_PODS or self._loose is None:
            return False
        sets = [each for spot, each in self._loose.items() if spot not in dropped]
        counts = {repr(each): each._replace(replicas=0) for each in sets}
        for each in sets:
            counts[repr(each)] = each._replace(replicas=counts[repr(each)].replicas + 1)
        asked = at_once(self._search.group.workload(self._empty).loosened())
        both = asked._replace(pod_sets=[*asked.pod_sets, *counts.values()], phases=(), doubts=())
        return self._verdict(both) == VERDICT_NO_FIT

    @cached_property
    def _empty(self) -> Supply:
        return self._baseline.lifted(self._movable)

    @cached_property
    def _loose(self) -> dict[Spot, PodSet] | None:
        """None unless all could be put back where they are, which the proof rests on."""
        baseline, loose = self._baseline, {}
        if not all(each.scheduled for each in self._search.workload.pod_sets):
            return None
        for team in baseline.teams(self._movable):
            group = baseline.displacing([team[:1]])
            sets = group.workload(self._empty).pod_sets
            if len(sets) != 1 or any(v.ephemeral for v in group.templates[0].spec.volumes):
                return None
            apart = tuple(each for each in sets[0].constraints if isinstance(each, Apart))
            for spot in team:
                rules = tuple(r for r in sets[0].rules if r.allows(baseline.nodes[spot.place]))
                loose[spot] = sets[0]._replace(rules=rules, constraints=apart)
        home = [pinned(each, baseline.nodes[spot.place]) for spot, each in loose.items()]
        return loose if self._verdict(Workload("", home)) == VERDICT_FITS else None

    def _verdict(self, workload: Workload) -> int:
        self._search.check_time()
        return decide(self._empty, workload, share_of(self._search.deadline, 4)).verdict
