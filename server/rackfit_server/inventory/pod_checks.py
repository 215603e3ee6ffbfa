"""What labels, resources and pods must satisfy. No message quotes anything of a pod."""

from collections.abc import Collection, Iterator

from rackfit_common import limits
from rackfit_proto.rackfit.v1.cluster_pb2 import Allocation, KubernetesInfo, NodeDetail, PodTerm

Fault = tuple[str, str]
"""A field, and what is wrong with it."""

OWN_FIELDS = ("cpu", "memory", "ephemeral-storage", "pods")
"""The resources that are not in `NodeDetail.resources`."""
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
_PROTOCOLS = ("", "TCP", "UDP", "SCTP")
_BAD_KEY = "a key is never empty, and has no space"


def detail_faults(detail: NodeDetail) -> Iterator[Fault]:
    if detail.labels and _has_bad_key(detail.labels):
        yield "labels", _BAD_KEY
    if resources := detail.resources:
        if _has_bad_key(resources):
            yield "resources", _BAD_KEY
        if len(resources) > limits.RESOURCES_PER_NODE:
            yield "resources", f"a node has at most {limits.RESOURCES_PER_NODE:,}"
        for name in OWN_FIELDS:
            if name in resources:
                yield "resources", f"{name!r} has a field of its own"
    for name, room in detail.volume_room.items():
        if not name or min(room.free_bytes, room.largest_bytes, room.shared_bytes) < 0:
            yield f"volume_room[{name[:80]!r}]", "give a class, and no size below 0"
    for index, claim in enumerate(detail.claims):
        if min(claim.requests.values(), default=0) < 0:
            yield f"claims[{index}].requests", "an amount is below 0"
        if max(len(claim.pod), len(claim.namespace)) > limits.TEXT_LENGTH:
            yield f"claims[{index}]", f"a name has at most {limits.TEXT_LENGTH} characters"
    if detail.claimable or detail.counters or detail.claims_unknown:
        yield from _claimable_faults(detail)
    for index, pod in enumerate(detail.allocations):
        for field, cause in _pod_faults(pod):
            yield f"allocations[{index}].{field}", cause


def kubernetes_faults(info: KubernetesInfo | None) -> Iterator[Fault]:
    if info is None:
        return
    for field, kinds in (
        ("listed_kinds", info.listed_kinds),
        ("forbidden_kinds", info.forbidden_kinds),
    ):
        if len(kinds) > limits.LIST_ITEMS:
            yield field, f"give at most {limits.LIST_ITEMS}"
        for kind in kinds:
            if not (kind.isalnum() and kind[0].isupper() and len(kind) <= limits.NAME_LENGTH):
                yield field, f'{kind[:80]!r} is not a kind, such as "ResourceQuota"'
    for kind in sorted({*info.listed_kinds} & {*info.forbidden_kinds}):
        yield "forbidden_kinds", f"{kind} is also in listed_kinds"


def _claimable_faults(detail: NodeDetail) -> Iterator[Fault]:
    if len(detail.claimable) > limits.DEVICES_PER_NODE:
        yield "claimable", f"a node has at most {limits.DEVICES_PER_NODE:,}"
    if min(detail.counters.values(), default=0) < 0:
        yield "counters", "an amount is below 0"
    if len(detail.claims_unknown) > limits.TEXT_LENGTH:
        yield "claims_unknown", f"give at most {limits.TEXT_LENGTH} characters"
    ids, cards = {""}, {device.id for device in detail.devices} - {""}
    for index, device in enumerate(detail.claimable):
        if device.id in ids:
            yield f"claimable[{index}].id", "each needs an id of its own"
        if device.card_id and device.card_id not in cards:
            yield f"claimable[{index}].card_id", "give one of `devices` that no other gives"
        if min((*device.free.values(), *device.consumes.values()), default=0) < 0:
            yield f"claimable[{index}]", "an amount is below 0"
        ids.add(device.id)
        cards.discard(device.card_id)


def _pod_faults(pod: Allocation) -> Iterator[Fault]:
    if _has_bad_key(pod.labels):
        yield "labels", _BAD_KEY
    if min(pod.requests.values(), default=0) < 0:
        yield "requests", "an amount is below 0"
    for index, port in enumerate(pod.host_ports):
        if not 0 < port.port < 2**16 or port.protocol not in _PROTOCOLS:
            yield f"host_ports[{index}]", "give a port from 1 to 65535, and TCP, UDP or SCTP"
    for index, term in enumerate(pod.anti_affinity):
        for field, cause in _term_faults(term):
            yield f"anti_affinity[{index}].{field}", cause


def _term_faults(term: PodTerm) -> Iterator[Fault]:
    if _has_bad_key([term.topology_key]):
        yield "topology_key", _BAD_KEY
    for field, selector in (
        ("selector", term.selector),
        ("namespace_selector", term.namespace_selector),
    ):
        for index, each in enumerate(selector.requirements):
            if each.operator not in _OPERATORS or _has_bad_key([each.key]):
                cause = f"give a key with no space, and one of {', '.join(_OPERATORS)}"
                yield f"{field}.requirements[{index}]", cause


def _has_bad_key(keys: Collection[str]) -> bool:
    return "" in keys or " " in "".join(keys)
