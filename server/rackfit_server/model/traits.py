"""The keys of labels that adapters derive. Each has a space, which no Kubernetes key can."""

from rackfit_server.model.labels import EXISTS, Pods, PodTerm, Requirement

# Of nodes.
NAME = "node name"
"""Every node has its own, so as a topology key it makes each node a domain."""
CLUSTER = "whole cluster"
"""Every node has the same, so as a topology key it makes one domain."""
LABELLED = "has labels"
OUT_OF_SERVICE = "out of service"
"""Its value is one of the next four."""
CORDONED, NOT_READY, STALE, DRAINED = "cordoned", "not ready", "stale", "drained"
DOWN = "starts no pods"
"""It is not ready, whether or not it is also cordoned."""
NETWORK, FABRIC = "rdma network", "rdma fabric"
ODD_FABRIC = "rdma fabric of no known spelling"
ADAPTERS_PER_GPU = "rdma adapters to gpus"
"""Such as 1:2, and at most 1:1."""
FEW_ADAPTERS = "fewer rdma adapters than gpus"
KNOWN_LEVELS = "topology levels"
"""Its value is the well-known levels among the node's labels, with spaces between."""
SHARES_CARDS = "shares cards"
"""In any way."""
SHARED_BY_MEMORY = "shares cards by memory"
SLICED_ON_DEMAND = "slices cards on demand"
CARD_UNKNOWN = "card unknown"
"""Its value says what is not known of some card, and is one of the next two."""
OF_MODEL, OF_SIZE = "model", "size"
ONE_SHARE_OF = "one share of "
"""Followed by a resource of which a container can have only 1, as under MPS."""
VENDOR_UNKNOWN = "gpu vendor unknown"
"""Its GPUs are offered under each vendor's usual resource, though only one can be right."""
CLAIMABLE = "has claimable devices"
CARDS_BY_CLAIM = "offers cards only to claims"
CLAIMS_UNKNOWN = "claims unknown"
"""Its value says why. Where that bears on its GPUs, it has the next too."""
CARDS_MAY_BE_CLAIMED = "cards may be claimed"
SLICES_UNSEEN = "slices unseen"
"""Its devices are not listed at all, so it may have GPUs that only claims can ask for."""
OF_CLAIMED_CARDS = (CARDS_BY_CLAIM, CARDS_MAY_BE_CLAIMED)
COUNTS_DEVICES = "counts devices in "
"""Followed by the name of the resource for its RDMA, or of an unusual one for its GPUs."""
GUARDED = "guards a resource"
"""It has a taint named after its resource for GPUs or RDMA."""
VOLUME_ROOM = "limits volumes"
LASTING = (NAME, NETWORK, FABRIC)
"""No pod changes these, so holds are rechecked by them. Their spelling is in the store's format."""
UNLISTED_PODS = "unlisted pods"
"""Its value is the keys of the domains that they may keep any pod out of, one to a line."""

HOSTNAME = "kubernetes.io/hostname"
"""An ordinary label, which an imagined node needs its own value of."""


def is_trait(key: str) -> bool:
    return " " in key


def cpu(facts: frozenset[tuple[str, str]]) -> str:
    """On a node with a processor of which all these are true."""
    return f"cpu {sorted(facts)}"


STORAGE_CLASS = "storage class "
"""Followed by a class that the node can mount. Its value is the largest volume, in bytes."""
LARGEST_VOLUME = "largest volume of "
"""Followed by a class. The same value, only where the source reports it."""
STATIC_VOLUMES = "static volumes of "
"""Followed by a class of which each claim takes a whole volume."""
UNEVEN_VOLUMES = "uneven volumes of "
"""Followed by a class. Its static volumes can be counted only for claims up to this size."""
SHARED_BYTES, SHARED_SPACE = "shared bytes of ", "shared space of "
"""Followed by a class. Their values are what is free there, and that with the space's name."""
ON_NODE_DISK = "node disk holds "
"""Followed by a class."""

# Of running pods.
RULES, GANG, READINESS = "pod rules", "gang of", "pod readiness"
"""Their values are the name of its PodRules, that of its gang, and one of the next two."""
STARTING, UNREADY = "starting", "unready"

# Of pods. Reservations store these, so their spelling is part of the store's format.
ATTACHES = "attaches "
"""Followed by a CSI driver. Its value counts the pod's own new volumes, then names its claims."""
_HOST_PORT = "host port "
_ANY_ADDRESS = "0.0.0.0"


def port_labels(port: int, protocol: str, ip: str) -> dict[str, str]:
    """What a pod that takes this host port carries."""
    taken = f"{_HOST_PORT}{port}/{protocol or 'TCP'}"
    return {taken: "", f"{taken} {ip or _ANY_ADDRESS}": ""}


def port_rivals(port: int, protocol: str, ip: str) -> list[PodTerm]:
    """The pods that it cannot share a node with."""
    taken = f"{_HOST_PORT}{port}/{protocol or 'TCP'}"
    keys = [taken] if ip in ("", _ANY_ADDRESS) else [f"{taken} {ip}", f"{taken} {_ANY_ADDRESS}"]
    return [PodTerm(NAME, Pods((Requirement(key, EXISTS),), namespace_labels=())) for key in keys]


def is_of_ports(pods: Pods) -> bool:
    return any(each.key.startswith(_HOST_PORT) for each in pods.labels)


def mounts(claim: str) -> str:
    """On a pod that mounts this claim of its own namespace."""
    return f"mounts {claim}"
