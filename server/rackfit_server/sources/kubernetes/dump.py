"""Inventory from the output of `kubectl get`, in JSON or YAML."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

from rackfit_common.errors import InvalidRequestError, faults_at
from rackfit_common.reading.keys import resembling
from rackfit_common.reading.kubectl import FULL_DUMP
from rackfit_server.inventory.model import Inventory
from rackfit_server.kubernetes import objects
from rackfit_server.kubernetes.allocations import volume_claims
from rackfit_server.kubernetes.cluster_objects import in_its_namespace
from rackfit_server.kubernetes.documents import field, group_of, is_custom, items_of, kind_of
from rackfit_server.kubernetes.loose import read_loosely
from rackfit_server.kubernetes.objects import KINDS, Kind
from rackfit_server.sources.kubernetes.digests import Digest
from rackfit_server.sources.kubernetes.facts import NodeFacts
from rackfit_server.sources.kubernetes.omissions import Namespaces, Templates
from rackfit_server.sources.kubernetes.pods import PodDigest, settled
from rackfit_server.sources.kubernetes.settings import KubernetesSettings
from rackfit_server.sources.kubernetes.view import ClusterView
from rackfit_server.words import plural

_KINDS = {kind.__name__.lower(): kind for kind in KINDS}
_Objects = dict[tuple[Kind, str], Digest]


class DumpFile(NamedTuple):
    """One file of a folder. Files have no order in time, so none replaces another's lists."""

    name: str
    documents: Iterable[object]


def is_kubernetes(document: object) -> bool:
    """Whether a document is a Kubernetes object of a kind that is read, a list, or an event."""
    if isinstance(document, DumpFile):
        return True
    kind = _kind_name(_event_object(document) or document)
    if kind:
        return kind in _KINDS or kind.endswith("list")
    items = document if isinstance(document, list) else field(document, "items")
    return isinstance(items, list) and any(_kind_name(item) in _KINDS for item in items)


def lists_nodes(document: object) -> bool:
    """Whether it is a list with nodes in it, and so all the nodes of some cluster."""
    items = field(document, "items")
    kinds = map(_kind_name, items) if isinstance(items, list) else ()
    return _kind_name(document) == "nodelist" or "node" in kinds


def view_of_dump(documents: Iterable[object], settings: KubernetesSettings) -> ClusterView:
    return _Dump(documents, settings).view


def read_dump(documents: Iterable[object], settings: KubernetesSettings) -> Inventory:
    """Read lists, single objects and watch events, in any mix. Other kinds are passed over."""
    dump = _Dump(documents, settings)
    inventory = dump.view.inventory()
    if not (gap := dump.missing_pods()):
        return inventory
    note = f"{gap}, and the nodes are assumed to run no others"
    if not settings.assume_empty:
        note = (
            f"{gap}, so usage is unknown; make a full one with `{FULL_DUMP}`, "
            "or pass --assume-empty if the nodes run no others"
        )
    notes = [*inventory.notes, note]
    return dataclasses.replace(inventory, usage_unknown=not settings.assume_empty, notes=notes)


