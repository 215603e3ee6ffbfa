"""What is said of a search for room."""

import time

from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_proto.rackfit.v1.fit_pb2 import GroupFit
from rackfit_proto.rackfit.v1.service_pb2 import MakeRoomRequest, MakeRoomResponse
from rackfit_server.fit.engine import decide
from rackfit_server.fit.explain.reasons import add_reason
from rackfit_server.fit.explain.report import report, report_out_of_time
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.kubernetes.objects import PriorityClass
from rackfit_server.manifests import Manifest
from rackfit_server.manifests.context import Context
from rackfit_server.model.groups import Group
from rackfit_server.model.workloads import Workload
from rackfit_server.plans.baseline import Baseline
from rackfit_server.plans.commands import Script, notes_on_steering
from rackfit_server.plans.obstruction import in_the_way
from rackfit_server.plans.room.choice import Choice
from rackfit_server.plans.room.freeable import Freeable
from rackfit_server.plans.room.movers import Bar
from rackfit_server.plans.room.search import Plan, Search
from rackfit_server.plans.steps import steps_of
from rackfit_server.words import listed
from rackfit_server.work.deadlines import share_of

_MOST_CAUSES = 8
_NEVER = "nothing is preempted, since the preemptionPolicy of its pods is Never"
_TANGLED = (
    "Some of these pods can start only once others have gone. The commands evict them together, "
    "and the scheduler may then place them otherwise."
)
_NEVER_PREEMPTED = (
    "the scheduler preempts no pod for its claims' devices, so scale the owner down first, or a "
    "replacement may take them back"
)
# No lack of these is the doing of the pods that are running.
_WHATEVER_RUNS = (
    *(code.REASON_CODE_NO_NODES, code.REASON_CODE_NO_SUCH_GPU, code.REASON_CODE_TOO_FEW_GPUS),
    *(code.REASON_CODE_NO_SUCH_CPU, code.REASON_CODE_NO_SUCH_RESOURCE, code.REASON_CODE_NO_RDMA),
    *(code.REASON_CODE_NODE_SELECTOR, code.REASON_CODE_TAINTED, code.REASON_CODE_OUT_OF_SERVICE),
)


def make_room(
    baseline: Baseline, freeable: Freeable, group: Group, request: MakeRoomRequest, deadline: float
) -> MakeRoomResponse:
    """Only `preempt` and `priority` are read from the request."""
    supply, fit, response = baseline.supply, GroupFit(), MakeRoomResponse()
    workload = group.workload(supply)
    as_it_is = decide(supply, workload, share_of(deadline, 2))
    if as_it_is.verdict != code.VERDICT_NO_FIT or _is_barred(baseline, workload):
        report(fit, as_it_is)
        response.proven = fit.verdict != code.VERDICT_UNDECIDED
    else:
        below = request.priority if request.HasField("priority") else None
        if request.preempt and below is None:
            below = _ceiling(supply, group, workload)
            response.notes.extend([_NEVER] if below is None else [])
        search = Search(baseline, freeable, group, workload)
        choice = Choice(search, below)
        # The rest of the time is for putting the moves in order.
        choice.run(deadline - (deadline - time.monotonic()) / 10)
        sure = choice.is_proven()
        if choice.best:
            _tell_plan(response, fit, search, choice.best, deadline)
        else:
            # Other questions have been put to the supply since.
            report(fit, as_it_is._replace(problem=None))
            _tell_none(fit, search, sure, choice.finished and not search.left_open, below)
        response.proven = sure and fit.verdict != code.VERDICT_UNDECIDED
    response.verdict = fit.verdict
    response.placements.extend(fit.placements)
    response.reasons.extend(fit.reasons)
    response.notes.extend(fit.notes)
    return response


def _is_barred(baseline: Baseline, workload: Workload) -> bool:
    terms = baseline.supply.terms
    short = terms.short_of(workload.in_pools()) or not terms.meet(workload.requirements)
    return bool(short or workload.obstacles)


