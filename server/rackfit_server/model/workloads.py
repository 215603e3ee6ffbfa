"""What should fit, as one cluster would admit it."""

from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from rackfit_common.quantities import MAX_AMOUNT
from rackfit_proto.rackfit.v1.fit_pb2 import REASON_CODE_FACT_UNKNOWN
from rackfit_server.model.constraints import Apart, Beside, Constraint, Same, Sliced, Spread
from rackfit_server.model.devices import DeviceRequest
from rackfit_server.model.labels import NO_LABELS, Labels, PodTerm, Term
from rackfit_server.model.parts import Wants
from rackfit_server.model.records import Record
from rackfit_server.model.resources import GPU_RESOURCE, NOTHING, Amounts
from rackfit_server.model.rules import Labelled, Rule, unless_down
from rackfit_server.model.terms import Requirements

_NO_NAMES: Mapping[int, Sequence[str]] = MappingProxyType({})


class PodSet(Record, frozen=True):
    """Equal replicas."""

    unit: int
    """The id of the unit that they belong to. A unit may have several pod sets."""
    replicas: int
    """At least 1."""
    requests: Amounts
    """What one replica takes of its node, PODS included. Put the scarcest first."""
    rules: tuple[Rule, ...]
    """At most limits.RULES. A node is explained by the first that it fails, so those about what it
    is come before those about its being open: service, then taints."""
    constraints: tuple[Constraint, ...] = ()
    gpus: DeviceRequest | None = None
    """Cards by kind. A request for a named resource, such as nvidia.com/gpu, is in `requests`."""
    pools: Amounts = NOTHING
    """What one replica takes of the cluster's storage pools."""
    namespace: str = ""
    labels: Labels = NO_LABELS
    """With its traits."""
    priority: int = 0
    scheduled: bool = True
    """False where it names its node, so that it ignores others' anti-affinity and nominations."""
    wants: Wants | None = None
    """Devices one by one: shares of cards, and claims. A pod set with these has no `gpus`."""
    prefers: tuple[Same | Sliced, ...] = ()
    """Met where that is found to be possible. They never change a verdict."""

    @property
    def repels(self) -> tuple[PodTerm, ...]:
        return tuple(each.term for each in self.constraints if isinstance(each, Apart))

    def less_gpus(self) -> "PodSet":
        rest = {name: n for name, n in self.requests.items() if not GPU_RESOURCE.fullmatch(name)}
        return self._replace(requests=rest, gpus=None, wants=None)


class Obstacle(NamedTuple):
    """A refusal that needs no look at the nodes."""

    code: int
    message: str
    """The units' names are put before it."""
    units: tuple[int, ...] = ()


class Doubt(NamedTuple):
    """Something unknown that could stop the workload, whose pod sets assume that it does not.

    The workload surely fits if it does with these rules and constraints added to the units' pod
    sets, and with these GPUs. With none of them, it never surely fits. A refusal stands.
    """

    code: int
    message: str
    """The units' names are put before it."""
    units: tuple[int, ...] = ()
    rules: tuple[Rule, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    gpus: tuple[tuple[int, DeviceRequest], ...] = ()
    """By unit, of the whole workload, in place of the pod sets' own."""
    more_gpus: bool = False
    """Whether the units may get GPUs that are not listed. A refusal must then hold without any."""

    @classmethod
    def unless(cls, code: int, message: str, units: tuple[int, ...], *terms: Term) -> "Doubt":
        """One that does not arise on nodes that match one of the terms."""
        return cls(code, message, units, (Labelled(REASON_CODE_FACT_UNKNOWN, "", terms),))

    @property
    def avoidable(self) -> bool:
        return bool(self.rules or self.constraints or self.gpus)


class Workload(Record, frozen=True):
    name: str
    pod_sets: Sequence[PodSet]
    """None to limits.POD_SETS, which name at most limits.RESOURCES resources."""
    names: Mapping[int, Sequence[str]] = _NO_NAMES
    """What the user calls each unit, where the request says."""
    pools: Amounts = NOTHING
    """What it takes of the cluster's pools once, whatever its replicas."""
    requirements: Requirements | None = None
    obstacles: Sequence[Obstacle] = ()
    doubts: Sequence[Doubt] = ()
    notes: Sequence[str] = ()
    """Sentences that go with any verdict."""
    phases: Sequence[frozenset[int]] = ()
    """The units that run at one time, for each time, where not all do. Each unit is in some phase.
    A reservation ignores them, and holds all the units at once."""
    one_at_a_time: bool = False
    """Whether a scheduler will place its pods so, which the answer warns of where it matters."""
    displaced: Sequence[int] = ()
    """The units that stand for evicted pods. They must fit too, but nobody asked for them."""
    pinned: Sequence[int] = ()
    """The units whose pods have no choice of node, as a DaemonSet's have none."""

    def in_pools(self) -> dict[str, int]:
        """What it takes of each pool in all."""
        totals = dict(self.pools) if self.pools else {}
        for each in self.pod_sets:
            for name, size in each.pools.items() if each.pools else ():
                totals[name] = min(totals.get(name, 0) + size * each.replicas, MAX_AMOUNT)
        return totals

    def only(self, units: Collection[int]) -> "Workload":
        kept = frozenset(units)
        return self._replace(
            pod_sets=[each for each in self.pod_sets if each.unit in kept],
            obstacles=[each for each in self.obstacles if kept.issuperset(each.units)],
            phases=[phase & kept for phase in self.phases if phase & kept],
        )

    def on_ready_nodes(self, units: Collection[int] | None = None) -> "Workload":
        """Off nodes that are down, where a scheduler may yet bind. By default, all that can be."""
        if units is None:
            units = {each.unit for each in self.pod_sets}.difference(self.pinned)
        pod_sets = [
            each._replace(rules=tuple(map(unless_down, each.rules))) if each.unit in units else each
            for each in self.pod_sets
        ]
        return self._replace(pod_sets=pod_sets)

    def loosened(self) -> "Workload":
        """Without the constraints that other pods could help it to meet."""
        pod_sets = [
            each._replace(
                constraints=tuple(c for c in each.constraints if not isinstance(c, Beside | Spread))
            )
            for each in self.pod_sets
        ]
        return self._replace(pod_sets=pod_sets)

    @property
    def monotone(self) -> bool:
        """Whether fewer replicas always fit where more do. Some pods are what lets others in."""
        return len(self.pod_sets) == 1 or not any(
            isinstance(constraint, Beside | Spread)
            for each in self.pod_sets
            for constraint in each.constraints
        )
