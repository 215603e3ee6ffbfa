"""A placement as the Hold that a reservation stores, and a Hold as an allocation."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import assert_never

from rackfit_common.free.cards import held_gpus, held_shares
from rackfit_common.free.shares import Grant
from rackfit_proto.rackfit.v1.cluster_pb2 import Amounts
from rackfit_proto.rackfit.v1.fit_pb2 import (
    REASON_CODE_FACT_UNKNOWN,
    REASON_CODE_NODE_SELECTOR,
    Placement,
)
from rackfit_proto.rackfit.v1.reservation_pb2 import Hold, NodeRules, Tolerated
from rackfit_server.adapters.allocations import (
    pod_of,
    read_allocation,
    read_selector,
    read_terms,
    selector_of,
    term_of,
)
from rackfit_server.model import traits
from rackfit_server.model.constraints import Apart, AtMost, Beside, Constraint, Same, Sliced, Spread
from rackfit_server.model.labels import Pods, PodTerm, Term
from rackfit_server.model.nodes import Allocation, Node
from rackfit_server.model.rdma import units_on
from rackfit_server.model.resources import CPU, DISK, MEMORY, PODS, RDMA, RDMA_AT
from rackfit_server.model.rules import Labelled, Rule, Tolerating, Toleration
from rackfit_server.model.terms import Terms
from rackfit_server.model.tiers import TIER, Tier, tree_of
from rackfit_server.model.topology import HYPER_NODES, joined, level_of, parts_of
from rackfit_server.model.workloads import PodSet

_IN_AMOUNTS = (CPU, MEMORY, DISK, RDMA, PODS)
_NOBODY = Allocation({})


def hold_of(
    pod_set: PodSet, node: Node, replicas: int, placement: Placement, first: int = 0
) -> Hold:
    """The placement may have several pod sets' replicas. These start at its `first`."""
    requests = pod_set.requests
    gpus = node.cards_behind(requests)[0] + (pod_set.gpus.each if pod_set.gpus else 0)
    return Hold(
        unit_id=pod_set.unit,
        node=node.name,
        replicas=replicas,
        each=Amounts(
            cpu_millis=requests.get(CPU, 0),
            memory_bytes=requests.get(MEMORY, 0),
            ephemeral_bytes=requests.get(DISK, 0),
            gpus=gpus,
            rdma_units=units_on(node, requests)
            + sum(requests.get(n, 0) for n in node.rdma_resources),
        ),
        pool_bytes=pod_set.pools,
        gpu=placement.gpu if gpus else None,
        device_ids=_device_ids(placement, gpus),
        resources={name: n for name, n in requests.items() if n and _is_other(name)},
        rdma_requests=placement.rdma.requests[first : first + replicas] if node.rails else (),
        shares=[
            Grant.of(each)._replace(replica=each.replica - first).message()
            for each in placement.shares
            if first <= each.replica < first + replicas
        ],
        pod=pod_of(pod_set) if pod_set.namespace else None,
    )


def tolerated_by(rules: Sequence[Rule]) -> Tolerated:
    tolerated = Tolerated()
    rule = next(each for each in reversed(rules) if isinstance(each, Tolerating))
    for key, value, effect, guards in rule.tolerations:
        if guards:
            tolerated.resources.append(guards)
        else:
            operator = "Exists" if value is None else ""
            tolerated.tolerations.add(key=key, operator=operator, value=value, effect=effect)
    return tolerated


def read_tolerated(tolerated: Tolerated) -> Tolerating:
    own = (
        Toleration(each.key, None if each.operator == "Exists" else each.value, each.effect)
        for each in tolerated.tolerations
    )
    return Tolerating((*own, *(Toleration("", guards=each) for each in tolerated.resources)))


def node_rules_of(pod_set: PodSet, terms: Terms) -> NodeRules:
    """Its rules about labels and pods, less the traits that its own pods may change."""
    kept = NodeRules(unscheduled=not pod_set.scheduled)
    for each in pod_set.constraints:
        match each:
            case Same() | Sliced() if all(_lasts(part, terms) for part in parts_of(each.key)):
                tie = kept.ties.add(labels=map(level_of, parts_of(each.key)), group=each.group)
                if isinstance(each, Sliced):
                    tie.slice_size, tie.exclusive = each.size, each.exclusive
            case Beside():
                kept.affinity.extend(map(term_of, each.terms))
            case Spread(pods=Pods() as pods):
                of_taints = any(isinstance(rule, Tolerating) for rule in each.among)
                kept.spreads.add(
                    term=term_of(PodTerm(each.key, pods)),
                    max_skew=each.skew,
                    min_domains=each.min_domains,
                    among=[_rule_of(r.terms) for r in each.among if isinstance(r, Labelled)],
                    tolerated=tolerated_by(each.among) if of_taints else None,
                )
            case Same() | Sliced() | Spread() | AtMost() | Apart():
                # Apart is kept in the hold's `pod`. The others are checked only as it is placed.
                pass
            case _:
                assert_never(each)
    for rule in pod_set.rules:
        if isinstance(rule, Labelled) and rule.code != REASON_CODE_FACT_UNKNOWN:
            any_of = [tuple(each for each in term if _is_kept(each.key)) for term in rule.terms]
            if all(any_of) and any(each.key != traits.NAME for term in any_of for each in term):
                kept.rules.append(_rule_of(any_of))
    return kept


