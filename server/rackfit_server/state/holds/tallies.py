"""The constraints of held replicas, each judged from counts by domain.

They are judged on where all pods will be once every hold has started, so a change costs only its
own domain. Where holds compete, they are taken to start oldest first, and no other order is tried.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from fractions import Fraction
from itertools import groupby
from operator import attrgetter
from typing import Any, ClassVar

from rackfit_proto.rackfit.v1 import reservation_pb2 as pb
from rackfit_server.model.constraints import Spread
from rackfit_server.model.nodes import Node
from rackfit_server.model.topology import level_of
from rackfit_server.state.holds.holding import Breakage
from rackfit_server.state.holds.replicas import Replica
from rackfit_server.state.holds.totals import add_to

Domain = str | None
"""None for a node that is in none, or has left."""

_AGE = attrgetter("made", "key")


class Tally:
    """Where the replicas are that a constraint binds, and the pods and replicas that it counts."""

    cause: ClassVar[pb.BrokenCause.ValueType]
    words: ClassVar[str]
    counts_started: ClassVar[bool] = False
    """Whether replicas that have been handed over still count where they were held."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.bound: dict[Replica, Any] = {}
        """With each one's constraint."""
        self.counted: set[Replica] = set()
        self.places: dict[Replica, dict[int, tuple[Domain, int]]] = {}
        """For each of those, the domain and the replicas of each hold."""
        self._running = Counter[Domain]()
        self._sizes = Counter[Domain]()
        """The pods that it counts, running or held."""
        self._seats: dict[Domain, Counter[Replica]] = {}
        self._barred: dict[Domain, set[Replica]] = {}
        self._changed: set[Domain] = set()
        self._whole: Any = None

    @classmethod
    def breakage(cls, key: str, node: str) -> Breakage:
        return cls.cause, cls.words.format(key=level_of(key), node=node)

    def domain(self, node: Node) -> Domain:
        return node.label(self.key)

    def add_running(self, domain: Domain, pods: int) -> None:
        if pods and domain is not None:
            add_to(self._running, domain, pods)
            add_to(self._sizes, domain, pods)
            self._changed.add(domain)

    def seat(self, replica: Replica, index: int, node: Node | None, replicas: int) -> None:
        places = self.places[replica]
        old, new = places.get(index), (node and self.domain(node), replicas)
        if old != new:
            places[index] = new
            if old:
                self._add_held(replica, old[0], -old[1])
            self._add_held(replica, *new)

    def unseat(self, replica: Replica) -> None:
        for domain, replicas in self.places.pop(replica).values():
            self._add_held(replica, domain, -replicas)
        self.bound.pop(replica, None)
        self.counted.discard(replica)

    def bars(self, replica: Replica, index: int) -> bool:
        return replica in self._barred.get(self.places[replica][index][0], ())

    def judge(self) -> Iterator[tuple[Replica, int]]:
        """Gives the holds whose verdict has changed."""
        changed, self._changed = self._changed, set()
        if (whole := self._of_the_whole()) != self._whole:
            self._whole, changed = whole, changed.union(self._seats)
        turned = defaultdict[Replica, set[Domain]](set)
        for domain in changed:
            seats = self._seats.get(domain)
            barred = self.bound.keys() & self._barred_in(domain, seats) if seats else set()
            for replica in barred.symmetric_difference(self._barred.pop(domain, ())):
                turned[replica].add(domain)
            if barred:
                self._barred[domain] = barred
        for replica, domains in turned.items():
            places = self.places.get(replica, {}).items()
            yield from ((replica, index) for index, (domain, _) in places if domain in domains)

    def _of_the_whole(self) -> Hashable:
        """All that a domain's verdict needs to know of the others."""
        return None

    def _barred_in(self, domain: Domain, seats: Counter[Replica]) -> Iterable[Replica]:
        raise NotImplementedError

    def _add_held(self, replica: Replica, domain: Domain, replicas: int) -> None:
        if replicas:
            seats = self._seats.get(domain) or self._seats.setdefault(domain, Counter())
            add_to(seats, replica, replicas)
            if not seats:
                del self._seats[domain]
            if domain is not None and replica in self.counted:
                add_to(self._sizes, domain, replicas)
            self._changed.add(domain)


