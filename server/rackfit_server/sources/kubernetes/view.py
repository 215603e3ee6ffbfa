"""A cluster as its Kubernetes objects describe it, and what has changed since it was last read."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from rackfit_common.quantities import MAX_AMOUNT
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Cluster, GPUInfo, Node
from rackfit_proto.rackfit.v1.cluster_pb2 import (
    Allocation,
    ClusterObject,
    KubernetesInfo,
    NodeDetail,
    ObjectName,
)
from rackfit_server.inventory.model import Inventory, NodeUpdate
from rackfit_server.kubernetes import objects
from rackfit_server.kubernetes.devices import consumed_by
from rackfit_server.kubernetes.objects import CONTEXT_KINDS, Kind
from rackfit_server.sources.kubernetes.claimable import is_gpu_driver
from rackfit_server.sources.kubernetes.derived import Derived, PodDigest
from rackfit_server.sources.kubernetes.digests import KINDS, Context, Digest, Unreadable, digest_of
from rackfit_server.sources.kubernetes.facts import NodeFacts
from rackfit_server.sources.kubernetes.nodes import Host, Machine
from rackfit_server.sources.kubernetes.notes import Notes
from rackfit_server.sources.kubernetes.pods import PodUsage, filling
from rackfit_server.sources.kubernetes.settings import KubernetesSettings
from rackfit_server.sources.kubernetes.slices import Claimed, Slices
from rackfit_server.sources.kubernetes.storage import StoragePools

WAITING_HOSTS = 4096
"""Agents' reports that are kept beyond one for each node."""
_OF_DRA = (objects.DeviceClass, objects.ResourceClaim, objects.ResourceClaimTemplate)
_NO_CLAIMS = "its pods have ResourceClaims that the inventory does not give"
_NO_SLICES = "it may have GPUs for claims, and the inventory gives no ResourceSlices"
_TOO_LARGE = "its pods are too large to list whole, so what turns on the largest is undecided"


class _DraSight(NamedTuple):
    """What is seen of Dynamic Resource Allocation in the cluster as a whole."""

    lacks_claims: bool = False
    lacks_slices: bool = False
    slices_refused: bool = False
    in_use: bool = False


