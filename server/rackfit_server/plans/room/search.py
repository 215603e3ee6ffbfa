"""A search over sets of pods to lift. The engine judges each set by its end state."""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from rackfit_proto.rackfit.v1.fit_pb2 import VERDICT_FITS, VERDICT_UNDECIDED
from rackfit_server.fit.engine import Decision, decide
from rackfit_server.manifests.displacing import counted_as
from rackfit_server.model.groups import Group
from rackfit_server.model.nodes import Node
from rackfit_server.model.workloads import Doubt, Workload
from rackfit_server.plans.baseline import Baseline, Moves, Spot, by_node
from rackfit_server.plans.lifting import freed_by, without
from rackfit_server.plans.obstruction import rivals_of
from rackfit_server.plans.room.freeable import Freeable
from rackfit_server.plans.room.movers import Movers, Party
from rackfit_server.plans.room.needs import NEVER, Need, Shortage, Shortages
from rackfit_server.plans.shapes import Shape, times
from rackfit_server.plans.steps import moves_in
from rackfit_server.work.deadlines import share_of

NOBODY = Party()


class OutOfTimeError(Exception):
    pass


class Plan(NamedTuple):
    moves: Moves
    dropped: Party
    fit: Decision


class _State(NamedTuple):
    moved: Party
    dropped: Party


