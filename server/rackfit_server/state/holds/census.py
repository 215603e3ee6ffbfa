"""Which pods and holds each held constraint is about, kept current as nodes change."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, filterfalse, takewhile
from operator import attrgetter, eq
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from rackfit_server.adapters.holds import read_constraints
from rackfit_server.fit.supply.pods import Anchor, anchors_in, anchors_of
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.kubernetes.landing import RESERVATION_LABEL
from rackfit_server.model import traits
from rackfit_server.model.constraints import Beside, Same, Sliced, Spread
from rackfit_server.model.labels import NO_LABELS, Labels, Pods, PodTerm
from rackfit_server.model.nodes import Allocation, Node
from rackfit_server.model.rules import Rule
from rackfit_server.model.terms import Terms
from rackfit_server.model.topology import HYPER_NODES
from rackfit_server.state.edits import NodeEntry
from rackfit_server.state.holds import tallies
from rackfit_server.state.holds.holding import Breakage, Holding, short_of
from rackfit_server.state.holds.replicas import Kin, Label, Replica
from rackfit_server.state.holds.tallies import Domain, Rivals, Skew, Tally
from rackfit_server.state.holds.totals import add_to

T = TypeVar("T")

_REPELS = attrgetter("repels")
_WHAT_IT_IS = attrgetter("supply.labels", "supply.taints")
_SURROUNDINGS = "Namespace", HYPER_NODES


class _Sought(NamedTuple):
    """The pods that a tally counts: those that are among each of `pods`."""

    pods: tuple[Pods, ...] = ()
    own: Kin | None = None
    stand_ins: tuple[Label, ...] = ()
    """Where those name any, the labels that the pods of the reservation `own` are read with."""

    @property
    def anchors(self) -> list[Anchor]:
        anchors = anchors_of(PodTerm("", self.pods[0])) if self.pods else ()
        return [*anchors, (RESERVATION_LABEL, self.own.key)] if self.own else [*anchors]


class Census:
    """Replicas and tallies are indexed by label, so a pod costs only the holds that it concerns.

    In one edit, holdings come and go before `note`: a new tally starts from the `supply` as
    it was before.
    """

    def __init__(self, holdings: Mapping[str, Holding]) -> None:
        self.nodes: Mapping[str, NodeEntry] = {}
        self._holdings, self.terms = holdings, Terms()
        self._tallies: dict[Hashable, Tally] = {}
        self._names: dict[Tally, tuple[Hashable, _Sought]] = {}
        self._tallies_of: dict[Replica, list[Tally]] = {}
        self._seeking: dict[Anchor, set[Tally]] = {}
        self._replicas: dict[Anchor, set[Replica]] = {}
        self._domains = WeakValueDictionary[tuple[str, tuple[Rule, ...]], Counter[Domain]]()
        """For the spreads that have this key and these rules, the nodes in each domain."""
        self._unjudged: set[Tally] = set()

    def track(self, holding: Holding, supply: Supply) -> None:
        for replica in holding.replicas:
            self._tallies_of[replica] = []
            _index(self._replicas, anchors_in(replica.pod.labels), replica)
            for tally in self._counting(replica.pod):
                self._join(tally, replica, counted=True)
        for replica in holding.replicas:
            self._bind(replica, supply)
            terms = supply.pod_index.repelling(replica.pod.labels)
            for place in {place for term, at in terms if not _is_local(term) for place in at}:
                node = supply.nodes[place]
                for tally in self._objections(node.pods, {replica}):
                    tally.add_running(tally.domain(node), 1)

    def forget(self, holding: Holding) -> None:
        for replica in holding.replicas:
            _unindex(self._replicas, anchors_in(replica.pod.labels), replica)
            for tally in self._tallies_of.pop(replica):
                tally.unseat(replica)
                self._unjudged.add(tally)
                if not tally.bound:
                    self._drop(tally)

    def take_terms(self, terms: Terms, supply: Supply) -> list[Holding]:
        """Gives the holdings that had to be counted afresh."""
        old, self.terms = self.terms, terms
        if all(old.objects.get(kind) is terms.objects.get(kind) for kind in _SURROUNDINGS):
            return []
        theirs = [term for term, _ in supply.repelling() if term.pods.namespace_labels]
        exposed = _found(self._replicas, [anchor for term in theirs for anchor in anchors_of(term)])
        exposed.update(each for each in self._tallies_of if each.turns_on_objects)
        holdings = [self._holdings[key] for key in {each.key for each in exposed}]
        for holding in holdings:
            self.forget(holding)
        for holding in holdings:
            self.track(holding, supply)
        return holdings

    def note(self, before: Mapping[str, NodeEntry | None]) -> None:
        """Take in some nodes' changes, but for the holds on them."""
        counting = _once_for_equal_pods(self._counting)
        changes, relabelled = Counter[tuple[Tally, Domain]](), False
        for name, entry in before.items() if self._holdings else ():
            old, new = (each and each.supply for each in (entry, self.nodes.get(name)))
            gone, come = old.pods if old else (), new.pods if new else ()
            if self.is_relabelled(name, entry):
                relabelled = True
                self._move_node(old, new)
            else:
                gone, come = _less_what_stays(gone, come)
            for node, pods, sign in (new, come, 1), (old, gone, -1):
                if node and pods:
                    counted = chain.from_iterable(map(counting, pods if self._seeking else ()))
                    for tally, count in Counter(chain(counted, self._objections(pods))).items():
                        changes[tally, tally.domain(node)] += sign * count
        if relabelled and self._domains:
            self._unjudged.update(each for each in self._names if isinstance(each, Skew))
        for (tally, domain), count in changes.items():
            if count:
                tally.add_running(domain, count)
                self._unjudged.add(tally)

    def is_relabelled(self, name: str, before: NodeEntry | None) -> bool:
        """Whether a node may now be in other domains."""
        old, new = (each and _WHAT_IT_IS(each) for each in (before, self.nodes.get(name)))
        return old != new

    def seat(self, holding: Holding, index: int) -> None:
        """After a change to a hold, or to its node."""
        for tally in self._tallies_of[replica := holding.replica_of[index]]:
            self._seat(tally, replica, [index])

    def judge(self) -> Iterator[tuple[Replica, int]]:
        """Gives the holds for which `barred` may have changed."""
        while self._unjudged:
            yield from self._unjudged.pop().judge()

    def barred(self, replica: Replica, index: int, node: Node) -> Breakage | None:
        ours, own = list(filter(_is_local, replica.pod.repels)), (replica.kin, replica.stand_ins)
        for pod in node.pods if ours else filter(_REPELS, node.pods):
            terms = [term for term in ours if self._is_among(pod, [term.pods], *own)]
            terms += [t for t in filter(_is_local, pod.repels) if self._repels(t, pod, replica)]
            for key, pods in terms:
                if traits.is_of_ports(pods):
                    return short_of(pods.labels[0].key, node.name)
                if node.label(key) is not None:
                    return Rivals.breakage(key, node.name)
        barring = (each for each in self._tallies_of.get(replica, ()) if each.bars(replica, index))
        return min((each.breakage(each.key, node.name) for each in barring), default=None)

    def _bind(self, replica: Replica, supply: Supply) -> None:
        """Enter it in a tally for each of its constraints. Equal ones share a tally."""

        def bind(kind: Any, key: str, about: Hashable, *pods: Pods) -> None:
            named = {each.key for some in pods for each in some.labels}
            stand_ins = tuple(each for each in replica.stand_ins if each[0] in named)
            sought = _Sought(pods, replica.kin if stand_ins else None, stand_ins)
            if not (tally := self._tallies.get(name := (kind, key, about, sought))):
                tally = self._skew(each, supply) if kind is Skew else kind(key)
                self._enter(tally, name, sought)
                self._fill(tally, sought, supply)
            self._join(tally, replica, bound=each)

        each: Any
        for each in filterfalse(_is_local, replica.pod.repels):
            bind(Rivals, each.key, None, each.pods)
        for each in read_constraints(replica.rules, self.terms):
            match each:
                case Beside(terms=terms):
                    for term in terms:
                        bind(tallies.Companions, term.key, None, *(term.pods for term in terms))
                case Spread(pods=Pods() as pods):
                    bind(Skew, each.key, each, pods)
                case Same():
                    bind(tallies.OneDomain, each.key, (replica.key, each.group))
                case Sliced():
                    bind(tallies.WholeSlices, each.key, (replica.key, each.group))
                    if each.exclusive:
                        bind(tallies.LoneSlices, each.key, (replica.key, each.exclusive))

    def _skew(self, spread: Spread, supply: Supply) -> Skew:
        if (nodes := self._domains.get((spread.key, spread.among))) is None:
            nodes = Counter(
                supply.nodes[at].label(spread.key) for at in supply.select(spread.among)
            )
            self._domains[spread.key, spread.among] = nodes
        return Skew(spread, nodes)

    def _enter(self, tally: Tally, name: Hashable, sought: _Sought) -> None:
        self._tallies[name], self._names[tally] = tally, (name, sought)
        _index(self._seeking, sought.anchors, tally)

    def _fill(self, tally: Tally, sought: _Sought, supply: Supply) -> None:
        for replica in _found(self._replicas, sought.anchors):
            if self._counts(tally, replica.pod):
                self._join(tally, replica, counted=True)
        counts = _once_for_equal_pods(partial(self._counts, tally))
        for pods in sought.pods[:1]:
            labels = tuple(each for each in pods.labels if each.key not in dict(sought.stand_ins))
            for place in supply.hosting(Pods(labels, namespace_labels=())):
                node = supply.nodes[place]
                tally.add_running(tally.domain(node), sum(map(counts, node.pods)))

    def _drop(self, tally: Tally) -> None:
        name, sought = self._names.pop(tally)
        del self._tallies[name]
        _unindex(self._seeking, sought.anchors, tally)
        self._unjudged.discard(tally)
        for replica in tally.places:
            self._tallies_of[replica].remove(tally)

    def _join(
        self, tally: Tally, replica: Replica, counted: bool = False, bound: object = None
    ) -> None:
        if counted:
            tally.counted.add(replica)
        if bound:
            tally.bound[replica] = bound
        if replica not in tally.places:
            tally.places[replica] = {}
            self._tallies_of[replica].append(tally)
            self._seat(tally, replica, replica.holds)

    def _seat(self, tally: Tally, replica: Replica, indexes: Iterable[int]) -> None:
        holding = self._holdings[replica.key]
        holds = (holding.stored if tally.counts_started else holding.current).holds
        for index in indexes:
            entry = self.nodes.get((hold := holds[index]).node)
            tally.seat(replica, index, entry and entry.supply, hold.replicas)
        self._unjudged.add(tally)

    def _move_node(self, old: Node | None, new: Node | None) -> None:
        for (key, among), nodes in self._domains.items():
            for node, sign in (new, 1), (old, -1):
                if node and all(rule.allows(node) for rule in among):
                    add_to(nodes, node.label(key), sign)

    def _counting(self, pod: Allocation) -> list[Tally]:
        seeking = _found(self._seeking, anchors_in(pod.labels))
        return [tally for tally in seeking if self._counts(tally, pod)]

    def _counts(self, tally: Tally, pod: Allocation) -> bool:
        leaving = pod.terminating and isinstance(tally, Skew)
        return not leaving and self._is_among(pod, *self._names[tally][1])

    def _objections(
        self, pods: Iterable[Allocation], only: set[Replica] | None = None
    ) -> Iterator[Tally]:
        """The tallies that count pods for their own anti-affinity. Each binds one replica."""
        for pod in filter(_REPELS, pods):
            for term in filterfalse(_is_local, pod.repels):
                for replica in only or _found(self._replicas, anchors_of(term)):
                    if not self._repels(term, pod, replica):
                        continue
                    if (name := (term.key, replica)) not in self._tallies:
                        self._enter(Rivals(term.key), name, _Sought())
                        self._join(self._tallies[name], replica, bound=term)
                    yield self._tallies[name]

    def _repels(self, term: PodTerm, pod: Allocation, replica: Replica) -> bool:
        own = replica.pod
        if shared := replica.kin.standing_in(pod.labels, replica.stand_ins):
            own = own._replace(labels={**own.labels, **{key: pod.labels[key] for key, _ in shared}})
        return replica.scheduled and self._is_among(own, [term.pods])

    def _is_among(
        self,
        pod: Allocation,
        wanted: Sequence[Pods],
        own: Kin | None = None,
        stand_ins: Iterable[Label] = (),
    ) -> bool:
        labels: Labels = pod.labels
        if own and (shared := own.standing_in(labels, stand_ins)):
            labels = {**labels, **dict(shared)}
        for pods in wanted:
            of_namespace = pods.namespace_labels and self.terms.namespace_labels(pod.namespace)
            if not pods.include(labels, pod.namespace, of_namespace or NO_LABELS):
                return False
        return True


