"""PlanDrain, MakeRoom, ExplainPod and GetUsage. Each runs in a worker, on its own copy."""

import re
from collections.abc import Callable, Collection
from typing import TypeVar

from rackfit_common import limits
from rackfit_common.errors import DeadlineExceededError, InvalidRequestError, PermissionDeniedError
from rackfit_common.quantities import parse_cpu, parse_size
from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_proto.rackfit.v1 import service_pb2 as pb
from rackfit_proto.rackfit.v1.advice_pb2 import GroupAdvice
from rackfit_proto.rackfit.v1.fit_pb2 import GroupFit
from rackfit_proto.rackfit.v1.plan_pb2 import PendingCause
from rackfit_server.access.callers import CALLER
from rackfit_server.adapters.selectors import parse_selector
from rackfit_server.advice.advisor import advise
from rackfit_server.advice.what_if import places_of
from rackfit_server.answers.asks import budget_of, read_ask
from rackfit_server.answers.workers import Workers, stop_time
from rackfit_server.fit.explain.reasons import add_reason
from rackfit_server.fit.explain.report import report_out_of_time, report_stale
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.kubernetes.landing import RESERVATION_LABEL
from rackfit_server.kubernetes.objects.evictions import PendingPod
from rackfit_server.model import traits
from rackfit_server.model.rules import Labelled
from rackfit_server.plans import gpu_states
from rackfit_server.plans.advice import advise_moves
from rackfit_server.plans.baseline import Baseline
from rackfit_server.plans.drain import Drains
from rackfit_server.plans.holders import gpu_holders, namer
from rackfit_server.plans.pending import Waiting
from rackfit_server.plans.room.answer import make_room
from rackfit_server.plans.room.freeable import Freeable
from rackfit_server.state.cluster import ClusterState
from rackfit_server.state.clusters import Clusters
from rackfit_server.work.deadlines import share_of

T = TypeVar("T")
R = TypeVar("R", pb.PlanDrainResponse, pb.MakeRoomResponse)

_POD = re.compile(r"[^/\s]{1,253}/[^/\s]{1,253}")
_BY = re.compile(r"namespace|workload|node|label:\S{1,512}")
# Each takes a copy of the nodes, on the event loop.
_RESERVATIONS_LIFTED = 32
_NO_PODS = "the inventory does not list pods, so it is not known which are pending"


