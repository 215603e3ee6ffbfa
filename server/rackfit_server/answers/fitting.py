"""Fit and Advise: questions about one cluster."""

import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from rackfit_common import limits
from rackfit_common.errors import InvalidRequestError
from rackfit_proto.rackfit.v1 import service_pb2 as pb
from rackfit_proto.rackfit.v1.advice_pb2 import GroupAdvice
from rackfit_proto.rackfit.v1.fit_pb2 import (
    VERDICT_FITS,
    VERDICT_NO_FIT,
    VERDICT_UNDECIDED,
    BidCheck,
    GroupFit,
)
from rackfit_server.access.callers import CALLER
from rackfit_server.adapters.terms import read_inventory
from rackfit_server.advice.advisor import advise
from rackfit_server.advice.what_if import imagine
from rackfit_server.answers.asks import Ask, reach, read_ask
from rackfit_server.answers.bidding import check_bid
from rackfit_server.answers.workers import Workers, stop_time
from rackfit_server.fit import warmup
from rackfit_server.fit.domains.tight import tightened
from rackfit_server.fit.engine import decide
from rackfit_server.fit.explain.report import report, report_out_of_time, report_stale
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.inventory.checks import check_inventory
from rackfit_server.inventory.model import Inventory
from rackfit_server.inventory.node_pools import check_node_pools
from rackfit_server.kubernetes.cluster_objects import read_objects, with_changes
from rackfit_server.model.groups import Group, unwrapped
from rackfit_server.model.workloads import Workload
from rackfit_server.plans.advice import advise_moves
from rackfit_server.plans.drain import beside_a_drain
from rackfit_server.plans.room.freeable import Freeable
from rackfit_server.state.cluster import ClusterState
from rackfit_server.state.clusters import Clusters
from rackfit_server.work.deadlines import in_shares, share_of
from rackfit_server.work.stopping import briefly
from rackfit_server.work.turns import next_turn

# With more, reading them on the event loop is not worth trying.
_NODES_ON_LOOP = 64
_INLINE_FIELDS = ("details", "terms", "kubernetes_info", "objects")


