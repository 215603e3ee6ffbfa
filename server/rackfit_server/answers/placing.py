"""Finding a placement to reserve. A long search runs between writes, and so holds up none."""

import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from rackfit_proto.rackfit.v1.fit_pb2 import VERDICT_FITS, GroupFit
from rackfit_proto.rackfit.v1.reservation_pb2 import Reservation
from rackfit_server.adapters.holds import read_hold
from rackfit_server.answers.asks import Ask
from rackfit_server.answers.new_reservations import check_placements
from rackfit_server.answers.workers import Workers
from rackfit_server.fit.domains.tight import tightened
from rackfit_server.fit.engine import Decision, decide, recheck
from rackfit_server.fit.explain.report import report, report_out_of_time
from rackfit_server.fit.packing.leaning import is_quick, leaning
from rackfit_server.fit.packing.mix import Mix
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.model import traits
from rackfit_server.model.nodes import Allocation, Node
from rackfit_server.model.workloads import PodSet, Workload
from rackfit_server.state.cluster import ClusterState
from rackfit_server.work.stopping import in_thread

_HOLDS_NOTED = 64
_PLACED_ON_LOOP = 4 * 200


class Answer(NamedTuple):
    decision: Decision
    fit: GroupFit


class _Search(NamedTuple):
    decision: Decision
    workload: Workload
    """The group as its cluster then had it."""
    refusal: GroupFit | None


class Placer:
    """For one request. It may use the room that an earlier reservation of its id holds."""

    def __init__(self, key: str, ask: Ask, workers: Workers, deadline: float | None) -> None:
        self._key, self._ask, self._group = key, ask, ask.groups[0]
        self._workers, self._deadline, self._stop = workers, deadline, ask.stop_time(deadline)
        self._found: _Search | None = None

    async def at_hand(self, state: ClusterState) -> Answer | None:
        """An answer that holds now, with any placement checked. None if that takes a search."""
        supply = state.supply_without(self._key)
        if found := self._found:
            if len(found.decision.placed) > _PLACED_ON_LOOP or self._ask.large:
                frozen = supply.frozen()
                return await in_thread(lambda: self._rechecked(found, frozen.copy()))
            if answer := self._rechecked(found, supply):
                return answer
        if self._ask.devices:
            return None
        decision = supply.briefly(partial(self._quick_decision, supply, state.view(_mix)))
        return _reported(decision) if decision else None

    async def search(self, state: ClusterState) -> GroupFit | None:
        """Gives a refusal, or None if it has found a placement for `at_hand` to check."""
        found, stop, deadline = None, self._stop, self._deadline
        attempt = partial(self._attempt, state.supply_without(self._key).copy(), state.view(_mix))
        # However little time it has, its first search is made.
        if not self._found or time.monotonic() <= stop:
            found = await self._workers.prepare(partial(attempt, None), deadline)
        if found and not found.decision.settled:
            found = await self._workers.search(
                partial(attempt, stop), deadline, stop, compiled=True
            )
        if not found:
            report_out_of_time(late := GroupFit(), self._group.name)
            return late
        self._found = found
        return found.refusal

    def _attempt(self, own: Supply, mix: Mix, until: float | None) -> _Search:
        if self._ask.devices and not own.allowed:
            own.restrict(self._ask.devices)
        workload = self._group.workload(own)
        decision = _packed(own, mix, workload, until)
        fits = decision.verdict == VERDICT_FITS
        return _Search(decision, workload, None if fits else _reported(decision).fit)

    def _rechecked(self, found: _Search, now: Supply) -> Answer | None:
        check_placements(found.decision)
        still = found.workload == self._group.workload(now) and recheck(found.decision, now)
        return _reported(still) if still else None

    def _quick_decision(self, supply: Supply, mix: Mix) -> Decision | None:
        if not is_quick(supply) or not (workloads := self._ask.quick_workloads(supply)):
            return None
        decision = _packed(supply, mix, workloads[0], None)
        if decision.verdict == VERDICT_FITS:
            return recheck(decision, supply)
        return decision if decision.settled else None


def note_reserved(state: ClusterState, decision: Decision, made: Reservation) -> None:
    """Later placements keep room for work like this."""
    state.view(_mix).note(_held(decision, made))


def _reported(decision: Decision) -> Answer:
    report(fit := GroupFit(), decision)
    return Answer(decision, fit)


def _packed(supply: Supply, mix: Mix, workload: Workload, deadline: float | None) -> Decision:
    """A hold has no times, so it covers every phase. It would be broken on a node that is down."""
    if supply.has_label(traits.DOWN):
        workload = workload.on_ready_nodes()
    with leaning(supply, mix, workload.pod_sets):
        return tightened(decide(supply, workload._replace(phases=()), deadline, tidy=True))


def _mix(_: ClusterState) -> Mix:
    return Mix()


def _held(decision: Decision, made: Reservation) -> Iterator[tuple[PodSet, Node, Allocation]]:
    supply, pod_sets = decision.supply, {each.unit: each for each in decision.pod_sets}
    for hold in made.holds[:_HOLDS_NOTED]:
        if hold.node in supply.index:
            node = supply.nodes[supply.index[hold.node]]
            yield pod_sets[hold.unit_id], node, read_hold(hold, node)
