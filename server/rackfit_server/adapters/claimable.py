"""A detail's claimable devices, as a node's stock and traits."""

from sys import intern

from rackfit_proto.rackfit.v1.cluster_pb2 import ClaimableDevice, NodeDetail
from rackfit_server.model import traits
from rackfit_server.model.claimable import BY_CLAIM, Described, capacity_name
from rackfit_server.model.nodes import Node
from rackfit_server.model.parts import MANY, SLOTS, Part, Stock


def with_claimable(node: Node, detail: NodeDetail) -> Node:
    devices, own = detail.claimable, dict[str, str]()
    if devices:
        own[traits.CLAIMABLE] = ""
    if detail.devices and all(each.resource_name == BY_CLAIM for each in detail.devices):
        own[traits.CARDS_BY_CLAIM] = ""
    if detail.claims_unknown:
        own[traits.CLAIMS_UNKNOWN] = detail.claims_unknown
        if not devices or any(each.card_id for each in devices):
            own[traits.CARDS_MAY_BE_CLAIMED] = ""
        if not devices:
            own[traits.SLICES_UNSEEN] = ""
    advertised = frozenset(name for name, n in node.allocatable.items() if n and "/" in name)
    shut = {each.id for each in detail.devices if each.unhealthy and each.resource_name == BY_CLAIM}
    parts = tuple(_part(each, advertised, each.card_id in shut) for each in devices)
    stock = Stock(parts, tuple(sorted(detail.counters.items())))
    return node._replace(labels={**node.labels, **own}, stock=stock)


def _part(device: ClaimableDevice, advertised: frozenset[str], tainted: bool) -> Part:
    slots = 0 if device.taken else MANY if device.shareable else 1
    free = sorted((capacity_name(name), left) for name, left in device.free.items())
    part = Part(
        device.id,
        Described(intern(device.description), device.identity, advertised),
        ((SLOTS, slots), *free),
        tuple(sorted(device.consumes.items())),
        device.in_use or device.taken,
        device.card_id,
    )
    if not tainted:
        return part
    # Its card is shut to all else, which must not shut out a claim that tolerates the taint.
    return part._replace(card="") if part.consumes else part._replace(in_use=True)