class Fitting:
    def __init__(self, clusters: Clusters, workers: Workers) -> None:
        self._clusters, self._workers = clusters, workers

    async def fit(
        self, request: pb.FitRequest, deadline: float | None, response: pb.FitResponse
    ) -> None:
        ask = await read_ask(request, self._workers)
        state = self._named(request, ask, response)
        supply, ask = await self._supply(request, ask, state, deadline)
        await self.judge(state, supply, ask, deadline, [response.groups.add() for _ in ask.groups])

    async def judge(
        self,
        state: ClusterState | None,
        supply: Supply | None,
        ask: Ask,
        deadline: float | None,
        fits: Sequence[GroupFit],
    ) -> None:
        """Fill in each group's GroupFit from the supply as it is now. None means out of time."""
        bids = None
        if state and state.stale:
            for group, fit in zip(ask.groups, fits, strict=True):
                report_stale(fit, group.name, state.why_stale())
        elif supply and ask.check_bid:
            frozen, order = supply.frozen(), list(state.nodes) if state else []
            await self._decide(supply, ask, deadline, fits)
            exact = [GroupFit(verdict=fit.verdict, reasons=fit.reasons) for fit in fits]
            stop = stop_time(limits.DEFAULT_BUDGET_SECONDS, deadline)

            def check() -> list[BidCheck]:
                # A provider places only the order itself.
                own, pairs = frozen.copy(), zip(map(unwrapped, ask.groups), exact, strict=True)
                return [check_bid(own, order, group, fit, stop) for group, fit in pairs]

            bids = await self._workers.prepare(check, deadline)
        else:
            await self._decide(supply, ask, deadline, fits)
        for index, fit in enumerate(fits if ask.check_bid else ()):
            fit.bid.CopyFrom(bids[index] if bids else BidCheck(first_fit=VERDICT_UNDECIDED))

    async def _decide(
        self, supply: Supply | None, ask: Ask, deadline: float | None, fits: Sequence[GroupFit]
    ) -> None:
        tried = supply and supply.briefly(partial(_answer_quickly, supply, ask, fits))
        hard = [(ask.groups[n], fit) for n, fit in enumerate(fits) if not (tried and fit.verdict)]
        if supply and hard:
            frozen = supply.frozen()
            if not tried:
                job = partial(_answers, frozen, ask.groups, None)
                found = await self._workers.prepare(job, _with_grace(ask, deadline))
                hard, tried = _still_open(hard, found, supply), bool(found)
            if tried and hard:
                stop = ask.stop_time(deadline)
                job = partial(_answers, frozen, [group for group, _ in hard], stop)
                found = await self._workers.search(job, deadline, stop, compiled=True)
                hard = _still_open(hard, found, supply)
        for group, fit in hard:
            fit.Clear()
            report_out_of_time(fit, group.name)

    async def advise(self, request: pb.AdviseRequest, deadline: float | None) -> pb.AdviseResponse:
        ask, response = await read_ask(request.fit, self._workers), pb.AdviseResponse()
        check_node_pools(request.pools)
        state = self._named(request.fit, ask, response)
        supply, ask = await self._supply(request.fit, ask, state, deadline)
        sees_pods, freeable = CALLER.get().sees_pods, state.view(Freeable) if state else Freeable()
        stop, found = ask.stop_time(deadline), list[GroupAdvice]()

        def search(frozen: Supply) -> Supply:
            supply, verdicts = frozen.copy(), []
            for group, until in in_shares(ask.groups, stop):
                advice, decision = GroupAdvice(), decide(supply, group.workload(supply), until)
                report(advice.fit, tightened(decision))
                verdicts.append(decision.verdict)
                advice.out_of_time = decision.verdict == VERDICT_NO_FIT
                found.append(advice)
            for index, (group, until) in enumerate(in_shares(ask.groups, stop)):
                advice = GroupAdvice(fit=found[index].fit)
                if sees_pods and verdicts[index] == VERDICT_NO_FIT:
                    advise_moves(advice, supply, freeable, group, until)
                advise(advice, supply, group, verdicts[index], request.pools, until)
                found[index] = advice
            return supply

        # Should time run out, whatever is whole by then is still sent.
        frozen = supply and supply.frozen()
        indexed = frozen and await self._workers.search(partial(search, frozen), deadline, stop)
        if supply and indexed:
            supply.adopt(indexed)
        response.groups.extend(found[:])
        if late := ask.groups[len(response.groups) :]:
            fits = [response.groups.add().fit for _ in late]
            if frozen:
                await next_turn()
                if state and state.revision != response.header.revision:
                    supply = frozen.copy()
            rest = ask._replace(groups=late, budget=0, check_bid=False)
            await self.judge(state, supply, rest, deadline, fits)
            for advice in response.groups[-len(late) :]:
                advice.out_of_time = advice.fit.verdict == VERDICT_NO_FIT
        return response

    def _named(
        self, request: pb.FitRequest, ask: Ask, response: pb.FitResponse | pb.AdviseResponse
    ) -> ClusterState | None:
        """The cluster asked about, or None for an inline one. Starts the response."""
        if ask.warnings:
            response.warnings.extend(ask.warnings)
        if request.HasField("cluster"):
            return None
        lists = request.details or request.objects
        if lists or request.HasField("terms") or request.HasField("kubernetes_info"):
            field = next(f.name for f, _ in request.ListFields() if f.name in _INLINE_FIELDS)
            raise InvalidRequestError.at(field, "this goes only with an inline `cluster`")
        state, header = self._clusters.get(request.cluster_name), response.header
        header.cluster_name, header.epoch, header.revision = state.name, state.epoch, state.revision
        return state

    async def _supply(
        self, request: pb.FitRequest, ask: Ask, state: ClusterState | None, deadline: float | None
    ) -> tuple[Supply | None, Ask]:
        """Both with the what-if and the device filter applied. No supply if stale or late."""
        if state and state.stale:
            return None, ask
        if state and not ask.devices and not request.HasField("what_if"):
            return state.supply, ask
        named, sees_pods = state.supply.frozen() if state else None, CALLER.get().sees_pods

        def build() -> tuple[Supply, Ask]:
            supply = named.copy() if named else _inline_supply(request)
            if request.HasField("what_if"):
                imagine(supply, request.what_if)
            if ask.devices:
                supply.restrict(ask.devices)
            if not request.what_if.drain:
                return supply, ask
            supply, groups = beside_a_drain(supply, request.what_if.drain, ask.groups, sees_pods)
            return supply, ask._replace(groups=groups, large=ask.large or groups is not ask.groups)

        what_if, given = request.what_if, request.cluster.nodes
        to_read = len(given) + len(what_if.drain) + len(what_if.add)
        to_read += len(named.nodes) if named and ask.devices else 0
        built = briefly(build) if to_read <= _NODES_ON_LOOP else None
        return built or await self._workers.prepare(build, deadline) or (None, ask)