def _is_local(term: PodTerm) -> bool:
    """Whether a node's own pods settle it. The commonest anti-affinity so needs no tally."""
    return term.key in (traits.NAME, traits.HOSTNAME) and not term.pods.namespace_labels


def _less_what_stays(old: Sequence[T], new: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
    """Without the start and the end that the two have in common."""
    start = sum(takewhile(bool, map(eq, old, new)))
    old, new = old[start:], new[start:]
    end = sum(takewhile(bool, map(eq, reversed(old), reversed(new))))
    return old[: len(old) - end], new[: len(new) - end]


def _once_for_equal_pods(ask: Callable[[Allocation], T]) -> Callable[[Allocation], T]:
    known: dict[Hashable, T] = {}

    def answer(pod: Allocation) -> T:
        # Pods with equal labels share one mapping.
        if (alike := (id(pod.labels), pod.namespace, pod.terminating)) not in known:
            known[alike] = ask(pod)
        return known[alike]

    return answer


def _found(index: Mapping[Anchor, set[T]], anchors: Iterable[Anchor]) -> set[T]:
    return {each for anchor in anchors for each in index.get(anchor, ())}


def _index(index: dict[Anchor, set[T]], anchors: Iterable[Anchor], item: T) -> None:
    for anchor in anchors:
        index.setdefault(anchor, set()).add(item)


def _unindex(index: dict[Anchor, set[T]], anchors: Iterable[Anchor], item: T) -> None:
    for anchor in set(anchors):
        index[anchor].discard(item)
        if not index[anchor]:
            del index[anchor]
