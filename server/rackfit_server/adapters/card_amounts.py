"""Amounts that a node counts as one sum, though each replica's must be on a single card, or that
it counts under several names."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rackfit_common.quantities import MAX_AMOUNT
from rackfit_proto.rackfit.v1.fit_pb2 import REASON_CODE_FACT_UNKNOWN
from rackfit_server.adapters.claimed_cards import doubts_of_claims
from rackfit_server.hardware.accelerators import NEURON, NEURON_CORES, neuron_cores
from rackfit_server.model import traits
from rackfit_server.model.constraints import AtMost
from rackfit_server.model.groups import Cluster
from rackfit_server.model.labels import NOT_IN, Requirement
from rackfit_server.model.nodes import Node
from rackfit_server.model.workloads import Doubt, PodSet

# Each with the resource that counts its cards, if there is one.
_SUMMED = {
    "aliyun.com/gpu-mem": "aliyun.com/gpu-count",
    "volcano.sh/vgpu-memory": "",
    "volcano.sh/vgpu-cores": "",
}


def doubts_of_cards(pod_sets: Sequence[PodSet], cluster: Cluster) -> Iterator[Doubt]:
    yield from doubts_of_claims(pod_sets, cluster)
    yield from _doubts_of_neuron(pod_sets, cluster)
    for resource, counter in _SUMMED.items():
        if takers := [each for each in pod_sets if each.requests.get(resource)]:
            largest = max(each.requests[resource] for each in takers)
            others = sum(each.requests[resource] * each.replicas for each in takers) - largest
            unsure = frozenset(
                node.name
                for node in cluster.nodes
                if resource in node.free
                and not (counter and _has_a_card(node, resource, counter, largest, others))
            )
            elsewhere = (Requirement(traits.NAME, NOT_IN, unsure),)
            message = f"it needs its {resource} on one card, and nodes give only their totals"
            units = tuple(sorted({each.unit for each in takers}))
            yield Doubt.unless(REASON_CODE_FACT_UNKNOWN, message, units, elsewhere)


def _doubts_of_neuron(pod_sets: Sequence[PodSet], cluster: Cluster) -> Iterator[Doubt]:
    """Each name has its own count, so requests by two could be given the same cores."""
    takers = [each for each in pod_sets if not NEURON.isdisjoint(each.requests)]
    if len(NEURON.intersection(name for each in takers for name in each.requests)) < 2:
        return
    cores, room = Counter[str](), []
    for node in cluster.nodes:
        if own := neuron_cores(node.allocatable):
            cores |= Counter(own)
            room.append((node.name, node.free[NEURON_CORES]))
    message = "it asks for Neuron devices under several names, and may need the same cores twice"
    limit = AtMost(
        REASON_CODE_FACT_UNKNOWN, "Neuron cores", traits.NAME, "neuron", MAX_AMOUNT, 1, tuple(room)
    )
    for unit, each in {each.unit: each for each in takers}.items():
        if takes := sum(n * each.requests.get(name, 0) for name, n in cores.items()):
            within = limit._replace(takes=min(takes, MAX_AMOUNT))
            yield Doubt(REASON_CODE_FACT_UNKNOWN, message, (unit,), constraints=(within,))


def _has_a_card(node: Node, resource: str, counter: str, size: int, others: int) -> bool:
    """With room for `size`, wherever the present use and the `others` are."""
    cards = node.allocatable.get(counter, 1)
    return max(node.free[resource] - others, size) > cards * (size - 1)