def _with_grace(ask: Ask, deadline: float | None) -> float | None:
    """Work that is not a search gets some time beyond the budget, since a budget may be 0."""
    until = time.monotonic() + ask.budget + limits.GRACE_SECONDS
    return min(until, deadline or until) if warmup.loaded.is_set() else deadline


def _inline_supply(request: pb.FitRequest) -> Supply:
    kubernetes = request.kubernetes_info if request.HasField("kubernetes_info") else None
    inventory = Inventory(request.cluster, request.details, request.terms, kubernetes=kubernetes)
    check_inventory(inventory)
    nodes, terms = read_inventory(inventory)
    objects = with_changes({}, read_objects(request.objects).items())
    return Supply(nodes, terms._replace(objects=objects))


def _answer(fit: GroupFit, supply: Supply, workload: Workload, stop: float | None) -> None:
    """Fill in the GroupFit, unless more time could change it."""
    decision = decide(supply, workload, stop)
    if decision.settled:
        report(fit, tightened(decision))


def _answer_quickly(supply: Supply, ask: Ask, fits: Sequence[GroupFit]) -> bool:
    """False if the kernel would be too long about it."""
    if ask.large:
        return False
    workloads = [group.workload(supply) for group in ask.groups]
    if (nodes := reach(supply, workloads)) >= len(supply.nodes):
        for fit, workload in zip(fits, workloads, strict=True):
            _answer(fit, supply, workload, None)
        return True
    # On a large cluster, most that fit do so on its first few thousand nodes.
    for fit, workload in zip(fits, workloads, strict=True):
        if nodes <= 0 or (found := decide(supply.first(nodes), workload)).verdict != VERDICT_FITS:
            return False
        report(fit, tightened(found._replace(supply=supply)))
    return True


class _Answers(NamedTuple):
    fits: list[GroupFit]
    """One for each group, left empty where time ran out."""
    supply: Supply


def _answers(frozen: Supply, groups: Sequence[Group], stop: float | None) -> _Answers:
    supply, fits = frozen.copy(), [GroupFit() for _ in groups]
    for index, group in enumerate(groups):
        until = stop and share_of(stop, len(groups) - index)
        _answer(fits[index], supply, group.workload(supply), until)
    return _Answers(fits, supply)


def _still_open(
    asked: list[tuple[Group, GroupFit]], found: _Answers | None, supply: Supply
) -> list[tuple[Group, GroupFit]]:
    """Take in what a worker found, and give the groups that have no answer."""
    if not found:
        return asked
    supply.adopt(found.supply)
    for (_, fit), answer in zip(asked, found.fits, strict=True):
        fit.CopyFrom(answer)
    return [(group, fit) for group, fit in asked if not fit.verdict]
