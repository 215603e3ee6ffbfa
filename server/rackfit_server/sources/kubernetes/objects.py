"""The fields that are read of each Kubernetes object. Decoding skips all the others."""

from fractions import Fraction
from typing import ClassVar

import msgspec

from rackfit._errors import InvalidRequestError
from rackfit._quantities import MAX_AMOUNT, parse_quantity
from rackfit_server.formats.values import BadValueError, quantity

Exact = int | Fraction


class Part(msgspec.Struct, rename="camel", frozen=True, gc=False):
    pass


class Metadata(Part, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class Object(Part, frozen=True):
    path: ClassVar[str]
    """Where the API server lists them."""
    metadata: Metadata = Metadata()

    @property
    def key(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}".removeprefix("/")


class Condition(Part, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class Taint(Part, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Part, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeInfo(Part, frozen=True):
    architecture: str = ""


class NodeStatus(Part, frozen=True):
    capacity: dict[str, str] = {}
    allocatable: dict[str, str] = {}
    conditions: tuple[Condition, ...] = ()
    node_info: NodeInfo = NodeInfo()


class Node(Object, frozen=True):
    path = "api/v1/nodes"
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Requirements(Part, frozen=True):
    requests: dict[str, str] = {}
    limits: dict[str, str] = {}


class Container(Part, frozen=True):
    name: str = ""
    restart_policy: str = ""
    resources: Requirements = Requirements()


class EmptyDir(Part, frozen=True):
    medium: str = ""
    size_limit: str = "0"


class Volume(Part, frozen=True):
    empty_dir: EmptyDir | None = None


class PodSpec(Part, frozen=True):
    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Requirements = Requirements()
    overhead: dict[str, str] = {}
    volumes: tuple[Volume, ...] = ()


class ContainerStatus(Part, frozen=True):
    name: str = ""
    resources: Requirements | None = None
    allocated_resources: dict[str, str] = {}


class PodStatus(Part, frozen=True):
    phase: str = ""
    resize: str = ""
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Object, frozen=True):
    path = "api/v1/pods"
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


class Expression(Part, frozen=True):
    key: str = ""
    operator: str = "In"
    values: tuple[str, ...] = ()


class Selector(Part, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()


class Topology(Part, frozen=True):
    match_label_expressions: tuple[Expression, ...] = ()


class StorageClass(Object, frozen=True):
    path = "apis/storage.k8s.io/v1/storageclasses"
    provisioner: str = ""
    allowed_topologies: tuple[Topology, ...] = ()


class CSIStorageCapacity(Object, frozen=True):
    path = "apis/storage.k8s.io/v1/csistoragecapacities"
    storage_class_name: str = ""
    capacity: str = "0"
    node_topology: Selector | None = None


class VolumeSpec(Part, frozen=True):
    storage_class_name: str = ""
    capacity: dict[str, str] = {}


class PersistentVolume(Object, frozen=True):
    path = "api/v1/persistentvolumes"
    spec: VolumeSpec = VolumeSpec()


Kind = type[Object]
STORAGE_KINDS: tuple[Kind, ...] = (StorageClass, CSIStorageCapacity, PersistentVolume)
KINDS: tuple[Kind, ...] = (Node, Pod, *STORAGE_KINDS)


def amount(name: str, text: str) -> Exact:
    """A quantity's exact value, in millicores for "cpu"."""
    try:
        value = parse_quantity(quantity(text))
    except BadValueError as error:
        raise InvalidRequestError.at(name, str(error)) from None
    if value < 0:
        raise InvalidRequestError.at(name, f"{text[:80]!r} is negative")
    value = min(value * 1000 if name == "cpu" else value, MAX_AMOUNT)
    return value.numerator if value.denominator == 1 else value


def amounts(quantities: dict[str, str]) -> dict[str, Exact]:
    """A resource list's exact values. Built-in resources are named in any letter case."""
    names = (name if "/" in name else name.lower() for name in quantities)
    return {name: amount(name, text) for name, text in zip(names, quantities.values(), strict=True)}
