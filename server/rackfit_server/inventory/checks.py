"""What every inventory must satisfy, wherever it comes from."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import filterfalse
from operator import attrgetter
from typing import Any

from rackfit_common import limits
from rackfit_common.errors import InvalidRequestError
from rackfit_common.quantities import PLAIN, parse_nanos
from rackfit_common.reading.keys import fold
from rackfit_proto.akash.inventory.v1.inventory_pb2 import GPUInfo, Node, ResourcePair, Storage
from rackfit_proto.akash.provider.v1.status_pb2 import ResourcesMetric, Status
from rackfit_proto.k8s.io.apimachinery.pkg.api.resource.quantity_pb2 import Quantity
from rackfit_proto.rackfit.v1.cluster_pb2 import ClusterTerms, NodeDetail
from rackfit_server.inventory.model import Inventory, NodeUpdate, pool_class
from rackfit_server.inventory.pod_checks import Fault, detail_faults, kubernetes_faults
from rackfit_server.inventory.wire import merged

_NAME = re.compile(rf"[!-~]{{1,{limits.NAME_LENGTH}}}")
_PAIR_PATHS = (
    "cpu.quantity",
    "memory.quantity",
    "ephemeral_storage",
    "gpu.quantity",
    "rdma",
    "volumes_attached",
    "volumes_mounted",
)
_RUN = 256
_TOO_LARGE = f"this may take at most {limits.PART_BYTES // 1024} KiB, encoded"
TAINT_EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")


def taint_effect(text: str) -> str:
    """An effect in Kubernetes' own case. Anything else is left for the checks to refuse."""
    return next((effect for effect in TAINT_EFFECTS if fold(effect) == fold(text)), text)


def check_name(name: str, field: str) -> str:
    """A cluster's name or a reservation's id, which must be fit for metadata and store keys."""
    if not _NAME.fullmatch(name):
        raise InvalidRequestError.at(
            field, f"give 1 to {limits.NAME_LENGTH} printable ASCII characters with no space"
        )
    return name


def check_inventory(inventory: Inventory, *, amounts: bool = True) -> dict[str, bytes]:
    """Raise InvalidRequestError naming the first field at fault. Objects are checked when read.

    Gives the nodes that it checked, encoded, by name. `amounts` is False where a reader has just
    checked every quantity.
    """
    nodes, details = inventory.cluster.nodes, inventory.details
    encoded = {} if inventory.checked else _check_nodes(nodes, details, "cluster.nodes", amounts)
    refuse("cluster.storage", _pool_faults(inventory.cluster.storage))
    if inventory.terms is not None:
        check_terms(inventory.terms)
    if inventory.status is not None:
        refuse("cluster.inventory.reservations.", _total_faults(inventory.status))
    refuse("kubernetes.", kubernetes_faults(inventory.kubernetes))
    return encoded


def check_update(update: NodeUpdate) -> dict[str, bytes]:
    encoded = _check_nodes(update.nodes, update.details, "nodes")
    for index, name in enumerate(update.remove):
        if name in encoded:
            raise InvalidRequestError.at(f"remove[{index}]", f"{name!r} is also in `nodes`")
    refuse("storage.pools", _pool_faults(update.storage or ()))
    refuse("kubernetes.", kubernetes_faults(update.kubernetes))
    return encoded


def check_terms(terms: ClusterTerms) -> None:
    refuse("", _terms_faults(terms))


def refuse(path: str, faults: Iterable[Fault]) -> None:
    """Raise the first, with this before its field."""
    for field, cause in faults:
        raise InvalidRequestError.at(path + field, cause)


def _check_nodes(
    nodes: Sequence[Node], details: Sequence[NodeDetail], path: str, amounts: bool = True
) -> dict[str, bytes]:
    if len(nodes) > limits.NODES:
        raise InvalidRequestError.at(path, f"a cluster has at most {limits.NODES:,} nodes")
    checked: dict[str, bytes] = {}
    refuse(path, _node_faults(nodes, amounts, checked))
    undescribed = set(checked)
    for index, detail in enumerate(details):
        if detail.ByteSize() > limits.PART_BYTES:
            raise InvalidRequestError.at(f"details[{index}]", _TOO_LARGE)
        if detail.node not in undescribed:
            cause = "has two details" if detail.node in checked else "is not among the nodes"
            raise InvalidRequestError.at(f"details[{index}].node", f"{detail.node[:80]!r} {cause}")
        refuse(f"details[{index}].", _detail_faults(detail))
        undescribed.remove(detail.node)
    return checked


def _node_faults(
    nodes: Sequence[Node], amounts: bool, checked: dict[str, bytes]
) -> Iterator[Fault]:
    """It fills `checked` as it goes."""
    for start in range(0, len(nodes), _RUN):
        run = nodes[start : start + _RUN]
        encoded = [node.SerializeToString() for node in run]
        # Looking at each node's quantities is slow, and needed only to say where a fault is.
        one_by_one = amounts and not _has_sound_amounts(merged(encoded))
        for index, (node, data) in enumerate(zip(run, encoded, strict=True), start):
            if len(data) > limits.PART_BYTES:
                yield f"[{index}]", _TOO_LARGE
            if (name := node.name) in checked:
                yield f"[{index}].name", f"two nodes are named {name!r}"
            if not name.strip() or len(name) > limits.NAME_LENGTH:
                yield (
                    f"[{index}].name",
                    f"a node needs a name of 1 to {limits.NAME_LENGTH} characters",
                )
            if len(cards := node.resources.gpu.info) > limits.GPU_KINDS_PER_NODE:
                yield from _card_faults(cards, f"[{index}].resources.gpu.info")
            for part, pair in _pairs(node) if one_by_one else ():
                yield from _amount_faults(pair, f"[{index}].resources.{part}")
            # Checking a quantity may have cleared it.
            checked[name] = node.SerializeToString() if one_by_one else data


