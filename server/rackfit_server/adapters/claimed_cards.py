"""What resource claims change for pods that ask for GPUs without one."""

from collections.abc import Iterator, Sequence

from rackfit_proto.rackfit.v1.fit_pb2 import REASON_CODE_FACT_UNKNOWN, REASON_CODE_RESOURCE_CLAIM
from rackfit_server.model import traits
from rackfit_server.model.groups import Cluster, having
from rackfit_server.model.labels import ABSENT, Requirement
from rackfit_server.model.resources import GPU_RESOURCE
from rackfit_server.model.rules import Labelled
from rackfit_server.model.workloads import Doubt, PodSet

_BY_PLUGIN = Labelled(
    REASON_CODE_RESOURCE_CLAIM,
    "GPUs that a pod can have without a resource claim",
    ((Requirement(traits.CARDS_BY_CLAIM, ABSENT),),),
)
_SURE = (Requirement(traits.CARDS_MAY_BE_CLAIMED, ABSENT),)
_MAY_BE_CLAIMED = (
    "it needs nodes whose GPUs resource claims may hold, or alone can ask for; "
    "the inventory must give resourceclaims and resourceslices"
)


def beside_claims(pod_set: PodSet, is_akash: bool, cluster: Cluster, doubts: list[Doubt]) -> PodSet:
    """For a unit that asks for GPUs by no resource's name. A provider's pods will name one."""
    if not (pod_set.gpus or pod_set.wants):
        return pod_set
    if cluster.has_label(traits.CARDS_MAY_BE_CLAIMED):
        doubts.append(_doubt(pod_set, is_akash, cluster))
    if is_akash and not _maps_gpus(cluster) and cluster.has_label(traits.CARDS_BY_CLAIM):
        return pod_set._replace(rules=(_BY_PLUGIN, *pod_set.rules))
    return pod_set


def doubts_of_claims(pod_sets: Sequence[PodSet], cluster: Cluster) -> Iterator[Doubt]:
    """For those that ask by a resource's name."""
    for each in pod_sets if cluster.has_label(traits.CARDS_MAY_BE_CLAIMED) else ():
        if any(map(GPU_RESOURCE.fullmatch, each.requests)):
            yield _doubt(each, True, cluster)


def _doubt(pod_set: PodSet, by_name: bool, cluster: Cluster) -> Doubt:
    doubt = Doubt.unless(REASON_CODE_FACT_UNKNOWN, _MAY_BE_CLAIMED, (pod_set.unit,), _SURE)
    known = cluster.terms.kubernetes
    if by_name and known and "DeviceClass" in known.listed and not _maps_gpus(cluster):
        return doubt
    rest, nodes = pod_set.less_gpus().requests.items(), cluster.nodes
    unseen = (nodes[place] for place in having(cluster, traits.SLICES_UNSEEN, *pod_set.rules))
    has_room = any(all(n <= max(node.free_of(name), 0) for name, n in rest) for node in unseen)
    return doubt._replace(more_gpus=has_room)


def _maps_gpus(cluster: Cluster) -> bool:
    """Only through a class can a vendor's resource be given cards that no plugin offers."""
    classes = cluster.terms.objects.get("DeviceClass", {}).values()
    return any(GPU_RESOURCE.fullmatch(each.spec.extended_resource_name) for each in classes)
