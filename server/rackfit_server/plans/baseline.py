"""The cluster that a plan starts from: its pods, and copies of it with some of them lifted."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rackfit_proto.rackfit.v1.fit_pb2 import REASON_CODE_FACT_UNKNOWN, REASON_CODE_USAGE_UNKNOWN
from rackfit_proto.rackfit.v1.plan_pb2 import Move
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.fit.supply.table import Figure
from rackfit_server.kubernetes.objects import PersistentVolumeClaim, Pod
from rackfit_server.kubernetes.objects.evictions import PodRules
from rackfit_server.kubernetes.residents import STAYING
from rackfit_server.manifests import Manifest
from rackfit_server.manifests.context import Context
from rackfit_server.manifests.displacing import Displacing
from rackfit_server.manifests.templates import Template
from rackfit_server.model import traits
from rackfit_server.model.groups import Group
from rackfit_server.model.nodes import Allocation, Node
from rackfit_server.model.resources import CPU
from rackfit_server.model.workloads import Doubt
from rackfit_server.plans.lifting import cordoned, without
from rackfit_server.plans.replacements import mounted_claims, replacement_of
from rackfit_server.work.turns import give_way

_NOTHING_ASKED, _NO_RULES = Manifest("", ()), PodRules()
COMES_BACK = "its controller sets its nodeName, so its replacement comes back to the same node"


class Spot(NamedTuple):
    place: int
    number: int


Moves = dict[Spot, int]
"""The place of the node that each goes to."""


class Baseline:
    def __init__(self, supply: Supply) -> None:
        """It must be a private copy."""
        self.supply, self.nodes = supply, supply.nodes
        self.context = Context(supply, {})
        self.figures: set[Figure] = set()
        """Those that its copies had to work out, which the next plan will need too."""
        self._templates: dict[Hashable, Template] = {}

    def pod(self, spot: Spot) -> Allocation:
        return self.nodes[spot.place].pods[spot.number]

    def spots(self, places: Iterable[int]) -> Iterator[Spot]:
        return (Spot(at, n) for at in places for n in range(len(self.nodes[at].pods)))

    def spots_of(self, found: Iterable[tuple[int, Allocation]]) -> Iterator[Spot]:
        """For what `Cluster.pods` gives, less what reservations hold."""
        for place, pod in found:
            yield from (Spot(place, n) for n, p in enumerate(self.nodes[place].pods) if p is pod)

    def key(self, spot: Spot) -> str:
        pod = self.pod(spot)
        return f"{pod.namespace}/{pod.name}"

    def rules(self, spot: Spot) -> PodRules:
        """Empty where the inventory gives none."""
        return self._given_rules(spot) or _NO_RULES

    def stays(self, spot: Spot) -> bool:
        """Whether it is a DaemonSet's pod or a static one."""
        return owner_kind(self.pod(spot)) in STAYING or self.rules(spot).static

    def has_local_data(self, spot: Spot) -> bool:
        return any(volume.empty_dir for volume in self.rules(spot).spec.volumes)

    def alike(self, spot: Spot) -> Hashable:
        """Equal for pods whose replacements no rule tells apart."""
        pod = self.pod(spot)
        pairs = frozenset(pod.labels.items()), frozenset(pod.requests.items())
        return pod.namespace, pod.owner, pod.priority, *pairs

    def unlisted(self, places: Iterable[int]) -> list[Doubt]:
        """Why it is not known what runs on these nodes, if it is not."""
        if self.supply.terms.usage_unknown:
            return [Doubt(REASON_CODE_USAGE_UNKNOWN, "the inventory does not say what is running")]
        nodes = (self.nodes[place] for place in places)
        if self.context.is_forbidden(Pod) or any(map(_has_unlisted_pods, nodes)):
            message = "nodes are in use, but the inventory does not list their pods"
            return [Doubt(REASON_CODE_FACT_UNKNOWN, message)]
        return []

    def lifted(self, spots: Iterable[Spot], closed: Collection[int] = ()) -> Supply:
        """A copy without these pods, in which the `closed` nodes are cordoned."""
        give_way()
        scratch, numbers = self.supply.copy(), by_node(spots)
        for place in numbers.keys() | closed:
            node = without(self.nodes[place], numbers.get(place, ()))
            scratch.put(cordoned(node) if place in closed else node)
        return scratch

    def learn(self, scratch: Supply) -> None:
        """Index what a copy had to. The indexes are shared with the cluster that this came from."""
        self.figures.update(scratch.table.rows)
        self.supply.table.labels.adopt(scratch.table.labels)
        self.supply.pod_index.labels.adopt(scratch.pod_index.labels)

    def teams(self, spots: Iterable[Spot]) -> list[list[Spot]]:
        found: dict[Hashable, list[Spot]] = {}
        for spot in sorted(spots):
            found.setdefault(self.alike(spot), []).append(spot)
        return list(found.values())

    def displacing(
        self, teams: Sequence[Sequence[Spot]], group: Group = _NOTHING_ASKED
    ) -> Displacing:
        """The group, and a replacement for each pod of the teams."""
        going, templates = {spot for team in teams for spot in team}, []
        for team in teams:
            made = self._template(team[0])
            unknown = (*made.unknown_rules, *self._left_attached(team, going))
            templates.append(made._replace(size=len(team), unknown_rules=unknown))
        return Displacing(group, templates, [list(map(self.key, team)) for team in teams])

    def move(self, spot: Spot, to: int | None) -> Move:
        pod = self.pod(spot)
        return Move(
            pod=self.key(spot),
            from_node=self.nodes[spot.place].name,
            to_node="" if to is None else self.nodes[to].name,
            owner=pod.owner,
            priority=pod.priority,
        )

    def _left_attached(self, team: Sequence[Spot], going: Collection[Spot]) -> Iterator[str]:
        """A ReadWriteOnce volume stays on its node for as long as any pod there mounts it."""
        pod, claims = self.pod(team[0]), self.context.existing(PersistentVolumeClaim)
        for name in mounted_claims(pod):
            claim, trait = claims.get(f"{pod.namespace}/{name}"), traits.mounts(name)
            if claim and claim.spec.access_modes == ("ReadWriteOnce",):
                beside = (self.pod(s) for s in self.spots(by_node(team)) if s not in going)
                users = (each for each in beside if trait in each.labels and not each.terminating)
                if any(each.namespace == pod.namespace for each in users):
                    yield f"moving claim {name}, which a pod that stays has too"

    def _template(self, spot: Spot) -> Template:
        if (alike := self.alike(spot)) not in self._templates:
            rules = self._given_rules(spot)
            self._templates[alike] = replacement_of(self.pod(spot), rules, self.context)
        return self._templates[alike]

    def _given_rules(self, spot: Spot) -> PodRules | None:
        return self.context.existing(PodRules).get(self.pod(spot).labels.get(traits.RULES, ""))


def by_node(spots: Iterable[Spot]) -> Mapping[int, set[int]]:
    numbers: dict[int, set[int]] = {}
    for place, number in spots:
        numbers.setdefault(place, set()).add(number)
    return numbers


def owner_kind(pod: Allocation) -> str:
    return pod.owner.partition("/")[0]


def _has_unlisted_pods(node: Node) -> bool:
    if traits.UNLISTED_PODS in node.labels:
        return True
    if node.pods or not node.in_use:
        return False
    # A reservation alone puts a node in use.
    held = sum(each.requests.get(CPU, 0) * each.replicas for each in node.held)
    return not node.held or node.allocatable.get(CPU, 0) - node.free.get(CPU, 0) > held