def _pairs(node: Node) -> Iterator[tuple[str, Any]]:
    return zip(_PAIR_PATHS, attrgetter(*_PAIR_PATHS)(node.resources), strict=True)


def _has_sound_amounts(all_in_one: Node) -> bool:
    try:
        for _, pair in _pairs(all_in_one):
            for quantity in pair.capacity, pair.allocatable, pair.allocated:
                for text in filterfalse(PLAIN.fullmatch, map(str, set(quantity.string[:]))):
                    parse_nanos(text)
    except InvalidRequestError:
        return False
    return True


def _detail_faults(detail: NodeDetail) -> Iterator[Fault]:
    yield from _amount_faults(detail.pods, "pods")
    yield from detail_faults(detail)
    for name, pair in detail.resources.items():
        yield from _amount_faults(pair, f"resources[{name[:80]!r}]")
    rails = detail.rdma_resource_names
    if rails and (len(set(rails)) < len(rails) or not all(n in detail.resources for n in rails)):
        yield "rdma_resource_names", "give names of `resources`, each once"
    yield from _card_faults([device.info for device in detail.devices], "devices")
    ids = [device.id for device in detail.devices if device.id]
    if len(set(ids)) < len(ids):
        yield "devices", "two devices have one id"
    for index, taint in enumerate(detail.taints):
        if taint.effect not in TAINT_EFFECTS:
            yield f"taints[{index}].effect", f"{taint.effect[:80]!r} is not one of {TAINT_EFFECTS}"


def _card_faults(cards: Sequence[GPUInfo], path: str) -> Iterator[Fault]:
    kinds = {(card.vendor, card.name, card.memory_size, card.interface) for card in cards}
    most, most_kinds = limits.DEVICES_PER_NODE, limits.GPU_KINDS_PER_NODE
    if len(cards) > most or len(kinds) > most_kinds:
        yield path, f"a node has at most {most} GPUs of {most_kinds} kinds"


def _terms_faults(terms: ClusterTerms) -> Iterator[Fault]:
    if terms.ByteSize() > limits.PART_BYTES:
        yield "terms", _TOO_LARGE
    yield from _amount_faults(terms.leased_ip, "terms.leased_ip")
    levels, most = terms.topology_levels, limits.TOPOLOGY_LEVELS
    if len(levels) > most or len(set(levels)) < len(levels):
        yield "terms.topology_levels", f"give at most {most} labels, and each once"
    for index, label in enumerate(levels):
        if not _NAME.fullmatch(label) or "," in label:
            yield f"terms.topology_levels[{index}]", "give one label's key"
    if terms.reclamation_window.seconds < 0 or terms.reclamation_window.nanos < 0:
        yield "terms.reclamation_window", "give a time of 0 or more"
    for field, level in terms.overcommit.ListFields():
        if not 1 <= level < math.inf:
            yield f"terms.overcommit.{field.name}", f"a level is 1 or more, not {level}"


def _pool_faults(pools: Sequence[Storage]) -> Iterator[Fault]:
    if sum(pool.ByteSize() + 2 for pool in pools) > limits.PART_BYTES:
        yield "", _TOO_LARGE
    classes: set[str] = set()
    for index, pool in enumerate(pools):
        if (name := pool_class(pool)) and name in classes:
            yield f"[{index}].info.class", f"two pools are of class {name[:80]!r}"
        classes.add(name)
        yield from _amount_faults(pool.quantity, f"[{index}].quantity")


def _total_faults(status: Status) -> Iterator[Fault]:
    for kind, metric in status.cluster.inventory.reservations.ListFields():
        yield from _amount_faults(metric.resources, f"{kind.name}.resources")
        for name, quantity in metric.resources.storage.items():
            if cause := _fault_of(quantity):
                yield f"{kind.name}.resources.storage.{name[:80]}", cause


def _amount_faults(holder: ResourcePair | ResourcesMetric, path: str) -> Iterator[Fault]:
    for field, quantity in holder.ListFields():
        if not field.is_repeated and (cause := _fault_of(quantity)):
            yield f"{path}.{field.name}", cause


def _fault_of(quantity: Quantity) -> str:
    if not (text := quantity.string):
        # An explicit "" makes Go clients fail on the whole message. It stays present but empty.
        quantity.ClearField("string")
    return unreadable(str(text), parse_nanos)


def unreadable(text: str, parse: Callable[[str], object]) -> str:
    """Why it cannot be read, if it is given."""
    try:
        if text:
            parse(text)
    except InvalidRequestError as error:
        return str(error)
    return ""