class ClusterView:
    def __init__(self, settings: KubernetesSettings) -> None:
        self._settings = settings
        self._digests: dict[Kind, dict[str, Any]] = {kind: {} for kind in KINDS}
        self._unlisted: set[Kind] = set()
        self._forbidden: set[Kind] = set()
        self._unreadable: dict[Kind, int] = defaultdict(int)
        self._pods_on: dict[str, dict[str, PodUsage]] = defaultdict(dict)
        self._derived = Derived()
        self._hosts: dict[str, Host] = {}
        self._managed_nodes: set[str] = set()
        """Each such service turns on the ExtendedResourceToleration admission plugin."""
        self.machines: dict[str, Machine] = {}
        self.excluded: dict[str, NodeFacts] = {}
        self.pools, self.notes = StoragePools(settings), Notes()
        self._slices = Slices()
        self._restocked: set[str] = set()
        """The nodes whose slices or claims have changed since their machines were built."""
        self._unsure: set[str] = set()
        """The nodes with claims that are not known."""
        self._dra_pods = 0
        self._dra = _DraSight()
        self._changed_nodes: set[str] = set()
        self._changed_objects: set[tuple[Kind, str]] = set()
        self._told = NodeUpdate()
        """The parts that are replaced whole, as they last went out."""

    def digest(self, item: objects.Object) -> Digest:
        return digest_of(item, self._settings)

    def put(self, kind: Kind, key: str, digest: Digest) -> None:
        held = self._digests[kind]
        old = held.get(key)
        if old == digest:
            return
        if digest is None:
            del held[key]
        else:
            held[key] = digest
        for each, present in ((old, False), (digest, True)):
            if isinstance(each, Unreadable):
                result = "so its node counts as full" if each.node else "and is not counted"
                cause = f"a {kind.__name__} cannot be read, {result}"
                if each.node:
                    self._move_pod(key, filling(each.node, key), present)
                self.notes.put(cause, f"{key} ({each.cause})", present, private=True)
                self._unreadable[kind] += 1 if present else -1
                if kind is objects.StorageClass:
                    (self.pools.unreadable.add if present else self.pools.unreadable.discard)(key)
            elif isinstance(each, PodDigest):
                self._dra_pods += each.shows_dra if present else -each.shows_dra
                if each.usage:
                    self._move_pod(key, each.usage, present)
            elif isinstance(each, Context):
                if each.json:
                    self._changed_objects.add((kind, key))
                if each.devices:
                    self._restocked |= self._slices.move(key, each.devices, present)
                    self._changed_nodes |= self._unsure
                if each.storage:
                    self.pools.move(key, each.storage, present)
        if kind is objects.Pod:
            self._changed_objects.update(self._derived.change(key, old, digest))
        if kind is objects.Node:
            self._rebuild(key)

    def put_all(
        self, kind: Kind, digests: Mapping[str, Digest] | None, *, forbidden: bool = False
    ) -> None:
        """Replace every object of a kind. None says that they are not known."""
        for key in self._digests[kind].keys() - (digests or {}).keys():
            self.put(kind, key, None)
        for key, digest in (digests or {}).items():
            self.put(kind, key, digest)
        (self._unlisted.add if digests is None else self._unlisted.discard)(kind)
        (self._forbidden.add if forbidden else self._forbidden.discard)(kind)
        self.pools.put_sight(self._unlisted, self._forbidden)

    def put_host(self, name: str, host: Host) -> bool:
        """Keep an agent's report, and say whether Kubernetes knows its node."""
        nodes = self._digests[objects.Node]
        old = self._hosts.pop(name, None)
        self._hosts[name] = host
        if len(self._hosts) > len(nodes) + WAITING_HOSTS:
            del self._hosts[next(other for other in self._hosts if other not in nodes)]
        if host != old and name in nodes:
            self._rebuild(name)
        return name in nodes

    def cards_on_host(self, name: str) -> list[GPUInfo] | None:
        """None if no agent has reported the node."""
        host = self._hosts.get(name)
        return None if host is None else [device.info for device in host.devices]

    def inventory(self) -> Inventory:
        """The whole cluster. Later changes count from here."""
        self._restock()
        self.pools.refresh()
        self._changed_nodes, self._changed_objects = set(), set()
        nodes, details = self._describe(self.machines)
        told = self._told = self._whole_parts()
        listed = ((kind, key) for kind in CONTEXT_KINDS for key in self._digests[kind])
        return Inventory(
            Cluster(nodes=nodes, storage=told.storage),
            details,
            notes=told.notes or (),
            kubernetes=told.kubernetes,
            objects=self._objects([*listed, *self._derived.json])[0],
        )

    def changes(self) -> NodeUpdate | None:
        """What has changed since the last call to this or `inventory`."""
        self._restock()
        changed = self._changed_nodes | self.pools.refresh()
        present, gone = self._objects(self._changed_objects)
        self._changed_nodes, self._changed_objects = set(), set()
        nodes, details = self._describe(name for name in changed if name in self.machines)
        old, new = self._told, self._whole_parts()
        self._told = new
        if not (changed or present or gone) and old == new:
            return None
        return NodeUpdate(
            nodes,
            details,
            remove=sorted(name for name in changed if name not in self.machines),
            storage=new.storage if new.storage != old.storage else None,
            notes=new.notes if new.notes != old.notes else None,
            kubernetes=new.kubernetes if new.kubernetes != old.kubernetes else None,
            objects=present,
            remove_objects=gone,
        )

    def _whole_parts(self) -> NodeUpdate:
        # A kind with an object that cannot be read is no better known than a forbidden one.
        unseen = {k for k in CONTEXT_KINDS if k in self._forbidden or self._unreadable[k]}
        tolerates = self._settings.tolerates_extended_resources
        info = KubernetesInfo(
            listed_kinds=sorted(k.__name__ for k in {*CONTEXT_KINDS} - self._unlisted - unseen),
            forbidden_kinds=sorted(kind.__name__ for kind in unseen),
            tolerates_extended_resources=bool(self._managed_nodes)
            if tolerates is None
            else tolerates,
        )
        notes = [*self.pools.notes, *self.notes.texts()]
        return NodeUpdate(storage=self.pools.storage, notes=notes, kubernetes=info)

    def _objects(
        self, names: Iterable[tuple[Kind, str]]
    ) -> tuple[list[ClusterObject], list[ObjectName]]:
        present, gone = [], []
        for kind, key in sorted(names, key=lambda name: (name[0].__name__, name[1])):
            digest, derived = self._digests.get(kind, {}).get(key), self._derived.json
            if json := digest.json if isinstance(digest, Context) else derived.get((kind, key)):
                present.append(ClusterObject(kind=kind.__name__, key=key, json=json))
            else:
                gone.append(ObjectName(kind=kind.__name__, key=key))
        return present, gone

    def _describe(self, names: Iterable[str]) -> tuple[list[Node], list[NodeDetail]]:
        nodes, details = [], []
        for name in sorted(names):
            pods = [pod for _, pod in sorted(self._pods_on.get(name, {}).items())]
            pods = [self._with_devices(pod) if pod.resource_claims else pod for pod in pods]
            doubt = self._doubt_claims(name, pods)
            (self._unsure.add if doubt else self._unsure.discard)(name)
            node, detail = self.machines[name].describe(pods, self.pools.rooms[name], doubt)
            self.notes.put(_TOO_LARGE, name, len(detail.allocations) < len(pods))
            nodes.append(node)
            details.append(detail)
        return nodes, details

    def _with_devices(self, pod: PodUsage) -> PodUsage:
        stock, ids = self._slices.stock(pod.node), set[str]()
        consumed = Counter[str]()
        for claim in map(self._digests[objects.ResourceClaim].get, pod.resource_claims):
            given = claim.devices if isinstance(claim, Context) else None
            results = given.results if isinstance(given, Claimed) else ()
            ids.update([f"{each.driver}/{each.pool}/{each.device}" for each in results] or [""])
            consumed.update({name: math.ceil(n) for name, n in consumed_by(results).items()})
        # The node is not described again when other devices than its own are claimed.
        own = ids.intersection(each.id for each in stock.devices) if stock else set()
        more = Allocation(
            claimed_devices=sorted(own) + [""] * (own != ids),
            claimed_capacity={name: min(n, MAX_AMOUNT) for name, n in consumed.items()},
        ).SerializeToString(deterministic=True)
        return pod._replace(allocation=pod.allocation + more)

    def _doubt_claims(self, node: str, pods: Iterable[PodUsage]) -> str:
        unknown = [pod for pod in pods if not all(map(self._knows_claim, pod.resource_claims))]
        if self._slices.stock(node):
            return _NO_CLAIMS if unknown else ""
        if not self._dra.lacks_slices:
            return ""
        machine = self.machines[node]
        # A pod that has its GPUs from a plugin claims something else, such as a network.
        held = any(set(machine.gpus.resources).isdisjoint(pod.requests or ()) for pod in unknown)
        held |= any(map(is_gpu_driver, self._slices.claimed_drivers(node)))
        return _NO_SLICES if held or self._may_hide_gpus(machine) else ""

    def _knows_claim(self, key: str) -> bool:
        given = self._digests[objects.ResourceClaim].get(key)
        return isinstance(given, Context) if key else not self._dra.lacks_claims

    def _may_hide_gpus(self, machine: Machine) -> bool:
        """Where no plugin offers any. Akash's operator would not offer such cards anyway."""
        if self._settings.akash_operator:
            return False
        offered = [n for name, n in machine.facts.allocatable.items() if machine.is_plugins(name)]
        if self._dra.in_use:
            return not any(offered)
        return self._dra.slices_refused and not offered and machine.shows_gpus

    def _restock(self) -> None:
        for name in self._restocked & self.machines.keys():
            self._rebuild(name)
        self._restocked.clear()
        slices = objects.ResourceSlice
        refused = slices in self._forbidden or bool(self._unreadable[slices])
        lacks_slices = refused or slices in self._unlisted
        has_objects = any(self._digests[kind] for kind in (slices, *_OF_DRA))
        in_use = lacks_slices and bool(self._dra_pods or (refused and has_objects))
        sight = _DraSight(objects.ResourceClaim in self._unlisted, lacks_slices, refused, in_use)
        if sight != self._dra:
            self._dra = sight
            self._changed_nodes.update(self.machines)

    def _move_pod(self, key: str, pod: PodUsage, present: bool) -> None:
        pods = self._pods_on[pod.node]
        if present:
            pods[key] = pod
        else:
            del pods[key]
        if not pods:
            del self._pods_on[pod.node]
        if pod.node in self.machines:
            self._changed_nodes.add(pod.node)

    def _rebuild(self, name: str) -> None:
        facts = self._digests[objects.Node].get(name)
        old, new = self.machines.pop(name, None), None
        self.excluded.pop(name, None)
        self._managed_nodes.discard(name)
        self._unsure.discard(name)
        if isinstance(facts, NodeFacts):
            if facts.managed:
                self._managed_nodes.add(name)
            if self._settings.exclusion(name):
                self.excluded[name] = facts
            else:
                host, stock = self._hosts.get(name, Host()), self._slices.stock(name)
                new = self.machines[name] = Machine(facts, host, self._settings, stock)
        if setting := self._settings.exclusion(name):
            self.notes.put(f"left out by {setting}", name, name in self.excluded)
        self.notes.put(_TOO_LARGE, name, applies=False)
        for machine, present in ((old, False), (new, True)):
            if machine:
                self._changed_nodes.add(name)
                for cause in machine.problems:
                    self.notes.put(cause, name, present)
        self.pools.put_node(name, new.facts if new else None)