class _Dump:
    def __init__(self, documents: Iterable[object], settings: KubernetesSettings) -> None:
        self.view = ClusterView(settings)
        self._namespaces, self._templates = Namespaces(), Templates()
        self._unlisted_pods: list[str] = []
        self._mounts_volumes = False
        by_kind: dict[Kind, dict[str, Digest]] = defaultdict(dict)
        for (kind, key), digest in self._merge(documents).items():
            if isinstance(digest, PodDigest):
                digest = settled(digest, partial(self._templates.name_the_node, key))
            by_kind[kind][key] = digest
        nodes = by_kind[objects.Node].values()
        if not nodes:
            raise InvalidRequestError(f"the dump holds no nodes; make one with `{FULL_DUMP}`")
        if not any(isinstance(node, NodeFacts) and node.capacity for node in nodes):
            cause = "no node in the dump has status.allocatable or status.capacity"
            raise InvalidRequestError(cause)
        self._has_pods = bool(by_kind[objects.Pod])
        if self._unlisted_pods:
            self._namespaces.see_pods_among(self._unlisted_pods)
        has_volumes = bool(by_kind[objects.PersistentVolume])
        self.view.pools.volumes_left_out = self._mounts_volumes and not has_volumes
        for kind in KINDS:
            self.view.put_all(kind, by_kind[kind] or None)

    def missing_pods(self) -> str:
        """Anyone may read this, so it names no namespace."""
        if not self._has_pods:
            return "the dump holds no pods"
        few = plural(len(self._namespaces.only()), "namespace")
        return f"the dump holds the pods of only {few}" if self._namespaces.only() else ""

    def _merge(self, documents: Iterable[object]) -> _Objects:
        """Later objects win. A list that repeats part of an earlier one is a newer snapshot."""
        found: _Objects = {}
        listed_in: dict[tuple[Kind, str], int] = {}
        lists: dict[int, _Objects] = {}
        for number, document in enumerate(documents, 1):
            if isinstance(document, DumpFile):
                with faults_at(document.name):
                    found.update(self._merge(document.documents))
                continue
            place = f"document {number}"
            changed = _event_object(document)
            if changed or not _is_list(document):
                item = self._read(changed or document, "", place)
                found.update(item)
                self._unlisted_pods += [key for kind, key in item if kind is objects.Pod]
                if changed and str(field(document, "type")).strip().upper() == "DELETED":
                    for key in item:
                        del found[key]
                continue
            listed = self._read_list(document, place)
            for older in {listed_in[key] for key in listed if key in listed_in}:
                for key in lists.pop(older):
                    found.pop(key, None)
                    del listed_in[key]
            lists[number] = listed
            listed_in.update(dict.fromkeys(listed, number))
            found.update(listed)
        return found

    def _read_list(self, document: object, place: str) -> _Objects:
        with faults_at(place):
            if (items := items_of(document)) is None:
                raise InvalidRequestError("a list needs `items`")
            if field(document, "metadata", "continue"):
                raise InvalidRequestError(f"this is one page of a list; use `{FULL_DUMP}`")
        implied = _kind_name(document).removesuffix("list")
        listed: _Objects = {}
        for index, item in enumerate(items):
            for key, digest in self._read(item, implied, f"{place}, items[{index}]").items():
                if key in listed:
                    cause = f"{key[0].__name__} {key[1]!r} is listed twice"
                    raise InvalidRequestError.at(place, cause)
                listed[key] = digest
        if any(kind is objects.Pod for kind, _ in listed) or (not items and implied in ("", "pod")):
            self._namespaces.see_pods_among(key for _, key in listed)
        return listed

    def _read(self, item: object, implied: str, place: str) -> _Objects:
        """One object, or nothing for a kind that is not read."""
        if item is None:
            return {}
        name = _kind_name(item) or implied
        kind = _KINDS.get(name)
        if kind is objects.Topology and _is_of_another_group(item, kind):
            kind = objects.KaiTopology
        if _is_of_another_group(item, kind):
            return {}
        if kind is None:
            slip = resembling(name.removesuffix("list"), _KINDS, narrowly=True)
            if slip or not (name.isascii() and name.isalnum()):
                raise InvalidRequestError.at(place, "`kind` is missing or misspelt")
            self._templates.see_other(item, name)
            return {}
        if given := field(item, "metadata", "name"):
            place = f"{kind.__name__} {str(given)[:80]!r}"
        with faults_at(place):
            read = in_its_namespace(read_loosely(item, kind))
            if not read.metadata.name:
                raise InvalidRequestError(f"a {kind.__name__} needs metadata.name")
            digest = self.view.digest(read)
        self._namespaces.see(read)
        if isinstance(read, objects.Pod):
            self._templates.see_pod(read)
            if read.status.start_time and volume_claims(read.spec, ""):
                self._mounts_volumes = True
        return {(kind, read.key): digest}


def _is_of_another_group(item: object, kind: Kind | None) -> bool:
    """Custom kinds may have the names of others: Longhorn has a Node, and AWS a CNINode."""
    group = group_of(item) or ""
    return is_custom(group) and all(each.group() != group for each in ([kind] if kind else KINDS))


def _is_list(document: object) -> bool:
    if kind := _kind_name(document):
        return kind.endswith("list")
    return isinstance(document, list) or field(document, "items") is not None


def _event_object(document: object) -> Any:
    changed = field(document, "object")
    return changed if isinstance(changed, Mapping) and field(document, "type") else None


def _kind_name(document: object) -> str:
    return kind_of(document).lower()
