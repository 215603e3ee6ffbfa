"""A second look at a placement, before anything relies on it.

It reads the model, in Python's own integers, and shares nothing with the kernel or the solver.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple, assert_never

from rackfit_common.free.amounts import UNLIMITED
from rackfit_server.fit.verify_parts import Tenant, grants_are_valid
from rackfit_server.model.constraints import Apart, AtMost, Beside, Constraint, Same, Sliced, Spread
from rackfit_server.model.devices import Kind, View
from rackfit_server.model.labels import Pods, PodTerm
from rackfit_server.model.nodes import Allocation, Node
from rackfit_server.model.parts import NO_GRANTS, Granted
from rackfit_server.model.resources import GPUS
from rackfit_server.model.rules import Labelled
from rackfit_server.model.terms import Terms
from rackfit_server.model.workloads import PodSet, Workload

_Pod = PodSet | Allocation
_Repels = dict[PodTerm, set[str | None]]
"""The domains of the pods that have each term."""


class Binding(NamedTuple):
    pod_set: int
    node: Node
    kind: Kind
    replicas: int


class Surroundings(NamedTuple):
    nodes: Sequence[Node]
    terms: Terms
    view: View
    repelling: Sequence[Node]
    """At least the nodes with a pod whose anti-affinity could match one of the workload's."""


def is_valid(
    around: Surroundings,
    workload: Workload,
    bindings: Sequence[Binding],
    granted: Granted = NO_GRANTS,
) -> bool:
    """Whether they can all be bound, in this order or else with the lowest priority first."""
    sets, terms, placed = workload.pod_sets, around.terms, Counter[int]()
    for binding in bindings:
        placed[binding.pod_set] += binding.replicas
    if (
        workload.obstacles
        or not terms.meet(workload.requirements)
        or terms.short_of(workload.in_pools())
        or any(binding.replicas < 1 for binding in bindings)
        or placed != {index: each.replicas for index, each in enumerate(sets)}
        or not _in_whole_slices(sets, bindings)
    ):
        return False
    if any(each.wants for each in sets) and not grants_are_valid(
        _tenants(sets, bindings, granted), around.view.allowed
    ):
        return False
    by_priority = sorted(
        bindings, key=lambda b: (not sets[b.pod_set].scheduled, sets[b.pod_set].priority)
    )
    return _Replay(around, sets).binds(bindings) or (
        by_priority != list(bindings) and _Replay(around, sets).binds(by_priority)
    )


def _tenants(
    sets: Sequence[PodSet], bindings: Sequence[Binding], granted: Granted
) -> list[tuple[Node, list[Tenant]]]:
    nodes: dict[str, tuple[Node, dict[int, Tenant]]] = {}
    for which, node, kind, replicas in bindings:
        tenants = nodes.setdefault(node.name, (node, {}))[1]
        replicas += tenants[which].replicas if which in tenants else 0
        grants = granted.get((which, node.name), ())
        tenants[which] = Tenant(which, sets[which], kind, replicas, grants)
    return [(node, list(tenants.values())) for node, tenants in nodes.values()]


