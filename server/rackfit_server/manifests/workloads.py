"""A file's templates as one cluster would admit them."""

from collections.abc import Mapping

from rackfit_common import limits
from rackfit_common.quantities import MAX_AMOUNT
from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_server.adapters.card_amounts import doubts_of_cards
from rackfit_server.adapters.unlisted import doubts_of_unlisted
from rackfit_server.kubernetes.objects import Pod
from rackfit_server.kubernetes.requests import pod_requests
from rackfit_server.manifests import hami, node_rules, pod_rules, unknowns
from rackfit_server.manifests.admission import admit, check_namespace
from rackfit_server.manifests.context import Context
from rackfit_server.manifests.drafts import Draft, drafts_of
from rackfit_server.manifests.phases import phases_of
from rackfit_server.manifests.quotas import check_quotas
from rackfit_server.manifests.resource_claims.binding import add_resource_claims, choose_allocators
from rackfit_server.manifests.templates import Template
from rackfit_server.manifests.topology.bonds import is_steered
from rackfit_server.manifests.topology.slicing import tied, with_exclusive_labels
from rackfit_server.manifests.volumes.binding import add_volumes
from rackfit_server.model import traits
from rackfit_server.model.constraints import AtMost
from rackfit_server.model.parts import Wants
from rackfit_server.model.resources import DISK, PODS, VOLUMES
from rackfit_server.model.rules import Rule
from rackfit_server.model.workloads import PodSet, Workload


def workload_of(
    name: str, templates: Mapping[int, Template], checked: bool, context: Context
) -> Workload:
    """`checked` says that the figures are still those that were validated as the file was read."""
    admitted: dict[int, Template] = {}
    eligible: dict[int, list[Rule]] = {}
    namespaces: dict[str, list[int]] = {}
    has_hami = hami.is_installed(context)
    for unit, template in templates.items():
        if template.on_every_node:
            eligible[unit], count = _eligible(unit, template, context)
            template = template._replace(size=count)
        if template.stored:
            admitted[unit] = template
        elif template.pods:
            valid = checked and bool(template.path)
            spec = admit(template.spec, template.namespace, context, (unit,), valid)
            spec = hami.with_default_gpus(spec) if has_hami else spec
            admitted[unit] = template._replace(spec=spec)
            namespaces.setdefault(template.namespace, []).append(unit)
            context.notes.update(dict.fromkeys(template.notes))
    context.phases = phases_of(admitted, context)
    drafts = drafts_of(with_exclusive_labels(admitted), context)
    choose_allocators(drafts, context)
    has_claims = any(draft.named_claims or draft.own_claims for draft in drafts)
    claims = add_volumes(drafts, context) if has_claims else []
    add_resource_claims(drafts, context)
    for namespace, units in namespaces.items():
        check_namespace(namespace, context, tuple(units))
        own = [draft for draft in drafts if draft.unit in units]
        made = [claim for claim in claims if not {*claim.units}.isdisjoint(units)]
        check_quotas(namespace, own, made, context)
    if context.is_forbidden(Pod):
        message = "it turns on the rules and ports of running pods, which the inventory withholds"
        context.unknown_fact(message, tuple(admitted))
    drafts = tied(drafts, context)
    pod_rules.avoid_named_pods(drafts, context)
    pod_sets = [_pod_set(each, eligible.get(each.unit), context) for each in drafts]
    if len(pod_sets) > limits.POD_SETS or (
        len({resource for each in pod_sets for resource in each.requests}) > limits.RESOURCES
    ):
        message = f"it names over {limits.RESOURCES} resources, or {limits.POD_SETS:,} kinds of pod"
        context.unknown_rule(message, ())
        pod_sets, context.phases = [], []
    if context.cluster.has_label(traits.UNLISTED_PODS):
        context.doubts |= dict.fromkeys(doubts_of_unlisted(pod_sets, context.cluster))
    return Workload(
        name,
        pod_sets,
        {unit: [template.name] for unit, template in templates.items()},
        obstacles=list(context.obstacles),
        doubts=[*context.doubts, *doubts_of_cards(pod_sets, context.cluster)],
        notes=list(context.notes),
        phases=context.phases,
        one_at_a_time=not all(is_steered(each.bonds) for each in admitted.values()),
        pinned=[unit for unit, each in admitted.items() if unit in eligible or each.spec.node_name],
    )


def _eligible(unit: int, template: Template, context: Context) -> tuple[list[Rule], int]:
    """The nodes that a DaemonSet's controller picks, by the template as it is written."""
    spec = template.spec
    taints = node_rules.tolerating(template, context)
    service, _ = node_rules.opening(spec, taints, context)
    rules: list[Rule] = [*node_rules.named_node(spec), *node_rules.selecting(spec), service, taints]
    if not context.has_labels and any(map(unknowns.needs_labels, rules)):
        unknowns.doubt_labels(context, unit)
        return rules, 0
    count = len(context.cluster.select(rules))
    if not count:
        context.notes[f"{template.name} has no eligible node, and so makes no pods"] = None
    return rules, count


def _pod_set(draft: Draft, eligible: list[Rule] | None, context: Context) -> PodSet:
    template, spec = draft.template, draft.template.spec
    requests = {name: n for name, n in pod_requests(spec).items() if name not in draft.served}
    for name, more in draft.requests.items():
        requests[name] = requests.get(name, 0) + more
    requests |= {VOLUMES + name: requests[DISK] for name in draft.disk_classes}
    # Devices are the scarcest.
    order = sorted(requests, key=lambda name: "/" not in name)
    draft.requests = {name: min(requests[name], MAX_AMOUNT) for name in order} | {PODS: 1}
    selected = node_rules.selecting(spec)
    taints = node_rules.tolerating(template, context)
    draft.rules[:0] = [*node_rules.named_node(spec), *selected]
    pod_rules.add_ports(draft)
    if not (spec.node_name or draft.blurred):
        pod_rules.add_anti_affinity(draft, context)
        pod_rules.add_affinity(draft, context)
        if spec.topology_spread_constraints:
            pod_rules.add_spread(draft, selected, taints, context)
    opening = node_rules.opening(spec, taints, context)
    if eligible is not None:
        draft.rules += [
            rule for rule in eligible if rule not in draft.rules and rule not in opening
        ]
        reason = code.REASON_CODE_POD_ANTI_AFFINITY
        once = AtMost(reason, "one pod on each eligible node", traits.NAME, f"daemon {draft.unit}")
        draft.constraints.append(once)
    hami.add_cards(draft, context)
    unknowns.set_aside_unknown_rules(draft, context)
    if not context.has_labels:
        unknowns.set_aside_labels(draft, context)
    most = limits.RULES - len(opening)
    if len(draft.rules) > most:
        message = f"it has over {most} rules about nodes, and not all were checked"
        context.unknown_rule(message, (draft.unit,))
    wants = Wants(tuple(draft.wants), tuple(draft.ties), draft.allowed, gpus=draft.wants_gpus)
    return PodSet(
        draft.unit,
        draft.pods,
        draft.requests,
        (*draft.rules[:most], *opening),
        tuple(draft.constraints),
        namespace=template.namespace,
        labels=draft.labels,
        priority=spec.priority or 0,
        scheduled=not spec.node_name,
        wants=wants if wants.each else None,
        prefers=tuple(draft.prefers),
    )