def read_rules(kept: Iterable[NodeRules.Rule]) -> list[Labelled]:
    return [
        Labelled(REASON_CODE_NODE_SELECTOR, "", tuple(map(read_selector, rule.any_of)))
        for rule in kept
    ]


def read_constraints(kept: NodeRules, terms: Terms) -> Iterator[Constraint]:
    """With tiers as the cluster now has them. Anti-affinity is in a hold's `pod`."""
    for tie in kept.ties:
        parts = [_read_level(label, terms) for label in tie.labels]
        # Above its highest tier, Volcano has one more that holds every node.
        if parts := [p for p in parts if not isinstance(p, Tier) or p.number <= p.tree.top]:
            same = Same(0, "", joined(*parts), tie.group)
            yield Sliced(*same, tie.slice_size, tie.exclusive) if tie.slice_size else same
    if kept.affinity:
        yield Beside(0, "", tuple(read_terms(kept.affinity)))
    for each in kept.spreads:
        among: list[Rule] = [*read_rules(each.among)]
        among += [read_tolerated(each.tolerated)] * each.HasField("tolerated")
        for key, pods in read_terms([each.term]):
            yield Spread(0, "", key, pods, each.max_skew, tuple(among), each.min_domains)


def _rule_of(any_of: Iterable[Term]) -> NodeRules.Rule:
    return NodeRules.Rule(any_of=map(selector_of, any_of))


def _lasts(key: str, terms: Terms) -> bool:
    """A tier of HyperNodes that the request brings cannot be worked out again."""
    if isinstance(key, Tier):
        return key == _read_level(key.level, terms)
    return key != traits.NAME and _is_kept(key)


def _read_level(label: str, terms: Terms) -> str:
    """No node is in a tier that the cluster lacks."""
    hyper_nodes = label.startswith(TIER) and terms.objects.get(HYPER_NODES)
    return (hyper_nodes and tree_of(hyper_nodes).key(label)) or label


def _is_kept(key: str) -> bool:
    return key in traits.LASTING or not traits.is_trait(key)


def _device_ids(placement: Placement, gpus: int) -> Sequence[str]:
    """Where it has both whole GPUs and shares, just the first."""
    if not (gpus and placement.shares):
        return placement.device_ids
    shared = Counter(each.device_id for each in placement.shares)
    return list((Counter(placement.device_ids) - shared).elements())


def _is_other(resource: str) -> bool:
    return resource not in _IN_AMOUNTS and not resource.startswith(RDMA_AT)


def _held_rails(hold: Hold) -> Counter[str]:
    held = hold.rdma_requests[max(len(hold.rdma_requests) - hold.replicas, 0) :]
    return sum((Counter(each.resources) for each in held), Counter())


def read_pod(hold: Hold) -> Allocation:
    return read_allocation(hold.pod) if hold.HasField("pod") else _NOBODY


def read_hold(hold: Hold, node: Node) -> Allocation:
    """GPUs and RDMA count under their Kubernetes names too, however they were asked for."""
    each, names = hold.each, node.resource_names
    requests = {
        **hold.resources,
        CPU: each.cpu_millis,
        MEMORY: each.memory_bytes,
        DISK: each.ephemeral_bytes,
        RDMA: each.rdma_units,
        PODS: 1,
    }
    if RDMA in names and not node.rails:
        requests[names[RDMA]] = max(each.rdma_units, requests.get(names[RDMA], 0))
    cards = held_gpus(hold)
    if cards:
        sku, resources = cards.sku, node.gpu_resources
        if resources.isdisjoint(hold.resources):
            requests |= dict.fromkeys([names[sku]] if sku in names else resources, each.gpus)
    return read_pod(hold)._replace(
        requests=requests,
        replicas=hold.replicas,
        rails=_held_rails(hold),
        gpus=cards,
        grants=held_shares(hold, node.gpus.cards),
    )
