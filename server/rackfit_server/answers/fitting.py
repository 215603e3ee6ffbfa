"""Fit and Advise: questions about one cluster."""

import asyncio
import time
from collections.abc import Sequence

import grpc

from rackfit._errors import InvalidRequestError, RackfitError
from rackfit_proto.rackfit.v1 import service_pb2 as pb
from rackfit_proto.rackfit.v1.advice_pb2 import GroupAdvice
from rackfit_proto.rackfit.v1.fit_pb2 import VERDICT_UNDECIDED, GroupFit
from rackfit_server import limits
from rackfit_server.advice.advisor import advise
from rackfit_server.advice.what_if import imagine
from rackfit_server.answers.asks import Ask, read_ask
from rackfit_server.answers.workers import Workers
from rackfit_server.fit.engine import decide
from rackfit_server.fit.group import Group
from rackfit_server.fit.report import report, report_out_of_time, report_stale
from rackfit_server.fit.supply import Supply
from rackfit_server.inventory.checks import check_inventory
from rackfit_server.inventory.model import Inventory
from rackfit_server.inventory.pools import check_pools
from rackfit_server.state.cluster import ClusterState
from rackfit_server.state.clusters import Clusters

_NODES_ON_LOOP = 32
_BATCH_TURN_SECONDS = 0.001


class Fitting:
    def __init__(self, clusters: Clusters, workers: Workers) -> None:
        self._clusters, self._workers = clusters, workers

    async def fit(
        self, request: pb.FitRequest, deadline: float | None, response: pb.FitResponse
    ) -> None:
        ask = await read_ask(request)
        state = self._named(request, ask, response)
        if state and state.stale:
            for group in ask.groups:
                report_stale(response.groups.add(), group, state.why_stale())
            return
        if state and not ask.devices and not request.HasField("what_if"):
            supply = state.supply
        else:
            supply = await _own_supply(request, ask, state)
        await self.judge(supply, ask, deadline, [response.groups.add() for _ in ask.groups])

    async def judge(
        self, supply: Supply, ask: Ask, deadline: float | None, fits: Sequence[GroupFit]
    ) -> None:
        """Fill in one GroupFit for each group, all from the supply as it is now."""
        hard: list[tuple[Group, GroupFit]] = []
        quick = ask.is_quick(len(supply.nodes))
        for group, fit in zip(ask.groups, fits, strict=True):
            if quick and (decision := decide(supply, group)).verdict != VERDICT_UNDECIDED:
                report(fit, supply, decision)
            else:
                hard.append((group, fit))
        if not hard:
            return
        own, stop = supply.copy(), ask.stop_time(deadline)

        def search() -> list[GroupFit]:
            found = [GroupFit() for _ in hard]
            for index, (group, _) in enumerate(hard):
                report(found[index], own, decide(own, group, share_of(stop, len(hard) - index)))
            return found

        found = await self._workers.run(search, deadline, stop)
        for index, (group, fit) in enumerate(hard):
            fit.CopyFrom(found[index]) if found else report_out_of_time(fit, group)

    async def batch(
        self, request: pb.FitBatchRequest, deadline: float | None
    ) -> pb.FitBatchResponse:
        if len(request.requests) > limits.BATCH:
            raise InvalidRequestError.at("requests", f"give at most {limits.BATCH:,} in one call")
        response, turn_ends = pb.FitBatchResponse(), time.monotonic() + _BATCH_TURN_SECONDS
        for each in request.requests[:]:
            result = response.results.add()
            try:
                await self.fit(each, deadline, result.response)
            except RackfitError as error:
                result.error.code = grpc.StatusCode[error.code].value[0]
                result.error.message = str(error)[:2000]
            if time.monotonic() > turn_ends:
                await asyncio.sleep(0)
                turn_ends = time.monotonic() + _BATCH_TURN_SECONDS
        return response

    async def advise(self, request: pb.AdviseRequest, deadline: float | None) -> pb.AdviseResponse:
        ask, response = await read_ask(request.fit), pb.AdviseResponse()
        check_pools(request.pools)
        state = self._named(request.fit, ask, response)
        if state and state.stale:
            for group in ask.groups:
                report_stale(response.groups.add().fit, group, state.why_stale())
            return response
        supply = await _own_supply(request.fit, ask, state)
        stop, found = ask.stop_time(deadline), list[GroupAdvice]()

        def search() -> list[GroupAdvice]:
            decisions = []
            for index, group in enumerate(ask.groups):
                decisions.append(decide(supply, group, share_of(stop, len(ask.groups) - index)))
                advice = GroupAdvice()
                report(advice.fit, supply, decisions[-1])
                found.append(advice)
            for index, group in enumerate(ask.groups):
                advice = GroupAdvice(fit=found[index].fit)
                until = share_of(stop, len(ask.groups) - index)
                advise(advice, supply, group, decisions[index], request.pools, until)
                found[index] = advice
            return found

        # Should time run out, whatever is whole by then is still sent.
        await self._workers.run(search, deadline, stop)
        response.groups.extend(found[:])
        for group in ask.groups[len(response.groups) :]:
            report_out_of_time(response.groups.add().fit, group)
        return response

    def _named(
        self, request: pb.FitRequest, ask: Ask, response: pb.FitResponse | pb.AdviseResponse
    ) -> ClusterState | None:
        """The cluster asked about, or None for an inline one. Starts the response."""
        if ask.warnings:
            response.warnings.extend(ask.warnings)
        if request.HasField("cluster"):
            return None
        if request.details or request.HasField("terms"):
            field = "details" if request.details else "terms"
            raise InvalidRequestError.at(field, "this goes only with an inline `cluster`")
        state, header = self._clusters.get(request.cluster_name), response.header
        header.cluster_name, header.epoch, header.revision = state.name, state.epoch, state.revision
        return state


def share_of(stop: float, searches: int) -> float:
    """When the next of several searches must end, to leave the others as much time."""
    now = time.monotonic()
    return now + (stop - now) / searches


async def _own_supply(request: pb.FitRequest, ask: Ask, state: ClusterState | None) -> Supply:
    """A private supply, with the request's what-if and device filter applied."""
    named = state.supply.copy() if state else None

    def build() -> Supply:
        if named is None:
            inventory = Inventory(request.cluster, request.details, request.terms)
            check_inventory(inventory)
        supply = named or Supply.of(inventory)
        if request.HasField("what_if"):
            imagine(supply, request.what_if)
        if ask.devices:
            supply.restrict(ask.devices)
        return supply

    to_read = len(request.cluster.nodes) + sum(added.nodes for added in request.what_if.add)
    if named and ask.devices:
        to_read += len(named.nodes)
    return build() if to_read <= _NODES_ON_LOOP else await asyncio.to_thread(build)
