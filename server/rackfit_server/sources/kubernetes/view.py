"""A cluster as its Kubernetes objects describe it, and what has changed since it was last read."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from rackfit_proto.akash.inventory.v1.inventory_pb2 import Cluster, GPUInfo, Node
from rackfit_proto.rackfit.v1.cluster_pb2 import (
    ClusterObject,
    KubernetesInfo,
    NodeDetail,
    ObjectName,
)
from rackfit_server.inventory.model import Inventory, NodeUpdate
from rackfit_server.kubernetes import objects
from rackfit_server.kubernetes.objects import CONTEXT_KINDS, Kind
from rackfit_server.kubernetes.objects.evictions import PendingPod, PodRules
from rackfit_server.sources.kubernetes.claims import Claims
from rackfit_server.sources.kubernetes.digests import (
    Context,
    Digest,
    Digests,
    Unreadable,
    digest_of,
)
from rackfit_server.sources.kubernetes.facts import NodeFacts
from rackfit_server.sources.kubernetes.nodes import Host, Machine
from rackfit_server.sources.kubernetes.notes import Notes
from rackfit_server.sources.kubernetes.pods import PodDigest, PodUsage, filling
from rackfit_server.sources.kubernetes.settings import KubernetesSettings
from rackfit_server.sources.kubernetes.slices import DeviceFacts, Slices
from rackfit_server.sources.kubernetes.storage import StoragePools

WAITING_HOSTS = 4096
"""Agents' reports that are kept beyond one for each node."""
_TOO_LARGE = "its pods are too large to list whole, so what turns on the largest is undecided"

_Name = tuple[str, str]
"""An object's kind and key."""


