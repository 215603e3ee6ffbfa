"""Which hold a pod takes over from, and how much of it."""

from collections import Counter
from collections.abc import Callable, Iterable

from rackfit_common.quantities import MAX_AMOUNT
from rackfit_proto.rackfit.store.v1.records_pb2 import Progress
from rackfit_proto.rackfit.v1.cluster_pb2 import Claim
from rackfit_server.model.labels import NO_LABELS
from rackfit_server.model.nodes import Node
from rackfit_server.state.clock import SECOND
from rackfit_server.state.edits import PodClaim
from rackfit_server.state.holds.holding import Holding
from rackfit_server.state.holds.sizes import (
    chief,
    each_of,
    granted,
    in_use,
    is_unstated,
    offered,
    shows_use,
)

# Kubernetes gives whole seconds, from another machine's clock.
_BIND_TIME_SLACK = 2 * SECOND

Offer = Callable[[str], int]
"""How much of a resource a pod is known to use."""


def may_take(holding: Holding, claim: PodClaim) -> bool:
    earlier = 0 < claim.bind_time < holding.made - _BIND_TIME_SLACK
    return holding.is_for(claim.namespace) and not (earlier or claim.pod in holding.earlier_pods)


def likest_first(holding: Holding, among: list[int], claim: PodClaim, node: Node) -> list[int]:
    """A unit's holds on one node differ where its pods' labels or claims do."""
    if len(among) < 2:
        return among
    pods = (pod for pod in node.pods if (pod.namespace, pod.name) == (claim.namespace, claim.name))
    kinds = holding.likest(claim.unit_id, next((pod.labels for pod in pods), NO_LABELS))
    ranks = {kind: rank for rank, kind in enumerate(kinds)}
    return sorted(among, key=lambda index: ranks.get(holding.replica_of[index], len(ranks)))


def offer_of(claim: PodClaim, node: Node, others: Callable[[], Counter[str]]) -> Offer:
    """What is not known of a pod is believed up to the node's use, less that of `others`."""
    known = granted(claim, node)

    def offer(name: str) -> int:
        most = offered(dict(claim.requests), node, [name])[name]
        if claim.requests and not (is_unstated(name) and most):
            return most
        if name in known:
            return known[name]
        return in_use(node, name) - others()[name] if shows_use(node, name) else MAX_AMOUNT

    return offer


def taking(holding: Holding, among: Iterable[int], claim: Claim, offer: Offer) -> Progress | None:
    """The step by which a pod takes over from the first of these holds that it can."""
    for index in among:
        hold, left = holding.stored.holds[index], holding.left(index)
        if hold.unit_id != claim.unit_id:
            continue
        each = each_of(hold)
        taken = {name: min(size, left[name], max(offer(name), 0)) for name, size in each.items()}
        if any(taken[name] for name in chief(each)):
            made = holding.stored.create_time
            return Progress(create_time=made, hold=index, claim=claim, amounts=taken)
    return None


def retaking(holding: Holding, stored: Progress) -> Progress | None:
    """A step from the store. Two replicas may each have given one hold to a different pod."""
    claim = stored.claim
    chosen = [stored.hold] if stored.hold < len(holding.stored.holds) and stored.amounts else []
    among = [
        *chosen,
        *holding.on_node(claim.unit_id, claim.node),
        *holding.elsewhere(claim.unit_id),
    ]
    # A step has every size that its writer compared.
    return taking(holding, among, claim, lambda name: stored.amounts.get(name, MAX_AMOUNT))
