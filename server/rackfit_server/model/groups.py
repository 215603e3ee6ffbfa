"""What an adapter gives the engine and advice, and what it may ask of a cluster."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol, Self

from rackfit_proto.akash.deployment.v1beta4.groupspec_pb2 import GroupSpec
from rackfit_server.hardware.skus import Sku
from rackfit_server.model import traits
from rackfit_server.model.labels import EXISTS, Labels, Pods, PodTerm, Requirement
from rackfit_server.model.nodes import Allocation, Node, Taint
from rackfit_server.model.records import Record
from rackfit_server.model.rules import Labelled, Rule
from rackfit_server.model.terms import Terms
from rackfit_server.model.workloads import Workload

REPLICAS = "replicas"


class Cluster(Protocol):
    """No method here looks at each node in Python, once it has seen the keys that it is given."""

    @property
    def terms(self) -> Terms: ...

    @property
    def nodes(self) -> Sequence[Node]: ...

    @property
    def vague_gpus(self) -> Sequence[Sku]:
        """The SKUs that leave something out. Some may be on no node any more."""

    def has_free(self, sku: Sku) -> bool: ...

    def select(self, rules: Sequence[Rule]) -> Sequence[int]:
        """The places in `nodes` of those that pass all the rules."""

    def has_label(self, key: str) -> bool:
        """Whether some node has this label or trait."""

    def values(self, key: str) -> Sequence[str]:
        """Those that nodes have of this label or trait."""

    def lists(self, resource: str) -> bool:
        """Whether some node reports this resource, even as none free."""

    def pods(self, wanted: Pods) -> Sequence[tuple[int, Allocation]]:
        """Those that are running or held, each with its node's place."""

    def hosting(self, wanted: Pods) -> Sequence[int]:
        """The places of the nodes that have some of those."""

    def nominated(self) -> Iterable[tuple[int, Allocation]]: ...

    def repelling(self) -> Iterable[tuple[PodTerm, Iterable[int]]]:
        """The anti-affinity of running and held pods, with their nodes' places."""

    def held(self) -> Iterable[tuple[int, Allocation]]:
        """What reservations hold."""

    def repelled_keys(self) -> Iterable[str]:
        """The pod labels that the anti-affinity of running, held and nominated pods names."""

    def unread_parts(self) -> int:
        """How many nodes' devices a pod set with wants would first have to have read."""

    def namespace_labels(self, namespace: str) -> Labels: ...


def has_labels(cluster: Cluster) -> bool:
    """Whether its source gives nodes' labels, so that one which is not given is absent."""
    return cluster.terms.kubernetes is not None or cluster.has_label(traits.LABELLED)


def having(cluster: Cluster, key: str, *rules: Rule) -> Sequence[int]:
    """The places of the nodes that have this label or trait, and pass the rules."""
    marked = Labelled(0, "", ((Requirement(key, EXISTS),),))
    return cluster.select([marked, *rules]) if cluster.has_label(key) else []


class Amount(NamedTuple):
    """A figure in a request that advice may turn down."""

    unit: int
    resource: str
    """REPLICAS, GPUS or a resource's name."""
    asked: int
    noun: str = ""
    """What to call a size, if not by its resource."""
    part: int | str | None = None
    """The adapter's own note of where it is. Text is the name of a container, and is shown."""
    step: int = 1
    """It must be a multiple of this, as replicas must be of a slice."""


class Resize(NamedTuple):
    amount: Amount
    value: int


class OtherGpu(NamedTuple):
    unit: int
    sku: Sku


class OtherClass(NamedTuple):
    unit: int
    old: str
    new: str


class OtherFabric(NamedTuple):
    fabric: str
    """Empty drops the pin."""


class MixGpus(NamedTuple):
    pass


class OtherLabel(NamedTuple):
    """Wherever the unit's node selector or affinity names the key, it asks for this value."""

    unit: int
    key: str
    value: str | None
    """None drops what it asks of the key."""


class OtherLevel(NamedTuple):
    """Wherever the unit must stay within a domain of one level, it takes one of the other."""

    unit: int
    old: str
    new: str
    """Empty drops the need."""


class Tolerate(NamedTuple):
    unit: int
    taints: tuple[Taint, ...]


Edit = Resize | OtherGpu | OtherClass | OtherFabric | MixGpus | OtherLabel | OtherLevel | Tolerate


class Group(Protocol):
    """What was asked. It is never changed, and may be used from any thread."""

    @property
    def name(self) -> str: ...

    @property
    def spec(self) -> GroupSpec | None:
        """As much of it as a GroupSpec can say."""

    @property
    def digest(self) -> str:
        """Equal for equal requests, and free of secrets. Empty where `spec` says it all."""

    @property
    def edits(self) -> tuple[type, ...]:
        """The kinds of Edit that `changed` takes."""

    def workload(self, cluster: Cluster, replicas: Mapping[int, int] = {}) -> Workload:
        """`replicas` overrides the counts of units that have an Amount of REPLICAS."""

    def amounts(self) -> Sequence[Amount]:
        """Unit by unit."""

    def changed(self, edits: Iterable[Edit]) -> "Group": ...


class Wrapper(Record, frozen=True):
    """The base of a Group that is another, but for its `workload`."""

    group: Group

    @property
    def name(self) -> str:
        return self.group.name

    @property
    def spec(self) -> GroupSpec | None:
        return self.group.spec

    @property
    def digest(self) -> str:
        return self.group.digest

    @property
    def edits(self) -> tuple[type, ...]:
        return self.group.edits

    def amounts(self) -> Sequence[Amount]:
        return self.group.amounts()

    def changed(self, edits: Iterable[Edit]) -> Self:
        return self._replace(group=self.group.changed(edits))


def unwrapped(group: Group) -> Group:
    """The group as its adapter made it."""
    return unwrapped(group.group) if isinstance(group, Wrapper) else group


def rewrapped(group: Group, change: Callable[[Group], Group]) -> Group:
    """With a change to that group, which its wrappers then apply to as well."""
    if isinstance(group, Wrapper):
        return group._replace(group=rewrapped(group.group, change))
    return change(group)
