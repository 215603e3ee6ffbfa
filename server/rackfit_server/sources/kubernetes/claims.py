"""What pods' resource claims hold, and where it is not known what claims have or could have."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from rackfit_common.quantities import MAX_AMOUNT
from rackfit_proto.rackfit.v1.cluster_pb2 import Allocation
from rackfit_server.kubernetes.devices import consumed_by
from rackfit_server.kubernetes.objects import DEVICE_KINDS, ResourceClaim, ResourceSlice
from rackfit_server.sources.kubernetes.claimable import is_gpu_driver
from rackfit_server.sources.kubernetes.digests import Digests
from rackfit_server.sources.kubernetes.nodes import Machine
from rackfit_server.sources.kubernetes.pods import PodUsage
from rackfit_server.sources.kubernetes.slices import Slices

_NO_CLAIMS = "its pods have ResourceClaims that the inventory does not give"
_NO_SLICES = "it may have GPUs for claims, and the inventory gives no ResourceSlices"


class _Sight(NamedTuple):
    """What is seen of Dynamic Resource Allocation in the cluster as a whole."""

    lacks_claims: bool = False
    lacks_slices: bool = False
    slices_refused: bool = False
    in_use: bool = False


class Claims:
    def __init__(self, kept: Digests, slices: Slices) -> None:
        self._kept, self._slices, self._sight = kept, slices, _Sight()
        self.dra_pods = 0

    def look_again(self) -> bool:
        """Whether the doubt about any node may have changed."""
        kept, before = self._kept, self._sight
        refused = kept.is_unseen(ResourceSlice)
        lacks_slices = refused or ResourceSlice in kept.unlisted
        has_objects = any(kept.of[kind] for kind in DEVICE_KINDS)
        in_use = lacks_slices and bool(self.dra_pods or (refused and has_objects))
        self._sight = _Sight(ResourceClaim in kept.unlisted, lacks_slices, refused, in_use)
        return self._sight != before

    def with_devices(self, pod: PodUsage) -> PodUsage:
        stock, ids = self._slices.stock(pod.node), set[str]()
        consumed = Counter[str]()
        for key in pod.resource_claims:
            claim = self._kept.facts(ResourceClaim, key)
            results = claim.taken if claim else ()
            ids.update([f"{each.driver}/{each.pool}/{each.device}" for each in results] or [""])
            consumed.update({name: math.ceil(n) for name, n in consumed_by(results).items()})
        # The node is not described again when other devices than its own are claimed.
        own = ids.intersection(each.listed.id for each in stock.devices) if stock else set()
        more = Allocation(
            claimed_devices=sorted(own) + [""] * (own != ids),
            claimed_capacity={name: min(n, MAX_AMOUNT) for name, n in consumed.items()},
        ).SerializeToString(deterministic=True)
        return pod._replace(allocation=pod.allocation + more)

    def doubt(self, machine: Machine, pods: Iterable[PodUsage]) -> str:
        node, sight = machine.facts.name, self._sight
        unknown = [p for p in pods if p.resource_claims and not self._knows_claims_of(p)]
        if self._slices.stock(node):
            return _NO_CLAIMS if unknown else ""
        if not sight.lacks_slices:
            return ""
        # A pod that has its GPUs from a plugin claims something else, such as a network.
        held = any(set(machine.gpus.resources).isdisjoint(pod.requests or ()) for pod in unknown)
        held |= any(map(is_gpu_driver, self._slices.claimed_drivers(node)))
        suspected = sight.in_use or sight.slices_refused
        return _NO_SLICES if held or (suspected and machine.may_hide_gpus(sight.in_use)) else ""

    def _knows_claims_of(self, pod: PodUsage) -> bool:
        facts, listed = self._kept.facts, not self._sight.lacks_claims
        return all(facts(ResourceClaim, key) if key else listed for key in pod.resource_claims)
