"""One node as rackfit serves it, from what Kubernetes, an agent and its pods say."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from rackfit_common import limits
from rackfit_common.quantities import MAX_AMOUNT, format_cpu
from rackfit_proto.akash.inventory.v1.inventory_pb2 import CPUInfo, Node, ResourcePair
from rackfit_proto.rackfit.v1.cluster_pb2 import Allocation, Device, NodeDetail, VolumeRoom
from rackfit_server.hardware.accelerators import is_other_accelerator, neuron_use
from rackfit_server.inventory.pod_checks import OWN_FIELDS
from rackfit_server.sources.kubernetes.claimable import SliceCard, cards_of, write_stock
from rackfit_server.sources.kubernetes.facts import NodeFacts
from rackfit_server.sources.kubernetes.gpus import NodeGpus
from rackfit_server.sources.kubernetes.pods import PodUsage, Resource
from rackfit_server.sources.kubernetes.rdma import rdma_capabilities, rdma_problems, rdma_resources
from rackfit_server.sources.kubernetes.settings import KubernetesSettings
from rackfit_server.sources.kubernetes.slices import NodeStock

_POOL_LABELS = (
    "claudie.io/nodepool",
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "doks.digitalocean.com/node-pool",
    "kops.k8s.io/instancegroup",
)
_INSTANCE_TYPE_LABELS = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
_GPU_PRESENT = (
    "nvidia.com/gpu.present",
    "feature.node.kubernetes.io/amd-gpu",
    "intel.feature.node.kubernetes.io/gpu",
)
_FRAME_BYTES = 4


class Host(NamedTuple):
    """What an agent reports that labels cannot."""

    node: Node = Node()
    devices: Sequence[Device] = ()

    @classmethod
    def reported(cls, report: Node, detail: NodeDetail | None) -> "Host":
        """A copy with no amounts, so that reports which differ only in those are equal."""
        node = Node(capabilities=report.capabilities)
        node.resources.cpu.info.extend(report.resources.cpu.info)
        node.resources.memory.info.extend(report.resources.memory.info)
        devices = [
            Device(id=each.id, product=each.product, info=each.info, unhealthy=each.unhealthy)
            for each in (detail.devices if detail else ())
        ]
        listed = [Device(product=info.name, info=info) for info in report.resources.gpu.info]
        return cls(node, devices or listed)


class Room(NamedTuple):
    """What a node can provision of one storage class."""

    limits: VolumeRoom | None = None
    on_disk: int | None = None
    """Where volumes share the disk of its pods, the size of those that are there."""
    offered: bool = True
    """False where the class is in no pool of the node's, and only a manifest can name it."""


def offered_classes(rooms: Mapping[str, Room]) -> list[str]:
    return [name for name, room in rooms.items() if room.offered]


