"""What every inventory must satisfy, wherever it comes from."""

import math
import re
from collections.abc import Container, Iterator, Sequence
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
from rackfit_proto.rackfit.v1.cluster_pb2 import ClusterTerms, KubernetesInfo, NodeDetail
from rackfit_server.inventory.model import Inventory, NodeUpdate, pool_class
from rackfit_server.inventory.pod_checks import detail_faults, kubernetes_faults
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
    _check_storage_pools(inventory.cluster.storage, "cluster.storage")
    if inventory.terms is not None:
        check_terms(inventory.terms)
    if inventory.status is not None:
        _check_totals(inventory.status)
    _check_kubernetes(inventory.kubernetes)
    return encoded


def check_update(update: NodeUpdate) -> dict[str, bytes]:
    encoded = _check_nodes(update.nodes, update.details, "nodes")
    for index, name in enumerate(update.remove):
        if name in encoded:
            raise InvalidRequestError.at(f"remove[{index}]", f"{name!r} is also in `nodes`")
    _check_storage_pools(update.storage or (), "storage.pools")
    _check_kubernetes(update.kubernetes)
    return encoded


def check_terms(terms: ClusterTerms) -> None:
    if terms.ByteSize() > limits.PART_BYTES:
        raise _too_large("terms")
    _check_quantities(terms.leased_ip, "terms.leased_ip")
    levels = terms.topology_levels
    if len(levels) > limits.TOPOLOGY_LEVELS or len(set(levels)) < len(levels):
        cause = f"give at most {limits.TOPOLOGY_LEVELS} labels, and each once"
        raise InvalidRequestError.at("terms.topology_levels", cause)
    for index, label in enumerate(levels):
        if not _NAME.fullmatch(label) or "," in label:
            raise InvalidRequestError.at(f"terms.topology_levels[{index}]", "give one label's key")
    if terms.reclamation_window.seconds < 0 or terms.reclamation_window.nanos < 0:
        raise InvalidRequestError.at("terms.reclamation_window", "give a time of 0 or more")
    for field, level in terms.overcommit.ListFields():
        if not 1 <= level < math.inf:
            raise InvalidRequestError.at(
                f"terms.overcommit.{field.name}", f"a level is 1 or more, not {level}"
            )


def _check_kubernetes(info: KubernetesInfo | None) -> None:
    for field, cause in kubernetes_faults(info) if info else ():
        raise InvalidRequestError.at(f"kubernetes.{field}", cause)


def _check_nodes(
    nodes: Sequence[Node], details: Sequence[NodeDetail], path: str, amounts: bool = True
) -> dict[str, bytes]:
    if len(nodes) > limits.NODES:
        raise InvalidRequestError.at(path, f"a cluster has at most {limits.NODES:,} nodes")
    checked: dict[str, bytes] = {}
    for start in range(0, len(nodes), _RUN):
        run = nodes[start : start + _RUN]
        encoded = [node.SerializeToString() for node in run]
        # Looking at each node's quantities is slow, and needed only to say where a fault is.
        one_by_one = amounts and not _has_sound_amounts(merged(encoded))
        for index, (node, data) in enumerate(zip(run, encoded, strict=True), start):
            if len(data) > limits.PART_BYTES:
                raise _too_large(f"{path}[{index}]")
            try:
                name = _checked_name(node, checked)
                if len(cards := node.resources.gpu.info) > limits.GPU_KINDS_PER_NODE:
                    _check_cards(cards, "resources.gpu.info")
                for part, pair in _pairs(node) if one_by_one else ():
                    _check_quantities(pair, f"resources.{part}")
            except InvalidRequestError as error:
                raise _within(f"{path}[{index}]", error) from None
            # Checking a quantity may have cleared it.
            checked[name] = node.SerializeToString() if one_by_one else data
    undescribed = set(checked)
    for index, detail in enumerate(details):
        if detail.ByteSize() > limits.PART_BYTES:
            raise _too_large(f"details[{index}]")
        try:
            if detail.node not in undescribed:
                cause = "has two details" if detail.node in checked else "is not among the nodes"
                raise InvalidRequestError.at("node", f"{detail.node[:80]!r} {cause}")
            _check_detail(detail)
        except InvalidRequestError as error:
            raise _within(f"details[{index}]", error) from None
        undescribed.remove(detail.node)
    return checked


