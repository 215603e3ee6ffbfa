"""Why a workload does not fit, in codes and in sentences."""

from collections.abc import Iterable, Iterator

from rackfit_common.quantities import approximate_bytes
from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_proto.rackfit.v1.fit_pb2 import GroupFit, Reason, ReasonCode
from rackfit_server.fit.engine import Decision
from rackfit_server.fit.explain import wording
from rackfit_server.fit.explain.blame import Blame
from rackfit_server.fit.explain.domains import name_domains
from rackfit_server.fit.explain.findings import Findings, RuledOut, examine, lack_code
from rackfit_server.fit.explain.parts import unmet_wants
from rackfit_server.fit.mixing import as_seen_by
from rackfit_server.fit.problem import problem_of
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.fit.supply.table import Table
from rackfit_server.model.resources import GPUS
from rackfit_server.model.terms import LEASED_IPS, Requirements, Terms
from rackfit_server.model.workloads import Obstacle, PodSet, Workload
from rackfit_server.words import duration, listed, plural


def add_reasons(fit: GroupFit, refusal: Decision) -> None:
    """Add every obstacle that stands by itself. If none does, the pod sets conflict."""
    supply, workload = refusal.supply, refusal.workload
    terms, required = supply.terms, workload.requirements
    short = terms.short_of(workload.in_pools())
    for cause, message, units in (
        *workload.obstacles,
        *(_unmet(terms, required) if required else ()),
        *(_short_pool(terms, workload, name, need) for name, need in short.items()),
    ):
        add_reason(fit, cause, message, workload, units)
    missing = short.keys() - terms.pools.keys()
    sets = workload.pod_sets
    # The pod sets of one unit differ only in ways that its author did not write.
    alone = {findings.pod_set.unit: findings for findings in _unfit_alone(refusal)}
    for _, findings in sorted(alone.items()):
        _pod_set(fit, _as_seen_alone(supply, findings.pod_set), workload, findings, missing)
    for pod_set in {each.unit: each for each in sets if each.wants}.values():
        if unmet := unmet_wants(supply, pod_set, pod_set.unit not in alone):
            reason = add_reason(fit, unmet.code, unmet.message, workload, [pod_set.unit])
            if unmet.nodes:
                reason.exclusions.add(
                    code=reason.code, nodes=unmet.nodes, nearest_node=unmet.nearest
                )
    if not fit.reasons:
        cause, message, units = Blame(supply, workload).conflict()
        name_domains(add_reason(fit, cause, message, workload, units), supply, workload)


def _unfit_alone(refusal: Decision) -> Iterator[Findings]:
    seen, problem = refusal.supply, refusal.problem
    sets = problem.pod_sets if problem else refusal.workload.pod_sets
    for which, pod_set in enumerate(sets):
        if (own := _as_seen_alone(refusal.supply, pod_set)) is not seen or not problem:
            seen, problem = own, problem_of(own, sets)
        if findings := examine(problem, which):
            yield findings


def _as_seen_alone(supply: Supply, pod_set: PodSet) -> Supply:
    """To a pod set that mixes kinds of GPU, all those that it accepts are one."""
    return as_seen_by(supply, [pod_set]) if pod_set.gpus and pod_set.gpus.mixed else supply


def add_reason(
    fit: GroupFit,
    cause: int,
    message: str,
    workload: Workload | None = None,
    units: Iterable[int] = (),
) -> Reason:
    reason = fit.reasons.add()
    reason.code = ReasonCode.ValueType(cause)
    if workload and (ids := sorted(set(units))):
        for unit in ids:
            reason.unit_ids.append(unit)
            if unit in workload.names:
                reason.services.extend(workload.names[unit])
        message = f"{wording.names_of(workload, ids)}: {message}"
    reason.message = message
    return reason


