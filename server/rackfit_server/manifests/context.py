"""A cluster with a file's objects applied to it, and what is found while pods are admitted."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar, cast

from rackfit_proto.rackfit.v1.fit_pb2 import REASON_CODE_FACT_UNKNOWN, REASON_CODE_RULE_UNKNOWN
from rackfit_server.kubernetes.objects import (
    Kind,
    LimitRange,
    Namespace,
    Object,
    PersistentVolumeClaim,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceQuota,
    TrainingRuntime,
)
from rackfit_server.model import traits
from rackfit_server.model.constraints import Constraint
from rackfit_server.model.groups import Cluster, has_labels
from rackfit_server.model.labels import NOT_IN, Requirement
from rackfit_server.model.rules import Labelled, Rule, Toleration
from rackfit_server.model.terms import PUBLIC_NAMESPACE, Kubernetes
from rackfit_server.model.workloads import Doubt, Obstacle

T = TypeVar("T")
K = TypeVar("K", bound=Object)
Objects = Mapping[str, Mapping[str, Any]]
Units = tuple[int, ...]

_NONE: Mapping[str, Any] = {}
_NOT_KUBERNETES = Kubernetes()
_OF_TENANTS = frozenset(
    [
        *(Namespace, LimitRange, ResourceQuota, PersistentVolumeClaim),
        *(ResourceClaim, ResourceClaimTemplate, TrainingRuntime),
    ]
)


class Context:
    def __init__(
        self,
        cluster: Cluster,
        applied: Objects,
        anonymous: bool = False,
        tolerations: tuple[Toleration, ...] = (),
    ) -> None:
        """No answer to an `anonymous` caller may turn on a namespace or its objects. `tolerations`
        are the request's, for every new pod."""
        self.cluster, self.tolerations, terms = cluster, tolerations, cluster.terms
        self.withheld = (
            _OF_TENANTS if anonymous and (terms.kubernetes or terms.objects) else frozenset()
        )
        self._existing, self._applied = terms.objects, applied
        self.is_kubernetes = terms.kubernetes is not None
        self.known = terms.kubernetes or _NOT_KUBERNETES
        self.has_labels = has_labels(cluster)
        self.phases: Sequence[frozenset[int]] = ()
        """As a Workload has them, once the pods are admitted."""
        self.obstacles: dict[Obstacle, None] = {}
        self.doubts: dict[Doubt, None] = {}
        self.notes: dict[str, None] = {}

    def existing(self, kind: type[K]) -> Mapping[str, K]:
        """The cluster's own."""
        return _NONE if kind in self.withheld else self._existing.get(kind.__name__, _NONE)

    def applied(self, kind: type[K]) -> Mapping[str, K]:
        """The file's."""
        return self._applied.get(kind.__name__, _NONE)

    def get(self, kind: type[K], key: str) -> K | None:
        return self.applied(kind).get(key) or self.existing(kind).get(key)

    def all(self, kind: type[K]) -> Iterable[K]:
        return {**self.existing(kind), **self.applied(kind)}.values()

    def within(self, kind: type[K], namespace: str) -> Iterable[K]:
        found = self.index(kind, _by_namespace).get(namespace, _NONE)
        if applied := self.applied(kind):
            found = {**found, **_by_namespace(applied).get(namespace, _NONE)}
        return found.values()

    def index(self, kind: type[K], build: Callable[[Mapping[str, K]], T]) -> T:
        """`build` of the cluster's objects of a kind. It runs again only when they change."""
        objects = self.existing(kind)
        return cast(T, _indexed(build, _Itself(id(objects), objects)))

    def is_listed(self, kind: Kind) -> bool:
        return kind.__name__ in self.known.listed and kind not in self.withheld

    def is_forbidden(self, kind: Kind) -> bool:
        return kind.__name__ in self.known.forbidden or kind in self.withheld

    def hides(self, kind: Kind, namespace: str) -> bool:
        """Whether the namespace may have objects of a kind that cannot be used."""
        if kind.__name__ in self.known.forbidden:
            return True
        if kind not in self.withheld:
            return False
        every = self._existing.get(kind.__name__, _NONE)
        if namespace != PUBLIC_NAMESPACE:
            # The same for every name, or it would confirm a guess.
            return bool(every) or (kind is Namespace and kind.__name__ in self.known.listed)
        return namespace in cast(Objects, _indexed(_by_namespace, _Itself(id(every), every)))

    def peak(self, amounts: Iterable[tuple[int, int]]) -> int:
        """The most that units take at one time, from each unit and an amount."""
        taken = list(amounts)
        sums = (sum(n for unit, n in taken if unit in phase) for phase in self.phases)
        return max(sums, default=sum(n for _, n in taken))

    def refuse(self, code: int, message: str, units: Units) -> None:
        self.obstacles[Obstacle(code, message, units)] = None

    def doubt(self, code: int, message: str, units: Units, *sure: Rule | Constraint) -> None:
        """It does not arise where the units keep to `sure`, if that is given."""
        rules = tuple(each for each in sure if isinstance(each, Rule))
        constraints = tuple(each for each in sure if isinstance(each, Constraint))
        self.doubts[Doubt(code, message, units, rules, constraints)] = None

    def unknown_rule(self, message: str, units: Units, *sure: Rule | Constraint) -> None:
        self.doubt(REASON_CODE_RULE_UNKNOWN, message, units, *sure)

    def unknown_fact(self, message: str, units: Units, *sure: Rule | Constraint) -> None:
        self.doubt(REASON_CODE_FACT_UNKNOWN, message, units, *sure)

    def unseen(self, kind: Kind, what: str, units: Units, *sure: Rule | Constraint) -> None:
        """The answer turns on `what`, which only the objects of a kind could say."""
        self.unknown_fact(f"it turns on {what}, and {self.remedy(kind)}", units, *sure)

    def avoiding(self, places: Iterable[int]) -> Labelled:
        """For a doubt that arises only on these nodes."""
        names = frozenset(self.cluster.nodes[place].name for place in places)
        return Labelled(REASON_CODE_FACT_UNKNOWN, "", ((Requirement(traits.NAME, NOT_IN, names),),))

    def missing(self, kind: Kind, key: str, code: int, units: Units) -> None:
        """An object that is named, and that neither the file nor the cluster gives."""
        if self.is_listed(kind):
            self.refuse(code, f"it needs {kind.__name__} {key}, which does not exist", units)
        else:
            self.unseen(kind, f"{kind.__name__} {key}", units)

    def remedy(self, kind: Kind) -> str:
        if kind in self.withheld:
            return "only a caller with credentials is told of those"
        if self.is_forbidden(kind):
            resource = f"{kind.plural()}.{kind.group()}".removesuffix(".")
            return f"rackfit cannot read those; grant it list and watch on {resource}"
        command = f"kubectl get {kind.plural()}{' -A' * kind.namespaced} -o json"
        return f"the inventory does not give those; add the output of `{command}`"


@dataclass(frozen=True)
class _Itself:
    """A key that is equal only for the very same mapping, which it keeps alive."""

    identity: int
    objects: Mapping[str, Any] = field(compare=False)


@lru_cache(maxsize=32)
def _indexed(build: Callable[[Any], object], key: _Itself) -> object:
    return build(key.objects)


def _by_namespace(objects: Mapping[str, Any]) -> Mapping[str, Mapping[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for key, item in objects.items():
        found.setdefault(item.metadata.namespace, {})[key] = item
    return found