class Rivals(Tally):
    cause = pb.BROKEN_CAUSE_REPELLED
    words = "anti-affinity on {key} now keeps it off node {node}"

    def _barred_in(self, domain: Domain, seats: Counter[Replica]) -> Iterable[Replica]:
        # A replica that names its node can start last, whoever objects.
        rivals = self._sizes[domain]
        rivals -= rivals and sum(seats[r] for r in seats if r in self.counted and not r.scheduled)
        if not rivals:
            return ()
        return (each for each in seats if rivals > (each in self.counted and each.scheduled))


class Companions(Tally):
    cause = pb.BROKEN_CAUSE_UNACCOMPANIED
    words = "node {node} no longer has the pods that its affinity on {key} needs"

    def _of_the_whole(self) -> Domain:
        """While no such pod runs, the domain in which one that is its own companion goes first."""
        if self._running:
            return None
        starters = [
            (*_AGE(replica), -replicas, domain)
            for domain in self._sizes
            if self.bound.keys() >= self._seats[domain].keys()
            for replica, replicas in self._seats[domain].items()
            if replica in self.counted
        ]
        return min(starters)[-1] if starters else None

    def _barred_in(self, domain: Domain, seats: Counter[Replica]) -> Iterable[Replica]:
        def turn(replica: Replica) -> tuple[bool, int, str]:
            return replica in self.bound, replica.made, replica.key

        if not self._sizes[domain]:
            return seats
        if self._running[domain] or domain == self._whole:
            return ()
        first = min(turn(each) for each in seats if each in self.counted)
        return (each for each in seats if turn(each) <= first)


class Skew(Tally):
    cause = pb.BROKEN_CAUSE_SKEWED
    words = "its spread over {key} now keeps it off node {node}"

    def __init__(self, spread: Spread, nodes: Counter[Domain]) -> None:
        """`nodes` has how many of each domain pass the spread's rules. Others keep it current."""
        super().__init__(spread.key)
        self._spread, self._nodes = spread, nodes

    def domain(self, node: Node) -> Domain:
        among = all(rule.allows(node) for rule in self._spread.among)
        return node.label(self.key) if among else None

    def _of_the_whole(self) -> int:
        """The most pods that a domain may have."""
        full = len(self._sizes) == len(self._nodes) >= self._spread.min_domains
        return self._spread.skew + (min(self._sizes.values()) if full else 0)

    def _barred_in(self, domain: Domain, seats: Counter[Replica]) -> Iterator[Replica]:
        if self._sizes[domain] <= (most := self._whole):
            return
        earlier = self._running[domain]
        for _, group in groupby(sorted(seats, key=_AGE), _AGE):
            own = list(group)
            counted = [each for each in own if each in self.counted]
            # Those of its own that the spread does not bind can start later.
            last = earlier + sum(seats[each] for each in counted if each in self.bound)
            yield from (r for r in own if (last if r in self.counted else earlier) > most)
            earlier += sum(map(seats.__getitem__, counted))


class _Tie(Tally):
    """Of one reservation's replicas alone."""

    cause = pb.BROKEN_CAUSE_RELABELLED
    words = "node {node} no longer meets its rule on {key}"
    counts_started = True


class OneDomain(_Tie):
    def _of_the_whole(self) -> Domain:
        """The one that has the most."""
        sizes = [(-n.total(), domain) for domain, n in self._seats.items() if domain is not None]
        return min(sizes)[1] if sizes else None

    def _barred_in(self, domain: Domain, seats: Counter[Replica]) -> Iterable[Replica]:
        return seats if domain is None or domain != self._whole else ()


class WholeSlices(_Tie):
    def _of_the_whole(self) -> bool:
        """Whether some are in no domain. Those are broken, and split no slice."""
        return None in self._seats

    def _barred_in(self, domain: Domain, seats: Counter[Replica]) -> Iterable[Replica]:
        slices = {Fraction(seats[each], sliced.size) for each, sliced in self.bound.items()}
        in_pieces = len(slices) > 1 or slices.pop().denominator > 1
        return seats if domain is None or (in_pieces and not self._whole) else ()


class LoneSlices(_Tie):
    def _barred_in(self, domain: Domain, seats: Counter[Replica]) -> Iterable[Replica]:
        slices = {self.bound[each].group: n // self.bound[each].size for each, n in seats.items()}
        return seats if sum(slices.values()) > 1 else ()
