"""Pod sets that may mix kinds of GPU."""

from collections.abc import Sequence
from typing import NamedTuple

from rackfit_proto.rackfit.v1.fit_pb2 import REASON_CODE_FACT_UNKNOWN, REASON_CODE_UNITS_CONFLICT
from rackfit_server.fit.supply.masks import skus_of
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.hardware.skus import Sku
from rackfit_server.model import traits
from rackfit_server.model.cards import Whole
from rackfit_server.model.constraints import AtMost
from rackfit_server.model.filters import Filter
from rackfit_server.model.nodes import Node
from rackfit_server.model.parts import Choice, Want, Wants
from rackfit_server.model.resources import GPUS
from rackfit_server.model.workloads import Doubt, PodSet, Workload
from rackfit_server.words import plural

BUSY_UNKNOWN = Doubt(
    REASON_CODE_FACT_UNKNOWN, "it turns on which cards are busy on nodes with several kinds of GPU"
)
_MOST_UNIONS = 64


def as_seen_by(supply: Supply, pod_sets: Sequence[PodSet]) -> Supply:
    """With the SKUs that they all treat alike as one kind."""
    mixed = {each.gpus._replace(each=1) for each in pod_sets if each.gpus and each.gpus.mixed}
    return supply.mixing(tuple(sorted(mixed)))


def could_split(supply: Supply) -> bool:
    """Whether some node still has two kinds that one pod set accepts. The kernel tries only one."""
    requests = supply.table.view.mixing
    return any(
        len({tuple(r.accepts(sku) for r in requests) for sku in skus if request.accepts(sku)}) > 1
        for skus in supply.table.labels.present(skus_of)
        for request in requests
    )


def card_by_card(supply: Supply, workload: Workload) -> Workload:
    """The same question, with each card a choice of its own."""
    present = sorted(supply.table.skus())

    def wanting(pod_set: PodSet) -> PodSet:
        if not (gpus := pod_set.gpus):
            return pod_set
        choice = Choice(GPUS, Whole(tuple(filter(gpus.accepts, present))), gpus.each)
        wants = Wants((Want(plural(gpus.each, "GPU"), (choice,)),), allowed=supply.allowed)
        return pod_set._replace(gpus=None, wants=wants)

    return workload._replace(pod_sets=list(map(wanting, workload.pod_sets)))


def hides_busy_cards(supply: Supply) -> bool:
    """Whether some node's busy cards could be of any kind, so that each kind is charged for all."""
    return any(
        sum(offer.free for offer in node.gpus.offers()) < node.gpus.offer(skus, None).free
        for node in supply.nodes
        if len(skus := node.gpus.skus) > 1
    )


def by_unions(supply: Supply, workload: Workload) -> Workload | None:
    """The same question, whichever cards are busy, or None if it has too many unions.

    By Hall's theorem the cards go round if, for each union of what pod sets accept, those that
    accept nothing else ask no more than the node has free of it.
    """
    present = supply.table.skus()
    requests = {each.gpus for each in workload.pod_sets if each.gpus}
    accepted = {request: frozenset(filter(request.accepts, present)) for request in requests}
    unions = set(accepted.values())
    for skus in set(accepted.values()):
        unions |= {skus | other for other in unions}
        if len(unions) > _MOST_UNIONS:
            return None
    limits = {}
    for union in sorted(unions, key=sorted):
        among = _Among(union)
        limits[union] = tuple((n.name, _free(n, among, supply.allowed)) for n in supply.nodes)

    def of_any(pod_set: PodSet) -> PodSet:
        if not (gpus := pod_set.gpus):
            return pod_set
        code, subject = REASON_CODE_UNITS_CONFLICT, "the free GPUs that it accepts"
        within = [
            AtMost(code, subject, traits.NAME, f"union {number}", 0, gpus.each, free)
            for number, (union, free) in enumerate(limits.items())
            if accepted[gpus] <= union
        ]
        widest = max(unions, key=len)
        any_card = gpus._replace(alternatives=tuple(sorted(widest)))
        return pod_set._replace(gpus=any_card, constraints=(*pod_set.constraints, *within))

    return workload._replace(pod_sets=list(map(of_any, workload.pod_sets)))


def names_mixed_cards(node: Node) -> bool:
    """A placement there says which cards it takes, which `by_unions` does not choose."""
    return node.gpus.named and len(node.gpus.skus) > 1


class _Among(NamedTuple):
    skus: frozenset[Sku]

    def accepts(self, sku: Sku) -> bool:
        return sku in self.skus


def _free(node: Node, among: _Among, allowed: Filter | None) -> int:
    offers = node.gpus.offers((allowed, [among]))
    return sum(offer.free for offer in offers if among.skus.issuperset(offer.kind))