def _unmet(terms: Terms, required: Requirements) -> Iterator[Obstacle]:
    if not terms.gives_notice(required):
        offered = duration(terms.notice) if terms.notice else "none"
        asked = f"it needs a reclamation window of {duration(required.notice)}"
        message = f"{asked}; the provider offers {offered}"
        yield Obstacle(code.REASON_CODE_RECLAMATION_WINDOW, message)
    if (provider := terms.provider) is None:
        return
    for need in provider.incapable(required):
        message = f"the provider does not declare {need}"
        yield Obstacle(code.REASON_CODE_CAPABILITY_MISSING, message, (need.unit,))
    if undeclared := [f"{key}={value}" for key, value in provider.undeclared(required)]:
        message = f"the provider does not declare {listed(undeclared)}"
        yield Obstacle(code.REASON_CODE_ATTRIBUTE_MISSING, message)
    for auditors in provider.unsigned(required):
        message = f"the required attributes are not signed by {listed(auditors, 'or')}"
        yield Obstacle(code.REASON_CODE_SIGNATURE_MISSING, message)


def _short_pool(terms: Terms, workload: Workload, name: str, need: int) -> Obstacle:
    free, unreported = terms.pools.get(name), code.REASON_CODE_NOT_REPORTED
    if name == LEASED_IPS:
        wanted = f"the group needs {plural(need, 'leased IP')}"
        if free is None:
            return Obstacle(code.REASON_CODE_NO_LEASED_IPS, f"{wanted}; the cluster leases none")
        if name in terms.unreported:
            return Obstacle(unreported, f"{wanted}; their number is not reported")
        return Obstacle(code.REASON_CODE_LEASED_IPS_BUSY, f"{wanted}, with {free} free")
    if free is None:
        cause, message = code.REASON_CODE_NO_SUCH_POOL, f"there is no storage pool of class {name}"
    elif name in terms.unreported:
        cause, message = unreported, f"the size of pool {name} is not reported"
    else:
        cause = code.REASON_CODE_POOL_FULL
        needed, left, lack = map(approximate_bytes, (need, free, need - free))
        message = f"pool {name} has {left} free and the volumes need {needed}: it lacks {lack}"
    classes = f"the cluster's pools: {listed(sorted(filter(None, terms.pools)))}"
    users = tuple(each.unit for each in workload.pod_sets if name in each.pools)
    return Obstacle(cause, f"{message} ({classes})", users)


def _pod_set(
    fit: GroupFit, supply: Supply, workload: Workload, findings: Findings, missing: set[str]
) -> None:
    table, pod_set, (cause, lacked) = supply.table, findings.pod_set, findings.main_cause()
    if cause == code.REASON_CODE_NO_NODE_WITH_CLASS and not missing.isdisjoint(pod_set.pools):
        return
    if blamed := findings.sums.suitable and Blame(supply, workload).other_pods(findings):
        cause, message, _ = blamed
    else:
        message = wording.headline(table, findings, cause, lacked)
    reason = add_reason(fit, cause, message, workload, [pod_set.unit])
    name_domains(reason, supply, workload)
    parts = [_exclude(reason, table, pod_set, found) for found in findings.ruled_out]
    told = set()
    for shortfall in findings.shortfalls:
        resource, lack = shortfall.resource, shortfall.found
        if not lack.nodes:
            continue
        # Beside evicted pods, the same GPUs are counted in two ways.
        gist = lack_code(resource), lack.nodes, lack.nearest, lack.lacking
        if not (resource == GPUS and gist in told):
            told.add(gist)
            exclusion = reason.exclusions.add()
            exclusion.code, exclusion.nodes = ReasonCode.ValueType(gist[0]), lack.nodes
            exclusion.resource, exclusion.lacking = resource, lack.lacking
            exclusion.nearest_node = table.nodes[lack.nearest].name
            parts.append(wording.short(table, shortfall))
    if findings.unreported:
        parts.append(_exclude(reason, table, pod_set, findings.unreported))
    if parts:
        reason.message += f". Of {plural(len(table.nodes), 'node')}: {'; '.join(parts)}"


def _exclude(reason: Reason, table: Table, pod_set: PodSet, found: RuledOut) -> str:
    """Add an exclusion, and give its words."""
    exclusion = reason.exclusions.add()
    exclusion.code, exclusion.nodes = ReasonCode.ValueType(found.code), found.nodes
    exclusion.nearest_node = table.nodes[found.examples[0]].name
    return wording.ruled_out(table, pod_set, found)