class Planning:
    def __init__(self, clusters: Clusters, workers: Workers) -> None:
        self._clusters, self._workers = clusters, workers

    async def drain(
        self, request: pb.PlanDrainRequest, deadline: float | None
    ) -> pb.PlanDrainResponse:
        state, budget = self._about_pods(request.cluster_name), budget_of(request)

        def plan(baseline: Baseline, stop: float) -> pb.PlanDrainResponse:
            places, drains = _chosen(baseline.supply, request), Drains(baseline, request)
            if request.each:
                return drains.plan_each(_domains(baseline.supply, places, request.each), stop)
            return drains.plan(places, stop)

        return await self._plan(pb.PlanDrainResponse, state, budget, deadline, plan)

    async def make_room(
        self, request: pb.MakeRoomRequest, deadline: float | None
    ) -> pb.MakeRoomResponse:
        _check_sight()
        ask = await read_ask(request, self._workers)
        if len(ask.groups) != 1:
            raise InvalidRequestError.at("sdl", "it has several groups; give one as `group_spec`")
        if request.HasField("priority") and not request.preempt:
            raise InvalidRequestError.at("priority", "this goes only with `preempt`")
        state = self._clusters.get(request.cluster_name)
        freeable = state.view(Freeable)

        def plan(baseline: Baseline, stop: float) -> pb.MakeRoomResponse:
            if ask.devices:
                baseline.supply.restrict(ask.devices)
            return make_room(baseline, freeable, ask.groups[0], request, stop)

        response = await self._plan(pb.MakeRoomResponse, state, ask.budget, deadline, plan)
        response.warnings.extend(ask.warnings)
        return response

    async def explain_pod(
        self, request: pb.ExplainPodRequest, deadline: float | None
    ) -> pb.ExplainPodResponse:
        state, key = self._about_pods(request.cluster_name), request.pod
        if key and not _POD.fullmatch(key):
            raise InvalidRequestError.at("pod", "give NAMESPACE/NAME")
        stop = stop_time(budget_of(request), deadline)
        response, fit = pb.ExplainPodResponse(header=state.header()), GroupFit()
        supply, freeable, found = state.supply.frozen(), state.view(Freeable), list[GroupAdvice]()
        unreserved, terms = _unreserved(state, key), supply.terms

        def explain() -> list[PendingCause]:
            waiting = Waiting(supply.copy(), unreserved)
            if not key:
                return waiting.causes(stop)
            fit, seen, group = waiting.diagnose(key, share_of(stop, 3))
            found.append(GroupAdvice(fit=fit, out_of_time=group is not None))
            if group:
                advice = GroupAdvice(fit=fit)
                advise_moves(advice, seen, freeable, group, stop)
                advise(advice, seen, group, code.VERDICT_NO_FIT, (), stop)
                found.append(advice)
            return []

        if state.stale:
            report_stale(fit, key, state.why_stale())
        elif terms.usage_unknown or not terms.kubernetes or "Pod" in terms.kubernetes.forbidden:
            fit.name, fit.verdict = key, code.VERDICT_UNDECIDED
            add_reason(fit, code.REASON_CODE_FACT_UNKNOWN, _NO_PODS)
        elif (causes := await self._workers.search(explain, deadline, stop)) is not None:
            response.causes.extend(causes)
        elif not found:
            report_out_of_time(fit, key)
        # Should time run out, the verdict is still sent.
        response.groups.extend([GroupAdvice(fit=fit)] if fit.verdict else found[-1:])
        return response

    async def usage(
        self, request: pb.GetUsageRequest, deadline: float | None
    ) -> pb.GetUsageResponse:
        state, sees_pods = self._clusters.get(request.cluster_name), CALLER.get().sees_pods
        by = request.by or ("namespace" if sees_pods else "node")
        if not _BY.fullmatch(by):
            raise InvalidRequestError.at("by", "give namespace, workload, node or label:KEY")
        if by != "node":
            _check_sight()
        cpu = _at("cpu", parse_cpu, request.cpu or f"{gpu_states.CPU_PER_GPU}m")
        memory = _at("memory", parse_size, request.memory or str(gpu_states.MEMORY_PER_GPU))
        nodes = list(state.supply.nodes)
        response = pb.GetUsageResponse(header=state.header(), by=by)
        if state.stale:
            response.doubt = state.why_stale()
        elif state.info.usage_unknown:
            response.doubt = "the inventory does not say what is in use"

        def count() -> pb.GetUsageResponse:
            found = gpu_holders(nodes, namer(by))
            return pb.GetUsageResponse(
                holders=found[: limits.HOLDERS],
                more_holders=max(len(found) - limits.HOLDERS, 0),
                gpus=gpu_states.rooms(nodes, max(cpu, 1), max(memory, 1)),
            )

        if (counted := await self._workers.prepare(count, deadline)) is None:
            raise DeadlineExceededError("there was too little time to count the GPUs")
        response.MergeFrom(counted)
        return response

    def _about_pods(self, name: str) -> ClusterState:
        _check_sight()
        return self._clusters.get(name)

    async def _plan(
        self,
        kind: type[R],
        state: ClusterState,
        budget: float,
        deadline: float | None,
        plan: Callable[[Baseline, float], R],
    ) -> R:
        header, stop, fit = state.header(), stop_time(budget, deadline), GroupFit()
        frozen = state.supply.frozen()

        def search() -> tuple[R, Supply]:
            response = plan(baseline := Baseline(frozen.copy()), stop)
            for figure in baseline.figures:
                baseline.supply.table.row(figure)
            return response, baseline.supply

        if state.stale:
            report_stale(fit, "", state.why_stale())
        elif searched := await self._workers.search(search, deadline, stop):
            found, indexed = searched
            state.supply.adopt(indexed)
            found.header.CopyFrom(header)
            return found
        else:
            report_out_of_time(fit, "")
        return kind(verdict=fit.verdict, reasons=fit.reasons, header=header)


def _check_sight() -> None:
    if not CALLER.get().sees_pods:
        raise PermissionDeniedError(
            "the answer names pods: it needs credentials that are not limited to namespaces"
        )


def _at(field: str, read: Callable[[str], T], text: str) -> T:
    try:
        return read(text)
    except InvalidRequestError as error:
        raise InvalidRequestError.at(field, str(error)) from None


def _chosen(supply: Supply, request: pb.PlanDrainRequest) -> Collection[int]:
    if request.nodes and request.selector:
        raise InvalidRequestError.at("selector", "give nodes or a selector, not both")
    if request.nodes:
        return places_of(supply, request.nodes, "nodes")
    term = _at("selector", parse_selector, request.selector)
    if not (term or request.each):
        raise InvalidRequestError.at("nodes", "give some nodes, a selector, or `each`")
    if not (places := supply.select([Labelled(code.REASON_CODE_NODE_SELECTOR, "", (term,))])):
        raise InvalidRequestError.at("selector", "it matches no node")
    return set(places)


def _domains(supply: Supply, places: Collection[int], key: str) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for place in places:
        node = supply.nodes[place]
        value = node.name if key == "node" else node.labels.get(key)
        if value is not None and not traits.is_trait(key):
            found.setdefault(value, []).append(place)
    if not found:
        raise InvalidRequestError.at("each", f"give node, or a label; no node has {key[:80]!r}")
    return found


def _unreserved(state: ClusterState, key: str) -> dict[str, Supply | None]:
    """A reservation's own pods have the use of what it holds."""
    if not (held := state.reservations.current):
        return {}
    pods = state.supply.terms.objects.get(PendingPod.__name__, {})
    asked = filter(None, [pods.get(key)]) if key else pods.values()
    ids = sorted(held.keys() & {pod.pod_labels.get(RESERVATION_LABEL) for pod in asked})
    return {
        each: state.supply_without(each) if index < _RESERVATIONS_LIFTED else None
        for index, each in enumerate(ids)
    }
