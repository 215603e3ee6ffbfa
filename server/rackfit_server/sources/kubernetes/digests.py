"""What is kept of each Kubernetes object."""

from collections import Counter
from typing import Any, NamedTuple

from msgspec.structs import replace

from rackfit_server.kubernetes.cluster_objects import kept_json
from rackfit_server.kubernetes.objects import KINDS, Kind, Node, Object, Pod, ResourceSlice
from rackfit_server.kubernetes.pruning import prune
from rackfit_server.sources.kubernetes.facts import NodeFacts, node_facts
from rackfit_server.sources.kubernetes.pods import PodDigest, pod_digest
from rackfit_server.sources.kubernetes.settings import KubernetesSettings
from rackfit_server.sources.kubernetes.slices import DeviceFacts
from rackfit_server.sources.kubernetes.volumes import StorageFacts, storage_facts


class Context(NamedTuple):
    """An object that is neither a node nor a pod."""

    json: str
    """Empty for a slice of which the nodes' details say everything."""
    facts: StorageFacts | DeviceFacts | None


class Unreadable(NamedTuple):
    cause: str
    node: str = ""
    """Of a pod that is bound."""


Digest = NodeFacts | PodDigest | Context | Unreadable | None
"""None is an object that is gone, or that has no bearing."""


class Digests:
    """All that are kept, and which kinds may have more."""

    def __init__(self) -> None:
        self.of: dict[Kind, dict[str, Digest]] = {kind: {} for kind in KINDS}
        self.unlisted: set[Kind] = set()
        self.forbidden: set[Kind] = set()
        self.unreadable: Counter[Kind] = Counter()

    def facts(self, kind: Kind, key: str) -> Any:
        """None for an object that is not there, or cannot be read."""
        digest = self.of[kind].get(key)
        return digest.facts if isinstance(digest, Context) else None

    def all_facts(self, kind: Kind) -> dict[str, Any]:
        return {key: facts for key in self.of[kind] if (facts := self.facts(kind, key))}

    def is_unseen(self, kind: Kind) -> bool:
        """A kind with an object that cannot be read is no better known than a forbidden one."""
        return kind in self.forbidden or bool(self.unreadable[kind])


def digest_of(item: Object, settings: KubernetesSettings) -> Digest:
    """Raises InvalidRequestError for a quantity that cannot be read."""
    if isinstance(item, Pod):
        counted = settings.count_memory_volumes
        return pod_digest(item, settings.akash_operator if counted is None else counted)
    if isinstance(item, Node):
        return node_facts(item)
    if isinstance(item, ResourceSlice):
        item = prune(item)
        shared = replace(item.spec, devices=tuple(d for d in item.spec.devices if not d.node_name))
        return Context(kept_json(replace(item, spec=shared)) if shared.devices else "", item)
    facts = prune(item) if isinstance(item, DeviceFacts) else storage_facts(item)
    return Context(kept_json(item), facts)