def _in_whole_slices(sets: Sequence[PodSet], bindings: Sequence[Binding]) -> bool:
    """Whether each domain holds the same whole number of slices of each pod set that has a part."""
    held: dict[tuple[int, Sliced], Counter[str | None]] = {}
    for binding in bindings:
        for each in sets[binding.pod_set].constraints:
            if isinstance(each, Sliced):
                domains = held.setdefault((binding.pod_set, each), Counter())
                domains[binding.node.label(each.key)] += binding.replicas
    agreed: dict[tuple[str, str], Mapping[str | None, int]] = {}
    exclusive = Counter[Hashable]()
    for (_, each), domains in held.items():
        slices = {domain: replicas // each.size for domain, replicas in domains.items()}
        if None in domains or any(replicas % each.size for replicas in domains.values()):
            return False
        if each.exclusive and (each.key, each.group) not in agreed:
            exclusive.update({(each.exclusive, each.key, d): n for d, n in slices.items()})
        if agreed.setdefault((each.key, each.group), slices) != slices:
            return False
    return max(exclusive.values(), default=0) <= 1


class _Tally:
    """How many of some pods each domain holds."""

    def __init__(self, counts: Callable[[_Pod], bool], domain: Callable[[Node], str | None]):
        self.counts, self.domain, self.held = counts, domain, Counter[str]()
        self.levels = Counter[int]()
        """For a spread, how many domains hold each number."""

    def add(self, node: Node, pod: _Pod, replicas: int) -> None:
        if self.counts(pod) and (domain := self.domain(node)) is not None:
            self.held[domain] += replicas
            if self.levels:
                self.levels += Counter({self.held[domain]: 1, self.held[domain] - replicas: -1})


class _Replay:
    def __init__(self, around: Surroundings, sets: Sequence[PodSet]) -> None:
        self._around, self._sets = around, sets
        self._namespace_labels = cache(around.terms.namespace_labels)
        self._sound = True
        self._on_node: dict[str, dict[Hashable, int]] = {}
        self._used: Counter[Hashable] = Counter()
        self._chosen: dict[Hashable, object] = {}
        self._repels: _Repels = {}
        self._own_repels: _Repels = {}
        self._tallies: dict[Hashable, _Tally] = {}
        self._limits: dict[Hashable, Mapping[str, int]] = {}
        for node in around.repelling:
            for pod in node.allocations:
                self._add_repels(self._repels, node, pod)
        for pod_set in sets:
            for constraint in pod_set.constraints:
                self._start_tallies(constraint)

    def binds(self, bindings: Sequence[Binding]) -> bool:
        """One that must wait for a later one is tried again."""
        while waiting := [each for each in bindings if not self._bind(each)]:
            if len(waiting) == len(bindings):
                return False
            bindings = waiting
        return self._sound

    def _bind(self, binding: Binding) -> bool:
        pod_set, node = self._sets[binding.pod_set], binding.node
        ahead = [
            pod for pod in node.nominated if pod_set.scheduled and pod.priority >= pod_set.priority
        ]
        if not self._admits(pod_set, node, ahead):
            return False
        fits = all(rule.allows(node) for rule in pod_set.rules) and self._charge(binding, ahead)
        for replica in range(binding.replicas if self._tallies or pod_set.constraints else 0):
            fits = fits and (not replica or self._admits(pod_set, node, ahead))
            self._count(pod_set, node)
        self._sound &= fits
        return True

    def _charge(self, binding: Binding, ahead: Sequence[Allocation]) -> bool:
        pod_set, node, fits = self._sets[binding.pod_set], binding.node, True
        used = self._on_node.setdefault(node.name, {})
        for name, amount, free in self._draws(binding, ahead):
            used[name] = total = used.get(name, 0) + amount * binding.replicas
            fits = fits and (total <= free or free == UNLIMITED)
        if pod_set.gpus and not pod_set.gpus.mixed:
            chosen = self._chosen.setdefault(binding.pod_set, binding.kind)
            fits &= len(binding.kind) == 1 and chosen == binding.kind
        return fits and bool(binding.kind) == bool(pod_set.gpus)

    def _draws(
        self, binding: Binding, ahead: Sequence[Allocation]
    ) -> Iterator[tuple[Hashable, int, int]]:
        """Each amount that a replica takes of its node, and how much of it there is."""
        pod_set, node, kind = self._sets[binding.pod_set], binding.node, binding.kind
        cards = pod_set.gpus.each if pod_set.gpus else 0
        for resource, amount in (*pod_set.requests.items(), (GPUS, cards)):
            if amount and (resource != GPUS or node.nominated):
                kept = sum([pod.requests.get(resource, 0) for pod in ahead]) if ahead else 0
                yield resource, amount, node.free_of(resource, self._around.view) - kept
        if pod_set.gpus:
            offer = next((o for o in node.gpus.offers(self._around.view) if o.kind == kind), None)
            if not offer or cards > offer.per_replica or not all(map(pod_set.gpus.accepts, kind)):
                yield kind, cards, 0
                return
            yield kind, cards, offer.free
            for skipped, free in zip(range(1, cards), offer.beyond, strict=False):
                yield (kind, skipped), cards - skipped, free

    def _admits(self, pod_set: PodSet, node: Node, ahead: Sequence[Allocation]) -> bool:
        if not (self._repels or ahead or pod_set.constraints):
            return True
        nominated = {term for pod in ahead for term in pod.repels}
        # One that names its node ignores running pods. It is bound as it is made, though, so the
        # workload's others cannot count on being there first.
        repels = self._repels if pod_set.scheduled else self._own_repels
        for term in (*repels, *nominated):
            domain = node.label(term.key)
            near = domain is not None and (term in nominated or domain in repels[term])
            if near and self._includes(term.pods, pod_set):
                return False
        return all(self._obeys(each, pod_set, node, ahead) for each in pod_set.constraints)

    def _obeys(
        self, constraint: Constraint, pod_set: PodSet, node: Node, ahead: Sequence[Allocation]
    ) -> bool:
        match constraint:
            case Same(key=key, group=group):
                domain = node.label(key)
                return domain is not None and self._chosen.get((key, group), domain) == domain
            case Sliced():
                # Only the whole placement can tell.
                return True
            case AtMost(key=key, group=group):
                if (domain := _limited_domain(constraint, node)) is None:
                    return True
                most = self._limits[key, group].get(domain, constraint.most)
                return self._used[key, group, domain] + constraint.takes <= most
            case Apart(term=term):
                tally, domain = self._tallies[term], node.label(term.key)
                return domain is None or not (tally.held[domain] or any(map(tally.counts, ahead)))
            case Beside(terms=terms):
                tallies = [self._tallies[terms, term.key] for term in terms]
                domains = [tally.domain(node) for tally in tallies]
                first = tallies[0].counts(pod_set) and not any(tally.held for tally in tallies)
                return all(
                    domain is not None and (first or tally.held[domain] > 0)
                    for tally, domain in zip(tallies, domains, strict=True)
                )
            case Spread():
                return self._within_skew(constraint, pod_set, node, ahead)
            case _:
                assert_never(constraint)

    def _within_skew(
        self, spread: Spread, pod_set: PodSet, node: Node, ahead: Sequence[Allocation]
    ) -> bool:
        tally = self._tallies[spread]
        if (domain := tally.domain(node)) is None:
            return False
        # The scheduler counts a nominated pod even while it is being deleted.
        here = tally.held[domain] + sum(tally.counts(p._replace(terminating=False)) for p in ahead)
        others = tally.levels - Counter([tally.held[domain]])
        lowest = min([here, *others]) if tally.levels.total() >= spread.min_domains else 0
        return here + tally.counts(pod_set) - lowest <= spread.skew

    def _count(self, pod_set: PodSet, node: Node) -> None:
        for repels in self._repels, self._own_repels:
            self._add_repels(repels, node, pod_set)
        for tally in self._tallies.values():
            tally.add(node, pod_set, 1)
        for each in pod_set.constraints:
            if isinstance(each, Same):
                self._chosen[each.key, each.group] = node.label(each.key)
            elif isinstance(each, AtMost):
                self._used[each.key, each.group, _limited_domain(each, node)] += each.takes

    def _add_repels(self, repels: _Repels, node: Node, pod: _Pod) -> None:
        for term in pod.repels:
            if term in repels or any(self._includes(term.pods, each) for each in self._sets):
                repels.setdefault(term, set()).add(node.label(term.key))

    def _start_tallies(self, constraint: Constraint) -> None:
        if isinstance(constraint, AtMost):
            self._limits[constraint.key, constraint.group] = dict(constraint.limits)
        elif isinstance(constraint, Apart):
            self._tally(constraint.term, constraint.term.key, [constraint.term.pods])
        elif isinstance(constraint, Beside):
            wanted = [term.pods for term in constraint.terms]
            for term in constraint.terms:
                self._tally((constraint.terms, term.key), term.key, wanted)
        elif isinstance(constraint, Spread) and constraint not in self._tallies:
            pods, nodes = constraint.pods, self._around.nodes
            domains = {
                node.name: node.label(constraint.key)
                for node in nodes
                if all(rule.allows(node) for rule in constraint.among)
            }

            def counts(pod: _Pod) -> bool:
                leaving = isinstance(pod, Allocation) and pod.terminating
                return pods is not None and not leaving and self._includes(pods, pod)

            tally = self._fill(constraint, _Tally(counts, lambda node: domains.get(node.name)))
            tally.levels.update(
                tally.held[each] for each in set(domains.values()) if each is not None
            )

    def _tally(self, name: Hashable, key: str, wanted: Sequence[Pods]) -> None:
        def counts(pod: _Pod) -> bool:
            return all(self._includes(pods, pod) for pods in wanted)

        if name not in self._tallies:
            self._fill(name, _Tally(counts, lambda node: node.label(key)))

    def _fill(self, name: Hashable, tally: _Tally) -> _Tally:
        # Pods often share their labels, and there may be 150,000.
        known: dict[tuple[int, str, bool], bool] = {}
        for node in self._around.nodes:
            for pod in node.allocations:
                alike = id(pod.labels), pod.namespace, pod.terminating
                if known.get(alike, True) and known.setdefault(alike, tally.counts(pod)):
                    tally.add(node, pod, pod.replicas)
        self._tallies[name] = tally
        return tally

    def _includes(self, pods: Pods, pod: _Pod) -> bool:
        return pods.include(pod.labels, pod.namespace, self._namespace_labels(pod.namespace))


def _limited_domain(constraint: AtMost, node: Node) -> str | None:
    exempt = Labelled(0, "", constraint.unless).allows(node)
    return None if exempt else node.label(constraint.key)