class Search:
    def __init__(
        self, baseline: Baseline, freeable: Freeable, group: Group, workload: Workload
    ) -> None:
        self.baseline, self.group, self.workload = baseline, group, workload
        self.movers, self.shortages = Movers(baseline), Shortages(baseline, freeable)
        self.needs = [self.shortages.need(each, moved=False) for each in at_once(workload).pod_sets]
        self.deadline = 0.0
        self.doubts: dict[Doubt, None] = {}
        """Why some set of pods was neither shown to do nor ruled out."""
        self.left_open = False
        """Whether more time might have settled one."""
        self._lasting = [doubt for doubt in workload.doubts if not doubt.avoidable]
        self._moved_needs: dict[Hashable, list[Need]] = {}
        self._failed: set[_State] = set()

    def least(self, dropped: Party = NOBODY) -> int:
        """No plan that drops just these moves fewer pods."""
        shortage = self._shortage(_State(NOBODY, dropped))
        return shortage.least if shortage else 0

    def dive(self, droppable: Callable[[Spot], bool] = lambda _: False) -> Plan | None:
        """The first plan along the most promising openings. It drops whatever it may."""
        seen = set[_State]()
        stack = [iter([_State(NOBODY, NOBODY)])]
        while stack:
            if (state := next(stack[-1], None)) is None:
                stack.pop()
            elif state not in seen and not self.movers.budgets.exceeded(chain(*state)):
                seen.add(state)
                if (shortage := self._shortage(state)) is None and (plan := self.trial(*state)):
                    return plan
                stack.append(self._likely(state, shortage, droppable))
        return None

    def shorter(self, dropped: Party, most: int) -> Iterator[Plan]:
        """Ever shorter plans of up to `most` moves. No plan is shorter than the last."""
        depth, step = self.least(dropped), 1
        while depth <= most:
            seen, cut = set[Party](), False
            stack = [iter([NOBODY])]
            while stack:
                if (moved := next(stack[-1], None)) is None:
                    stack.pop()
                    continue
                spare, state = min(depth, most) - len(moved), _State(moved, dropped)
                if spare < 0 or moved in seen or self.movers.budgets.exceeded(chain(*state)):
                    cut |= spare < 0
                    continue
                seen.add(moved)
                if (shortage := self._shortage(state)) is None and (plan := self.trial(*state)):
                    most = len(moved) - 1
                    yield plan
                elif (shortage.least if shortage else 1) <= spare:
                    stack.append(map(moved.union, self._possible(state, shortage, spare)))
                    cut |= shortage is not None and self._has_larger(shortage, spare)
                else:
                    cut |= shortage is None or shortage.least < NEVER
            if not cut or depth >= most:
                return
            depth, step = min(depth + step, most), step * 2

    def trial(self, moved: Party, dropped: Party) -> Plan | None:
        if _State(moved, dropped) in self._failed:
            return None
        self.check_time()
        baseline = self.baseline
        scratch, teams = baseline.lifted(moved | dropped), baseline.teams(moved)
        workload = baseline.displacing(teams, self.group).workload(scratch)
        # Those of the group itself hold for every plan, and are for the caller to tell.
        workload = workload._replace(doubts=[d for d in workload.doubts if d not in self._lasting])
        decision = decide(scratch, workload, share_of(self.deadline, 3))
        baseline.learn(scratch)
        if decision.verdict == VERDICT_FITS:
            return Plan(moves_in(decision, teams), dropped, decision)
        if decision.verdict == VERDICT_UNDECIDED:
            self.left_open |= not decision.doubts
            for doubt in decision.doubts:
                names = [name for unit in doubt.units for name in workload.names.get(unit, ())]
                message = f"{names[0]}: {doubt.message}" if names else doubt.message
                self.doubts[Doubt(doubt.code, message)] = None
        self._failed.add(_State(moved, dropped))
        return None

    def check_time(self) -> None:
        if time.monotonic() >= self.deadline:
            raise OutOfTimeError

    def _likely(
        self, state: _State, shortage: Shortage | None, droppable: Callable[[Spot], bool]
    ) -> Iterator[_State]:
        taken = state.moved | state.dropped
        if shortage is None:
            parties = self.movers.distinct(self._suspects(state), taken)
        elif shortage.least >= NEVER:
            return
        else:

            def helps(spot: Spot) -> bool:
                # To move a pod for the sake of one that is no larger only passes the trouble on.
                if droppable(spot) or not shortage.moved:
                    return True
                return not times(self._frees(spot, shortage.shape), shortage.shape)

            parties = self._openings(taken, shortage, NEVER, helps)
        for party in parties:
            dropped = Party(s for s in party if all(map(droppable, self.movers.party(s))))
            yield _State(state.moved | (party - dropped), state.dropped | dropped)

    def _possible(self, state: _State, shortage: Shortage | None, spare: int) -> Iterator[Party]:
        """Every plan that goes on from here lifts all of one of these, or pods just like them."""
        taken = state.moved | state.dropped
        if shortage:
            return self._openings(taken, shortage, spare, lambda _: True)
        everyone = self.baseline.spots(range(len(self.baseline.nodes)))
        return self.movers.distinct(chain(self._suspects(state), everyone), taken)

    def _has_larger(self, shortage: Shortage, spare: int) -> bool:
        """Whether some opening could have been left out for its size."""
        return any(len(self.baseline.nodes[at].pods) > spare for at in shortage.places.tolist())

    def _suspects(self, state: _State) -> Iterator[Spot]:
        """Where the amounts would do: pods that a rule keeps apart, then those with devices."""
        baseline, sets = self.baseline, self.workload.pod_sets
        moving = baseline.displacing(baseline.teams(state.moved)).workload(baseline.supply).pod_sets
        for pod_set in *sets, *moving:
            yield from (spot for spot, _ in rivals_of(baseline, pod_set))
        if not any(each.wants for each in sets):
            return
        for need in self.needs:
            spots = baseline.spots(need.nodes.nonzero()[0].tolist())
            yield from (
                spot for spot in spots if baseline.pod(spot).grants or baseline.pod(spot).claimed
            )

    def _openings(
        self, taken: Party, shortage: Shortage, most: int, helps: Callable[[Spot], bool]
    ) -> Iterator[Party]:
        shape, lifted = shortage.shape, by_node(taken)
        for place in shortage.places[shortage.first <= most].tolist():
            self.check_time()
            node = without(self.baseline.nodes[place], lifted.get(place, ()))
            spots = [
                spot
                for spot in self.baseline.spots([place])
                if spot not in taken and self.movers.party(spot) and helps(spot)
            ]
            for opening in self._covers(_lacks(node, shape), spots, most):
                yield NOBODY.union(*map(self.movers.party, opening))

    def _covers(self, lacks: Shape, spots: Sequence[Spot], most: int) -> Iterator[list[Spot]]:
        """Sets of up to `most` of the pods that free what is lacked.

        The smallest pod that is enough comes first, and with none, the largest.
        """
        if not lacks:
            yield []
            return
        self.check_time()
        frees = {spot: self._frees(spot, lacks) for spot in spots}
        for name, lack in lacks.items():
            if sum(sorted((each[name] for each in frees.values()), reverse=True)[:most]) < lack:
                return
        first, tried = next(iter(lacks)), set[Hashable]()

        def rank(spot: Spot) -> tuple[int, int, int]:
            freed = frees[spot][first]
            return -min(freed, lacks[first]), self.baseline.pod(spot).priority, freed

        spots = sorted(spots, key=rank)
        for index, spot in enumerate(spots):
            if frees[spot][first] and (kind := self.movers.kind(spot)) not in tried:
                tried.add(kind)
                left = {
                    n: lack - frees[spot][n] for n, lack in lacks.items() if lack > frees[spot][n]
                }
                for rest in self._covers(left, spots[index + 1 :], most - 1):
                    yield [spot, *rest]

    def _frees(self, spot: Spot, resources: Shape) -> Shape:
        node, pod = self.baseline.nodes[spot.place], self.baseline.pod(spot)
        return {name: freed_by(node, pod, name) for name in resources}

    @cached_property
    def _first_shortage(self) -> Shortage | None:
        return self.shortages.worst(self.needs, {})

    def _shortage(self, state: _State) -> Shortage | None:
        self.check_time()
        if not (state.moved or state.dropped):
            return self._first_shortage
        baseline, needs = self.baseline, list(self.needs)
        for team in baseline.teams(state.moved):
            if (alike := baseline.alike(team[0])) not in self._moved_needs:
                alone = baseline.displacing([team[:1]]).workload(baseline.supply)
                sets = counted_as(self.workload, alone, baseline.supply).pod_sets
                self._moved_needs[alike] = [self.shortages.need(each, moved=True) for each in sets]
            needs += [each._replace(replicas=len(team)) for each in self._moved_needs[alike]]
        lifted = by_node(state.moved | state.dropped)
        changed = {place: without(baseline.nodes[place], lifted[place]) for place in lifted}
        return self.shortages.worst(needs, changed)


def at_once(workload: Workload) -> Workload:
    """Pods that all run at one time. Any plan must make room for them."""
    return workload.only(workload.phases[0]) if workload.phases else workload


def _lacks(node: Node, shape: Shape) -> Shape:
    """For one more replica than it has room for."""
    free = {name: max(node.free_of(name), 0) for name in shape}
    more = times(free, shape) + 1
    return {name: more * n - free[name] for name, n in shape.items() if more * n > free[name]}
