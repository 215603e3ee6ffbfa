"""Pools of persistent storage, and the room that each node has in them."""

from collections import defaultdict
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from rackfit_common.quantities import MAX_AMOUNT
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Storage
from rackfit_proto.rackfit.v1.cluster_pb2 import VolumeRoom
from rackfit_server.inventory.pool_marks import mark_unsized
from rackfit_server.kubernetes.objects import (
    CSIDriver,
    CSIStorageCapacity,
    Kind,
    PersistentVolume,
    StorageClass,
)
from rackfit_server.kubernetes.storage import LOCAL_PATH, NO_PROVISIONER
from rackfit_server.sources.kubernetes.ceph import PROVISIONER_SUFFIX, pool_sizes
from rackfit_server.sources.kubernetes.digests import Digests
from rackfit_server.sources.kubernetes.facts import NodeFacts
from rackfit_server.sources.kubernetes.nodes import Room, offered_classes, write_pair
from rackfit_server.sources.kubernetes.reach import Nodes, Placed, Reach, name_of, reaches
from rackfit_server.sources.kubernetes.settings import KubernetesSettings
from rackfit_server.sources.kubernetes.volumes import (
    MANAGED,
    Capacity,
    ClassFacts,
    StorageFacts,
    Volume,
)

AKASH_CLASS_PREFIX = "akash.network/capabilities.storage.class."
_NO_LIMIT = -1


class _Space(Enum):
    """Where a class's volumes come from."""

    REPORTED = auto()
    NODE_DISK = auto()
    STATIC = auto()
    ELSEWHERE = auto()
    UNKNOWN = auto()


class _Class:
    """What the volumes and reports of one class add up to."""

    def __init__(self) -> None:
        self.volumes, self.available = Placed[int](), Placed[int]()
        self.reports = Placed[Capacity]()
        self.volume_bytes = self.available_bytes = self.reported_bytes = 0

    def move_volume(self, key: str, volume: Volume, present: bool) -> None:
        size, grown = (volume.size, volume.size) if present else (None, -volume.size)
        self.volumes.put(key, volume.reach, size)
        self.volume_bytes += grown
        if volume.available:
            self.available.put(key, volume.reach, size)
            self.available_bytes += grown

    def move_report(self, key: str, report: Capacity, present: bool) -> None:
        self.reported_bytes -= self.free_in(report.reach)
        self.reports.put(key, report.reach, report if present else None)
        self.reported_bytes += self.free_in(report.reach)

    def free_in(self, reach: Reach) -> int:
        # A driver that restarts may report the same nodes twice for a while.
        same = self.reports.groups.get(reach, {}) if reach else {}
        return min((report.free for report in same.values()), default=0)


class _Offer(NamedTuple):
    space: _Space
    reach: Reach