class Machine:
    """A node apart from its pods, which change far more often than it does."""

    def __init__(
        self, facts: NodeFacts, host: Host, settings: KubernetesSettings, stock: NodeStock | None
    ) -> None:
        self.facts, self._stock = facts, stock
        self._cards = cards_of(stock) if stock else []
        self._for_akash = settings.akash_operator
        self.gpus = _plugin_gpus(facts, settings, host.devices, self._cards)
        self._rdma = rdma_capabilities(facts, settings, host.node.capabilities)
        self._rails = rdma_resources(facts, settings)
        self.problems = [*self.gpus.problems, *rdma_problems(facts, settings)]
        self._host = host.node.resources

    def may_hide_gpus(self, dra_in_use: bool) -> bool:
        """Whether slices that are not seen may give it GPUs. Akash's operator would offer none."""
        facts, gpus = self.facts, self.gpus
        plugins = [*gpus.resources, *filter(is_other_accelerator, facts.allocatable)]
        if self._for_akash or any(map(facts.allocatable.get, plugins)):
            return False
        shows_gpus = not gpus.unlabelled or "true" in map(facts.labels.get, _GPU_PRESENT)
        return dra_in_use or (shows_gpus and not plugins)

    def describe(
        self, pods: Sequence[PodUsage], rooms: Mapping[str, Room], claims_unknown: str
    ) -> tuple[Node, NodeDetail]:
        used: Counter[Resource] = Counter()
        for pod in pods:
            if pod.requests is not None:
                used["pods"] += 1
                for name, amount in pod.requests.items():
                    used[name] += amount
        for name, amount in neuron_use(used, self.facts.allocatable).items():
            used[name] = amount
        detail = self._detail(used, pods)
        free_disk = self.facts.allocatable.get("ephemeral-storage", 0) - used["ephemeral-storage"]
        _write_rooms(detail, rooms, free_disk)
        node = self._node(used, offered_classes(rooms))
        if self._stock:
            # An Akash provider would bid with cards that its pods cannot ask for.
            write_stock(node.resources.gpu, detail, self._stock, self._cards, not self._for_akash)
        if claims_unknown:
            detail.claims_unknown = claims_unknown
        _write_allocations(detail, [pod.allocation for pod in pods])
        return node, detail

    def _node(self, used: Counter[Resource], storage_classes: Iterable[str]) -> Node:
        facts, gpus = self.facts, self.gpus
        node = Node(name=facts.name, capabilities=self._rdma)
        node.capabilities.storage_classes.extend(storage_classes)
        resources = node.resources
        for pair, name in (
            (resources.cpu.quantity, "cpu"),
            (resources.memory.quantity, "memory"),
            (resources.ephemeral_storage, "ephemeral-storage"),
        ):
            capacity, allocatable = facts.capacity.get(name, 0), facts.allocatable.get(name, 0)
            write_pair(pair, capacity, allocatable, used[name], millis=name == "cpu")
        amounts = facts.capacity, facts.allocatable
        capacity, allocatable = (sum(each[rail] for rail in self._rails) for each in amounts)
        # What pods hold of a rail that has since gone down takes nothing from the others.
        lost = sum(max(used[rail] - facts.allocatable[rail], 0) for rail in self._rails)
        busy = sum(used[rail] for rail in self._rails) - lost * (len(self._rails) > 1)
        write_pair(resources.rdma, capacity, allocatable, busy)
        gpus_used = sum(used[name] for name in gpus.resources)
        write_pair(resources.gpu.quantity, gpus.capacity, gpus.allocatable(used), gpus_used)
        write_pair(resources.volumes_attached, 0, 0, 0)
        write_pair(resources.volumes_mounted, 0, 0, 0)
        resources.gpu.info.extend(gpus.info)
        resources.memory.info.extend(self._host.memory.info)
        resources.cpu.info.extend(self._host.cpu.info or self._labelled_cpus())
        for socket in resources.cpu.info:
            socket.arch = socket.arch or facts.architecture
        return node

    def _labelled_cpus(self) -> list[CPUInfo]:
        vendor = self.facts.label("feature.node.kubernetes.io/cpu-model.vendor_id")
        threads = min(self.facts.capacity.get("cpu", 0) // 1000, 2**31)
        return [CPUInfo(vendor=vendor, vcores=threads)] if vendor or self.facts.architecture else []

    def _detail(self, used: Counter[Resource], pods: Sequence[PodUsage]) -> NodeDetail:
        facts = self.facts
        detail = NodeDetail(
            node=facts.name,
            out_of_service=facts.out_of_service,
            devices=self.gpus.devices(used),
            gpu_resource_names=self.gpus.unusual_resources,
            pool=facts.label(*_POOL_LABELS),
            instance_type=facts.label(*_INSTANCE_TYPE_LABELS),
            labels=facts.labels,
            rdma_resource_names=sorted(self._rails) if len(self._rails) > 1 else (),
        )
        for taint in facts.taints:
            detail.taints.add(key=taint.key, value=taint.value, effect=taint.effect)
        for name, capacity in facts.capacity.items():
            if name == "pods" or name not in OWN_FIELDS:
                pair = detail.pods if name == "pods" else detail.resources[name]
                write_pair(pair, capacity, facts.allocatable[name], used[name])
        for claim in sorted(pod.claim for pod in pods if pod.claim):
            detail.claims.add().MergeFromString(claim)
        return detail


def _plugin_gpus(
    facts: NodeFacts,
    settings: KubernetesSettings,
    seen: Sequence[Device],
    cards: Sequence[SliceCard],
) -> NodeGpus:
    if cards:
        # A node goes on listing the resource of a plugin that a driver has replaced.
        live = {name: total for name, total in facts.capacity.items() if facts.allocatable[name]}
        facts = facts._replace(capacity=live)
    gpus = NodeGpus(facts, settings, seen)
    if cards and gpus.unlabelled:
        models = [Device(product=each.device.product, info=each.device.info) for each in cards]
        return NodeGpus(facts, settings, models)
    return gpus


def _write_rooms(detail: NodeDetail, rooms: Mapping[str, Room], free_disk: int) -> None:
    for name, (room, on_disk, _) in rooms.items():
        if on_disk is not None:
            room = VolumeRoom(free_bytes=max(free_disk - on_disk, 0), on_node_disk=True)
        if room is not None:
            detail.volume_room[name].CopyFrom(room)


def _write_allocations(detail: NodeDetail, pods: Sequence[bytes]) -> None:
    """Anyone can make a pod too large for a detail, and that must not cost the whole cluster."""
    excess = detail.ByteSize() + sum(len(pod) + _FRAME_BYTES for pod in pods) - limits.PART_BYTES
    left_out = set()
    if excess > 0:
        excess += sum(len(key) + _FRAME_BYTES for key in detail.labels) + 2 * _FRAME_BYTES
        for pod in sorted(pods, key=len, reverse=True):
            if excess > 0:
                left_out.add(pod)
                excess -= len(pod) + _FRAME_BYTES
        unlisted = list(map(Allocation.FromString, left_out))
        keys = {term.topology_key for each in unlisted for term in each.anti_affinity}
        detail.unlisted_pods.topology_keys.extend(sorted(keys.intersection(detail.labels)))
        detail.unlisted_pods.nominated = any(each.nominated for each in unlisted)
    for pod in pods:
        if pod not in left_out:
            detail.allocations.add().MergeFromString(pod)


def write_pair(
    pair: ResourcePair, capacity: int, allocatable: int, allocated: int, *, millis: bool = False
) -> None:
    text = format_cpu if millis else str
    pair.capacity.string = text(min(capacity, MAX_AMOUNT))
    pair.allocatable.string = text(min(allocatable, MAX_AMOUNT))
    pair.allocated.string = text(min(allocated, MAX_AMOUNT))