def _too_large(path: str) -> InvalidRequestError:
    return InvalidRequestError.at(
        path, f"this may take at most {limits.PART_BYTES // 1024} KiB, encoded"
    )


def _within(path: str, error: InvalidRequestError) -> InvalidRequestError:
    field, description = error.violations[0]
    return InvalidRequestError.at(f"{path}.{field}", description)


def _checked_name(node: Node, taken: Container[str]) -> str:
    if (name := node.name) in taken:
        raise InvalidRequestError.at("name", f"two nodes are named {name!r}")
    if not name.strip() or len(name) > limits.NAME_LENGTH:
        raise InvalidRequestError.at(
            "name", f"a node needs a name of 1 to {limits.NAME_LENGTH} characters"
        )
    return name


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


def _check_detail(detail: NodeDetail) -> None:
    _check_quantities(detail.pods, "pods")
    for field, cause in detail_faults(detail):
        raise InvalidRequestError.at(field, cause)
    for name, pair in detail.resources.items():
        _check_quantities(pair, f"resources[{name[:80]!r}]")
    rails = detail.rdma_resource_names
    if rails and (len(set(rails)) < len(rails) or not all(n in detail.resources for n in rails)):
        raise InvalidRequestError.at("rdma_resource_names", "give names of `resources`, each once")
    _check_cards([device.info for device in detail.devices], "devices")
    ids = [device.id for device in detail.devices if device.id]
    if len(set(ids)) < len(ids):
        raise InvalidRequestError.at("devices", "two devices have one id")
    for index, taint in enumerate(detail.taints):
        if taint.effect not in TAINT_EFFECTS:
            raise InvalidRequestError.at(
                f"taints[{index}].effect", f"{taint.effect[:80]!r} is not one of {TAINT_EFFECTS}"
            )


def _check_cards(cards: Sequence[GPUInfo], path: str) -> None:
    kinds = {(card.vendor, card.name, card.memory_size, card.interface) for card in cards}
    if len(cards) > limits.DEVICES_PER_NODE or len(kinds) > limits.GPU_KINDS_PER_NODE:
        raise InvalidRequestError.at(
            path,
            f"a node has at most {limits.DEVICES_PER_NODE} GPUs "
            f"of {limits.GPU_KINDS_PER_NODE} kinds",
        )


def _check_storage_pools(pools: Sequence[Storage], path: str) -> None:
    if sum(pool.ByteSize() + 2 for pool in pools) > limits.PART_BYTES:
        raise _too_large(path)
    classes: set[str] = set()
    for index, pool in enumerate(pools):
        name = pool_class(pool)
        if name and name in classes:
            raise InvalidRequestError.at(
                f"{path}[{index}].info.class", f"two pools are of class {name[:80]!r}"
            )
        classes.add(name)
        _check_quantities(pool.quantity, f"{path}[{index}].quantity")


def _check_totals(status: Status) -> None:
    for kind, metric in status.cluster.inventory.reservations.ListFields():
        path = f"cluster.inventory.reservations.{kind.name}.resources"
        _check_quantities(metric.resources, path)
        for name, quantity in metric.resources.storage.items():
            _check_quantity(quantity, f"{path}.storage", name[:80])


def _check_quantities(holder: ResourcePair | ResourcesMetric, path: str) -> None:
    for field, quantity in holder.ListFields():
        if not field.is_repeated:
            _check_quantity(quantity, path, field.name)


def _check_quantity(quantity: Quantity, path: str, name: str) -> None:
    if not (text := quantity.string):
        # An explicit "" makes Go clients fail on the whole message. It stays present but empty.
        quantity.ClearField("string")
        return
    try:
        parse_nanos(str(text))
    except InvalidRequestError as error:
        raise InvalidRequestError.at(f"{path}.{name}", str(error)) from None