class StoragePools:
    """Kept current object by object. A volume or a report costs only the nodes that it reaches."""

    def __init__(self, settings: KubernetesSettings, kept: Digests) -> None:
        self.storage: list[Storage] = []
        self.notes: list[str] = []
        self.rooms: dict[str, dict[str, Room]] = {}
        """For each node, its room in each class."""
        self.volumes_left_out = False
        """Whether a dump's pods mount volumes that it does not give."""
        self._settings, self._sizes = settings, settings.pool_bytes()
        self._kept, self._nodes = kept, Nodes()
        self._classes: dict[str, _Class] = defaultdict(_Class)
        self._offers: dict[str, _Offer] = {}
        self._disk_bytes = 0
        self._stale_nodes: set[str] = set()
        self._stale_reaches: set[Reach] = set()
        self._stale = True

    def move(self, key: str, facts: StorageFacts, present: bool) -> None:
        self._stale = True
        if isinstance(facts, Capacity):
            self._classes[facts.storage_class].move_report(key, facts, present)
            self._stale_reaches.add(facts.reach)
        elif isinstance(facts, Volume):
            self._classes[facts.storage_class].move_volume(key, facts, present)
            offer = self._offers.get(facts.storage_class)
            if offer and offer.space in (_Space.NODE_DISK, _Space.STATIC):
                self._stale_reaches.add(facts.reach)

    def put_node(self, name: str, node: NodeFacts | None) -> None:
        old = self._nodes.all.get(name)
        self._stale = True
        self._stale_nodes.add(name)
        self._disk_bytes += _disk_bytes(node) - _disk_bytes(old)
        self._nodes.put(name, node)
        if old and node and old.labels == node.labels:
            return
        # Space that another node had to itself may now be shared, or the other way round.
        for each in filter(None, (old, node)):
            for totals in self._classes.values():
                for reach in (*totals.reports.at(each), *totals.available.at(each)):
                    self._stale_nodes.update(self._few_within(reach))

    def look_again(self, kind: Kind) -> None:
        """After a change in whether a kind is listed, or may be."""
        self._stale = True
        if kind is StorageClass:
            self._stale_nodes.update(self._nodes.all)

    def refresh(self) -> set[str]:
        """Bring `storage`, `notes` and `rooms` up to date. Gives the nodes whose room changed."""
        if not self._stale:
            return set()
        offers = self._offers
        self._work_out_pools()
        stale = self._stale_nodes
        if offers != self._offers:
            stale.update(self._nodes.all)
        else:
            stale.update(
                name for reach in self._stale_reaches for name in self._nodes.within(reach)
            )
        self._stale, self._stale_nodes, self._stale_reaches = False, set(), set()
        changed = set()
        for name in stale:
            old = self.rooms.pop(name, None)
            if node := self._nodes.all.get(name):
                self.rooms[name] = self._rooms_of(node)
                changed.update([name] if self.rooms[name] != old else [])
        return changed

    def classes_for_leases(self, node: str) -> list[str]:
        """Akash's operator labels a node with each class of its config that exists."""
        offered = offered_classes(self.rooms.get(node, {}))
        if config := self._settings.operator_config:
            known = self._kept.all_facts(StorageClass)
            return [name for name in (*known, *offered) if config.allows(node, name)]
        return offered

    def rules_out(self, node: str, name: str) -> bool:
        """Whether the node surely cannot use the class, or was set not to."""
        settings, known = self._settings, self._kept.facts(StorageClass, name)
        if settings.operator_config and not settings.operator_config.allows(node, name):
            return True
        if settings.storage_classes and name not in settings.storage_classes:
            return True
        if known:
            return not reaches(known.reach, self._nodes.all[node])
        return StorageClass not in self._kept.unlisted and name not in self._kept.of[StorageClass]

    @property
    def _lacks_volumes(self) -> bool:
        return self.volumes_left_out or PersistentVolume in self._kept.forbidden

    def _work_out_pools(self) -> None:
        self.storage, self.notes, self._offers = [], [], {}
        reported = [name for name, totals in self._classes.items() if totals.reports.groups]
        classes, in_rook = self._kept.all_facts(StorageClass), pool_sizes(self._kept)
        named = reported if StorageClass in self._kept.unlisted else classes
        for name in sorted({*named, *self._sizes, *self._settings.storage_classes}):
            known, totals = classes.get(name, ClassFacts()), self._classes[name]
            in_ceph = known.provisioner.endswith(PROVISIONER_SUFFIX)
            size = self._sizes.get(name, in_rook.get(known.ceph_pool) if in_ceph else None)
            space = self._space_of(name, totals, size is not None)
            if isinstance(space, str):
                self.notes.append(f"storage class {name} is left out: {space}")
                continue
            # Only a driver's own report says what is free with no sum of the volumes.
            summed = name in self._sizes or (
                space is not _Space.REPORTED and (size is not None or space is not _Space.ELSEWHERE)
            )
            cause = "has no known size; set one in pool_sizes"
            if summed and space is not _Space.UNKNOWN and self._lacks_volumes:
                space, cause = _Space.UNKNOWN, "has no known room without persistentvolumes"
            self._offers[name] = _Offer(space, known.reach)
            used = totals.volume_bytes - (totals.available_bytes if space is _Space.STATIC else 0)
            sizes = {
                # Drivers report what is free, so volumes that exist are added back.
                _Space.REPORTED: totals.reported_bytes + used,
                _Space.NODE_DISK: self._disk_bytes,
                _Space.STATIC: totals.volume_bytes,
            }
            if size is None or (space is _Space.REPORTED and name not in self._sizes):
                size = sizes.get(space, _NO_LIMIT)
            pool = Storage()
            setattr(pool.info, "class", name)
            write_pair(pool.quantity, size, size, used)
            if space is _Space.UNKNOWN:
                mark_unsized(pool.quantity)
                self.notes.append(f"storage class {name} {cause}")
            self.storage.append(pool)

    def _space_of(self, name: str, totals: _Class, sized: bool) -> _Space | str:
        """Or why the class is left out."""
        wanted, config = self._settings.storage_classes, self._settings.operator_config
        known = self._kept.facts(StorageClass, name)
        provisioner = known.provisioner if known else ""
        if wanted and name not in wanted:
            return "it is not among storage_classes"
        if StorageClass not in self._kept.unlisted and not known:
            return "the cluster has no such StorageClass"
        if config and name not in config.cluster_storage:
            return "it is not in the operator's cluster_storage"
        if self._settings.akash_operator and known and not known.for_akash:
            return f"it lacks the label {MANAGED}=true"
        if any(totals.reports.groups):
            return _Space.REPORTED
        if sized:
            return _Space.ELSEWHERE
        if provisioner == LOCAL_PATH:
            return _Space.NODE_DISK
        if provisioner == NO_PROVISIONER:
            return _Space.STATIC
        if totals.reports.groups:
            return "its CSIStorageCapacity has no nodeTopology"
        driver = self._kept.facts(CSIDriver, provisioner)
        tracked = driver and driver.spec.storage_capacity
        unseen = CSIStorageCapacity in self._kept.forbidden and CSIDriver in self._kept.unlisted
        finite = tracked or provisioner.endswith(PROVISIONER_SUFFIX)
        if finite or unseen or not provisioner or self._settings.akash_operator:
            return _Space.UNKNOWN
        return _Space.ELSEWHERE

    def _rooms_of(self, node: NodeFacts) -> dict[str, Room]:
        rooms = {}
        if StorageClass in self._kept.unlisted:
            labelled = [key for key in node.labels if key.startswith(AKASH_CLASS_PREFIX)]
            rooms = {name: Room() for key in labelled if (name := key[len(AKASH_CLASS_PREFIX) :])}
        for name, totals in self._classes.items():
            offer = self._offers.get(name)
            if offer and reaches(offer.reach, node):
                if room := self._room(offer.space, totals, node):
                    rooms[name] = room
            elif room := self._room(_Space.REPORTED, totals, node):
                rooms[name] = room._replace(offered=False)
        if config := self._settings.operator_config:
            for name, room in rooms.items():
                rooms[name] = room._replace(offered=room.offered and config.allows(node.name, name))
        return dict(sorted(rooms.items()))

    def _room(self, space: _Space, totals: _Class, node: NodeFacts) -> Room | None:
        if space is _Space.NODE_DISK:
            on_disk = (name for name, offer in self._offers.items() if offer.space is space)
            groups = (self._classes[name].volumes.at(node).values() for name in on_disk)
            return Room(on_disk=sum(sum(sizes) for group in groups for sizes in group))
        if space is _Space.STATIC and (volumes := totals.available.at(node)):
            sizes = volumes.values()
            room = VolumeRoom(largest_bytes=max(map(max, sizes)))
            room.smallest_bytes = min(map(min, sizes))
            if self._are_one_nodes(volumes):
                room.free_bytes = min(sum(map(sum, sizes)), MAX_AMOUNT)
                room.free_volumes = sum(map(len, sizes))
            return Room(room)
        if space is _Space.REPORTED and (reports := totals.reports.at(node)):
            free = max(map(totals.free_in, reports))
            largest = max(report.largest for same in reports.values() for report in same)
            if self._are_one_nodes(reports):
                return Room(VolumeRoom(free_bytes=free, largest_bytes=largest))
            name = max(name_of(each) for each in reports if totals.free_in(each) == free)
            return Room(VolumeRoom(largest_bytes=largest, shared_space=name, shared_bytes=free))
        return Room() if space in (_Space.ELSEWHERE, _Space.UNKNOWN) else None

    def _are_one_nodes(self, spaces: Iterable[Reach]) -> bool:
        return all(len(self._few_within(reach)) == 1 for reach in spaces)

    def _few_within(self, reach: Reach) -> set[str]:
        """Its nodes, or three of them if it has more."""
        names: set[str] = set()
        for name in self._nodes.within(reach):
            names.add(name)
            if len(names) > 2:
                break
        return names


def _disk_bytes(node: NodeFacts | None) -> int:
    if node is None or node.out_of_service:
        return 0
    return node.allocatable.get("ephemeral-storage", 0)