def _ceiling(supply: Supply, group: Group, workload: Workload) -> int | None:
    """The priority that its victims must be under, or None if it preempts none."""
    if isinstance(group, Manifest):
        context = Context(supply, group.objects)
        usual = [each for each in context.all(PriorityClass) if each.global_default]
        for spec in (template.spec for template in group.templates):
            name = spec.priority_class_name
            classes = [context.get(PriorityClass, name)] if name else usual
            if any(each and each.preemption_policy == "Never" for each in (spec, *classes)):
                return None
    return min(each.priority for each in workload.pod_sets)


def _tell_plan(
    response: MakeRoomResponse, fit: GroupFit, search: Search, plan: Plan, deadline: float
) -> None:
    baseline, budgets, lifted = search.baseline, search.movers.budgets, [*plan.moves, *plan.dropped]
    doubts = [*(d for d in search.workload.doubts if not d.avoidable), *budgets.doubts(lifted)]
    if doubts:
        report(fit, plan.fit._replace(verdict=code.VERDICT_UNDECIDED, doubts=doubts))
    else:
        report(fit, plan.fit)
    sources = {spot.place for spot in lifted}
    for placement in fit.placements:
        # Which whole cards a pod leaves is not known.
        if baseline.supply.index[placement.node] in sources:
            placement.ClearField("device_ids")
    steps = steps_of(baseline, plan.fit, plan.moves, plan.dropped, (), deadline)
    response.moves.extend(baseline.move(*m) for m in steps.moves.items())
    response.evictions.extend(baseline.move(spot, None) for spot in sorted(plan.dropped))
    fit.notes.extend([*budgets.notes(lifted), *notes_on_steering(baseline, plan.moves)])
    if steps.together:
        fit.notes.append(_TANGLED)
    if losing := [baseline.key(spot) for spot in sorted(lifted) if baseline.has_local_data(spot)]:
        fit.notes.append(f"{listed(losing)}: what is in emptyDir volumes is lost")
    if claiming := [baseline.key(s) for s in sorted(plan.dropped) if baseline.pod(s).claimed]:
        fit.notes.append(f"{listed(claiming)}: {_NEVER_PREEMPTED}")
    if fit.verdict == code.VERDICT_FITS:
        script = Script(baseline)
        used = (baseline.supply.index[each.node] for each in fit.placements)
        script.carry_out(steps, sorted(plan.dropped), {*sources, *used})
        response.commands.extend(script.lines())


def _tell_none(fit: GroupFit, search: Search, sure: bool, in_time: bool, below: int | None) -> None:
    """`fit` has the reasons why it does not fit as things are."""
    baseline, movers, now = search.baseline, search.movers, GroupFit()
    now.CopyFrom(fit)
    if any(reason.code in _WHATEVER_RUNS for reason in now.reasons):
        return
    del fit.reasons[:]
    unlisted = baseline.unlisted(range(len(baseline.nodes)))
    if sure and not unlisted:
        message = "no pods can be moved so that it fits and each of them still has a place"
        if below is not None:
            message += f", even with those of priority under {below} preempted"
        add_reason(fit, code.REASON_CODE_NO_PLAN, message)
    else:
        fit.verdict = code.VERDICT_UNDECIDED
        if not in_time:
            report_out_of_time(fit, fit.name)
        doubts = [*unlisted, *movers.doubts, *search.doubts]
        for doubt in doubts[:_MOST_CAUSES]:
            add_reason(fit, doubt.code, doubt.message)
    fit.reasons.extend(now.reasons)
    staying: dict[Bar, list[str]] = {}
    for spot, _ in in_the_way(baseline, search.workload, now):
        if bar := movers.why_it_stays(spot):
            staying.setdefault(bar, []).append(baseline.key(spot))
    for (cause, message), pods in list(staying.items())[:_MOST_CAUSES]:
        add_reason(fit, cause, f"{listed(pods)} must stay: {message}").services.extend(pods)
