"""The rules of fit, written a second time, plainly and from the messages alone.

It shares no code with the engine but the reading of a quantity.
"""

import itertools
import math
from collections import Counter, defaultdict

from rackfit import parse_quantity


def free(pair, scale=1):
    if not pair.HasField("allocatable"):
        return 0
    total = parse_quantity(pair.allocatable.string or "0")
    used = parse_quantity(pair.allocated.string or "0")
    return math.inf if total == -1 else max(0, math.floor((total - used) * scale))


def sku(vendor, model, memory, interface):
    interface = "sxm" if interface.lower().startswith("sxm") else interface.lower()
    return vendor.lower(), model.lower(), memory and parse_quantity(memory), interface


def gpu_offers(node):
    """SKU -> (free, the most for one replica). None is the unknown SKU."""
    gpu = node.resources.gpu
    listed = Counter(sku(c.vendor, c.name, c.memory_size, c.interface) for c in gpu.info)
    count = free(gpu.quantity)
    if len(listed) < 2:
        return {kind: (count, cards) for kind, cards in listed.items()} or {None: (count, math.inf)}
    taken = max(0, listed.total() - count)
    return {kind: (max(0, cards - taken), cards) for kind, cards in listed.items()}


class Unit:
    def __init__(self, entry):
        resource = entry.resource
        self.id, self.count = resource.id, entry.count
        self.gpus = int(resource.gpu.units.val or 0)
        attributes = {a.key: a.value for a in resource.gpu.attributes}
        self.label = attributes.get("rdma_group") or attributes.get("interconnect/group")
        self.rdma = bool(self.label) or attributes.get("rdma") == "true"
        keys = [key.split("/") for key in attributes if key.startswith("vendor/")]
        self.alternatives = [dict(zip(key[::2], key[1::2], strict=True)) for key in keys]
        self.pools = Counter()
        self.needs = Counter(
            cpu=int(resource.cpu.units.val or 0),
            memory=int(resource.memory.quantity.val or 0),
            rdma=self.gpus * self.rdma,
        )
        for volume in resource.storage:
            given, size = {a.key: a.value for a in volume.attributes}, int(volume.quantity.val)
            if given.get("persistent") == "true":
                self.pools[given["class"]] += size
            else:
                self.needs["memory" if given.get("class") == "ram" else "disk"] += size

    def accepts(self, kind):
        if not self.alternatives:
            return True
        return kind is not None and any(
            all(
                asked in ("", "*", found)
                for asked, found in zip(
                    sku(
                        *(wanted.get(part, "") for part in ("vendor", "model", "ram", "interface"))
                    ),
                    kind,
                    strict=True,
                )
            )
            for wanted in self.alternatives
        )


def broken_rule(cluster, spec, replicas):
    """The first rule that a list of (unit id, node name, SKU), one for each replica, breaks."""
    units = {entry.resource.id: Unit(entry) for entry in spec.resources}
    nodes = {node.name: node for node in cluster.nodes}
    pins = {a.key.split("/")[-1] for a in spec.requirements.attributes if "/fabric/" in a.key}
    used, pools, kinds, networks, peers = Counter(), Counter(), {}, {}, set()
    for unit_id, name, kind in replicas:
        unit, node = units[unit_id], nodes[name]
        resources, capabilities = node.resources, node.capabilities
        limits = {
            "cpu": free(resources.cpu.quantity, 1000),
            "memory": free(resources.memory.quantity),
            "disk": free(resources.ephemeral_storage),
            "rdma": free(resources.rdma),
        }
        for amount, need in unit.needs.items():
            used[name, amount] += need
            if used[name, amount] > limits[amount]:
                return amount
        if not set(unit.pools) <= set(capabilities.storage_classes):
            return "class"
        pools.update(unit.pools)
        if unit.gpus:
            offered, most = gpu_offers(node).get(kind, (0, 0))
            used[name, kind] += unit.gpus
            if used[name, kind] > offered or unit.gpus > most or not unit.accepts(kind):
                return "gpus"
            if kinds.setdefault(unit_id, kind) != kind:
                return "one SKU"
        if unit.rdma:
            network = capabilities.rdma_fabric, capabilities.rdma_resource_name
            if not any(network) or networks.setdefault(unit.label, network) != network:
                return "network"
            if pins - {capabilities.rdma_fabric} or (unit.label, name) in peers:
                return "peers"
            if unit.label:
                peers.add((unit.label, name))
    sizes = {getattr(pool.info, "class"): free(pool.quantity) for pool in cluster.storage}
    return "pool" if any(need > sizes.get(name, -1) for name, need in pools.items()) else None


def fits(cluster, spec):
    """Tries every assignment."""
    units = [Unit(entry) for entry in spec.resources]

    def place(done, rest):
        if not rest:
            return True
        unit, spots = rest[0], defaultdict(list)
        for node in cluster.nodes:
            for kind in gpu_offers(node) if unit.gpus else [None]:
                spots[kind].append((unit.id, node.name, kind))
        return any(
            not broken_rule(cluster, spec, done + chosen) and place(done + chosen, rest[1:])
            for same_kind in spots.values()
            for chosen in itertools.combinations_with_replacement(same_kind, unit.count)
        )

    return place((), units)


def assert_valid(cluster, spec, fit):
    replicas = []
    for placement in fit.placements:
        gpu = placement.gpu
        kind = sku(gpu.vendor, gpu.model, gpu.memory, gpu.interface) if gpu.vendor else None
        replicas += [(placement.unit_id, placement.node, kind)] * placement.replicas
    assert Counter(r[0] for r in replicas) == {u.resource.id: u.count for u in spec.resources}
    assert broken_rule(cluster, spec, replicas) is None
