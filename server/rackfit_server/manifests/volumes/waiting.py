"""Claims that get a volume only when their first pod gets a node."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from operator import attrgetter
from typing import NamedTuple

from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_server.kubernetes.annotations import SELECTED_NODE
from rackfit_server.kubernetes.objects import PersistentVolume, StorageClass
from rackfit_server.kubernetes.selectors import EVERYWHERE, Terms
from rackfit_server.kubernetes.storage import LOCAL_PATH, provisions
from rackfit_server.manifests.context import Context
from rackfit_server.manifests.drafts import Draft
from rackfit_server.manifests.volumes.claims import Claim
from rackfit_server.manifests.volumes.free import FreeVolumes
from rackfit_server.manifests.volumes.provisioning import may_confine, provisionable
from rackfit_server.manifests.volumes.static import Static, union
from rackfit_server.model import traits
from rackfit_server.model.constraints import AtMost, Same
from rackfit_server.model.labels import equals
from rackfit_server.model.resources import DISK

_ROOM = "a free volume or room for"
_HELD = "access to the volume that a reservation holds for"


class _Ways(NamedTuple):
    """How a claim can get a volume."""

    claim: Claim
    made: Terms
    """Where its class can make one."""
    static: list[Static]

    @property
    def names(self) -> frozenset[str]:
        return frozenset(each.name for each in self.static)

    @property
    def terms(self) -> Terms:
        if not self.static:
            return self.made
        return union([self.made, *(each.terms for each in self.static)])


def bind_with_pods(
    claims: Sequence[Claim],
    storage_class: StorageClass,
    free_volumes: FreeVolumes,
    context: Context,
) -> None:
    """The claims are all of the one class."""
    counted = []
    for claim in claims:
        ways = _Ways(claim, provisionable(claim, storage_class, context), [])
        holder = None if claim.each_pod else free_volumes.holders.get(claim.key)
        is_shared = claim.is_shared or holder is not None
        if node := claim.given.metadata.annotations.get(SELECTED_NODE):
            claim.confine(((equals(traits.NAME, node),),), "been chosen for")
        elif ways.made != EVERYWHERE or is_shared:
            ways = ways._replace(static=free_volumes.suiting(claim))
        drivers = {v.volume.spec.csi.driver for v in ways.static if v.volume.spec.csi}
        claim.driver = storage_class.provisioner if ways.made else min(drivers, default="")
        if storage_class.provisioner == LOCAL_PATH:
            if context.is_forbidden(PersistentVolume):
                context.unseen(PersistentVolume, "the volumes on its node's disk", claim.units)
            for draft in claim.takers:
                draft.requests[DISK] = draft.requests.get(DISK, 0) + claim.size
                if context.cluster.has_label(traits.ON_NODE_DISK + storage_class.metadata.name):
                    draft.disk_classes += (storage_class.metadata.name,)
        # A dump that gives no volumes is taken to have none, if the class can make its own.
        unseen = context.is_forbidden(PersistentVolume) or not (
            context.is_listed(PersistentVolume) or provisions(storage_class)
        )
        if unseen and ways.made != EVERYWHERE:
            alone = claim.copies == len(claims) == 1
            sure = claim.rule(ways.terms if alone else ways.made)
            what = f"the volumes that suit claim {claim.name}"
            context.unseen(PersistentVolume, what, claim.units, sure)
        else:
            claim.confine(ways.terms, _ROOM)
            counted += [ways] if ways.static and ways.made != EVERYWHERE else []
        if is_shared:
            _keep_together(ways, storage_class, holder, context)
    if sum(each.claim.copies for each in counted) > 1:
        _use_once_each(counted, storage_class.metadata.name, context)


def _at_one_time(units: Sequence[int], context: Context) -> bool:
    """Each phase is placed on its own, so only then do constraints tie the units together."""
    return all(phase.issuperset(units) or phase.isdisjoint(units) for phase in context.phases)


def _keep_together(
    ways: _Ways, storage_class: StorageClass, holder: int | None, context: Context
) -> None:
    """The first pod settles where the volume is, and the others must be able to reach it.

    A pod that is held on the node at `holder` is taken to be the first.
    """
    claim = ways.claim
    keys = set()
    if ways.made and (not claim.spans_nodes or may_confine(claim, storage_class, context)):
        keys.add(traits.NAME)
    certain = storage_class.provisioner == LOCAL_PATH and not ways.static
    if ways.made or len({each.once_bound() for each in ways.static}) > 1:
        domains = {each.domain[0] if each.domain else None for each in ways.static}
        certain |= not ways.made and len(domains) == 1 and None not in domains
        keys |= {key or traits.NAME for key in domains} - {traits.CLUSTER}
    if not keys:
        return
    if traits.NAME in keys:
        keys = {traits.NAME}
    message = f"its pods share the claim {claim.name}, whose volume may not reach all their nodes"
    if holder is not None:
        node = context.cluster.nodes[holder]
        there = (tuple(equals(key, node.label(key) or "") for key in sorted(keys)),)
        if certain:
            claim.confine(there, _HELD)
        else:
            context.unknown_fact(message, claim.units, claim.rule(there, _HELD))
        return
    subject = f"the one volume of claim {claim.name}"
    together = [
        Same(code.REASON_CODE_VOLUME, subject, key, f"claim {claim.key}") for key in sorted(keys)
    ]
    for draft in claim.drafts if certain else ():
        draft.constraints += together
    if not _at_one_time(claim.units, context):
        context.unknown_fact(message, claim.units)
    elif not certain:
        context.unknown_fact(message, claim.units, *together)


def _use_once_each(counted: Sequence[_Ways], name: str, context: Context) -> None:
    """Counting is exact where the volumes' domains do not overlap and claims differ only in size,
    since each claim takes the smallest volume that holds it."""
    units = tuple(dict.fromkeys(unit for each in counted for unit in each.claim.units))
    keys = Counter(volume.domain and volume.domain[0] for each in counted for volume in each.static)
    key = next(iter(keys)) if len(keys) == 1 else None
    for draft, limit in _counts(counted, key, name):
        draft.constraints.append(limit)
    message = f"its claims compete for volumes of class {name} in a way that rackfit cannot follow"
    kinds = {each.names: _kind(each.claim) for each in counted}
    simple = (
        all(a.isdisjoint(b) or kinds[a] == kinds[b] for a, b in combinations(kinds, 2))
        and len({each.made for each in counted}) == 1
        and _at_one_time(units, context)
    )
    if simple and key:
        return
    usual = max(filter(None, keys), key=keys.__getitem__, default=None)
    if not (simple and usual):
        context.unknown_rule(message, units)
        return
    # It surely fits if the volumes with the most usual kind of domain are enough.
    fewer = [
        each._replace(static=[v for v in each.static if v.domain and v.domain[0] == usual])
        for each in counted
    ]
    limits = list(_counts(fewer, usual, f"{name} that surely serve"))
    for unit in units:
        rules = [each.claim.rule(each.terms, _ROOM) for each in fewer if unit in each.claim.units]
        own = sorted(
            (limit for draft, limit in limits if draft.unit == unit), key=attrgetter("takes")
        )
        largest = {limit.group: limit for limit in own}.values()
        context.unknown_rule(message, (unit,), *rules, *largest)


def _counts(counted: Sequence[_Ways], key: str | None, name: str) -> Iterator[tuple[Draft, AtMost]]:
    """For each set of volumes, the claims that only those suit are no more than they are.

    `key` is the label of all the volumes' domains. With none, only their total is kept to.
    """
    names = [each.names for each in counted]
    for index, (volumes, ways) in enumerate(dict(zip(names, counted, strict=True)).items()):
        inside = [each for each, own in zip(counted, names, strict=True) if own <= volumes]
        room = Counter(v.domain[1] if key and v.domain else "" for v in ways.static)
        limit = AtMost(
            code.REASON_CODE_VOLUME,
            f"the number of free volumes of class {name}",
            key or traits.CLUSTER,
            f"volumes {name} {index}",
            most=0,
            limits=tuple(room.items()),
            unless=union(each.made for each in inside),
        )
        for draft, takes in Counter(d for each in inside for d in each.claim.takers).items():
            yield draft, limit._replace(takes=takes)


def _kind(claim: Claim) -> object:
    """All that it asks of a volume but size."""
    spec = claim.given.spec
    modes = set(spec.access_modes), spec.volume_mode
    return modes, spec.selector, spec.volume_attributes_class_name