class ClusterView:
    def __init__(self, settings: KubernetesSettings) -> None:
        self._settings, self._kept = settings, Digests()
        self._pods_on: dict[str, dict[str, PodUsage]] = defaultdict(dict)
        self._json: dict[_Name, str] = {}
        self._users: Counter[_Name] = Counter()
        """A PodRules lasts for as long as some pod has it."""
        self._hosts: dict[str, Host] = {}
        self._managed_nodes: set[str] = set()
        """Each such service turns on the ExtendedResourceToleration admission plugin."""
        self.machines: dict[str, Machine] = {}
        self.excluded: dict[str, NodeFacts] = {}
        self.pools, self.notes = StoragePools(settings, self._kept), Notes()
        self._slices = Slices()
        self._claims = Claims(self._kept, self._slices)
        self._restocked: set[str] = set()
        """The nodes whose slices or claims have changed since their machines were built."""
        self._unsure: set[str] = set()
        """The nodes with claims that are not known."""
        self._changed_nodes: set[str] = set()
        self._json_before: dict[_Name, str | None] = {}
        """Of the objects that were touched, as they last went out."""
        self._told = NodeUpdate()
        """The parts that are replaced whole, as they last went out."""

    def digest(self, item: objects.Object) -> Digest:
        return digest_of(item, self._settings)

    def put(self, kind: Kind, key: str, digest: Digest) -> None:
        held = self._kept.of[kind]
        old = held.get(key)
        if old == digest:
            return
        if digest is None:
            del held[key]
        else:
            held[key] = digest
        self._move(kind, key, old, present=False)
        self._move(kind, key, digest, present=True)
        if kind is objects.Node:
            self._rebuild(key)

    def put_all(
        self, kind: Kind, digests: Mapping[str, Digest] | None, *, forbidden: bool = False
    ) -> None:
        """Replace every object of a kind. None says that they are not known."""
        kept = self._kept
        for key in kept.of[kind].keys() - (digests or {}).keys():
            self.put(kind, key, None)
        for key, digest in (digests or {}).items():
            self.put(kind, key, digest)
        for kinds, belongs in (kept.unlisted, digests is None), (kept.forbidden, forbidden):
            if belongs != (kind in kinds):
                kinds ^= {kind}
                self.pools.look_again(kind)

    def put_host(self, name: str, host: Host) -> bool:
        """Keep an agent's report, and say whether Kubernetes knows its node."""
        nodes = self._kept.of[objects.Node]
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
        self._changed_nodes, self._json_before = set(), {}
        nodes, details = self._describe(self.machines)
        told = self._told = self._whole_parts()
        return Inventory(
            Cluster(nodes=nodes, storage=told.storage),
            details,
            notes=told.notes or (),
            kubernetes=told.kubernetes,
            objects=self._objects(self._json),
        )

    def changes(self) -> NodeUpdate | None:
        """What has changed since the last call to this or `inventory`."""
        self._restock()
        changed = self._changed_nodes | self.pools.refresh()
        touched = {name for name, json in self._json_before.items() if json != self._json.get(name)}
        kept = {name for name in touched if name in self._json}
        gone = [ObjectName(kind=kind, key=key) for kind, key in sorted(touched - kept)]
        self._changed_nodes, self._json_before = set(), {}
        nodes, details = self._describe(name for name in changed if name in self.machines)
        old, new = self._told, self._whole_parts()
        self._told = new
        if not (changed or touched) and old == new:
            return None
        return NodeUpdate(
            nodes,
            details,
            remove=sorted(name for name in changed if name not in self.machines),
            storage=new.storage if new.storage != old.storage else None,
            notes=new.notes if new.notes != old.notes else None,
            kubernetes=new.kubernetes if new.kubernetes != old.kubernetes else None,
            objects=self._objects(kept),
            remove_objects=gone,
        )

    def _whole_parts(self) -> NodeUpdate:
        unseen = set(filter(self._kept.is_unseen, CONTEXT_KINDS))
        listed = {*CONTEXT_KINDS} - self._kept.unlisted - unseen
        tolerates = self._settings.tolerates_extended_resources
        info = KubernetesInfo(
            listed_kinds=sorted(kind.__name__ for kind in listed),
            forbidden_kinds=sorted(kind.__name__ for kind in unseen),
            tolerates_extended_resources=bool(self._managed_nodes)
            if tolerates is None
            else tolerates,
        )
        notes = [*self.pools.notes, *self.notes.texts()]
        return NodeUpdate(storage=self.pools.storage, notes=notes, kubernetes=info)

    def _objects(self, names: Iterable[_Name]) -> list[ClusterObject]:
        return [ClusterObject(kind=k, key=key, json=self._json[k, key]) for k, key in sorted(names)]

    def _describe(self, names: Iterable[str]) -> tuple[list[Node], list[NodeDetail]]:
        nodes, details = [], []
        for name in sorted(names):
            pods = [pod for _, pod in sorted(self._pods_on.get(name, {}).items())]
            pods = [self._claims.with_devices(pod) if pod.resource_claims else pod for pod in pods]
            doubt = self._claims.doubt(self.machines[name], pods)
            (self._unsure.add if doubt else self._unsure.discard)(name)
            node, detail = self.machines[name].describe(pods, self.pools.rooms[name], doubt)
            self.notes.put(_TOO_LARGE, name, len(detail.allocations) < len(pods))
            nodes.append(node)
            details.append(detail)
        return nodes, details

    def _restock(self) -> None:
        for name in self._restocked & self.machines.keys():
            self._rebuild(name)
        self._restocked.clear()
        if self._claims.look_again():
            self._changed_nodes.update(self.machines)

    def _move(self, kind: Kind, key: str, digest: Digest, *, present: bool) -> None:
        step = 1 if present else -1
        if isinstance(digest, Unreadable):
            result = "so its node counts as full" if digest.node else "and is not counted"
            cause = f"a {kind.__name__} cannot be read, {result}"
            if digest.node:
                self._move_pod(key, filling(digest.node, key), present)
            self.notes.put(cause, f"{key} ({digest.cause})", present, private=True)
            self._kept.unreadable[kind] += step
        elif isinstance(digest, PodDigest):
            self._claims.dra_pods += step * digest.shows_dra
            if digest.usage:
                self._move_pod(key, digest.usage, present)
            if digest.rules:
                self._move_object((PodRules.__name__, digest.rules.name), digest.rules.json, step)
            if digest.pending:
                self._move_object((PendingPod.__name__, key), digest.pending, step)
        elif isinstance(digest, Context):
            if digest.json:
                self._move_object((kind.__name__, key), digest.json, step)
            if isinstance(digest.facts, DeviceFacts):
                self._restocked |= self._slices.move(key, digest.facts, present)
                self._changed_nodes |= self._unsure
            elif digest.facts:
                self.pools.move(key, digest.facts, present)

    def _move_object(self, name: _Name, json: str, step: int) -> None:
        self._json_before.setdefault(name, self._json.get(name))
        self._json[name] = json
        self._users[name] += step
        if not self._users[name]:
            del self._json[name], self._users[name]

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
        facts = self._kept.of[objects.Node].get(name)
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
