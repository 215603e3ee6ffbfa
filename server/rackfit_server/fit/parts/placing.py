"""Placing pod sets that have wants: by counts first, and then device by device.

The kernel's refusal stands, since it saw only upper bounds. Its placement stands once every node's
counts are packed. Where some are not, they are capped and it tries again, and last the solver gets
a variable for each device.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rackfit_server.fit.constraints import counters_of
from rackfit_server.fit.counters import Counters
from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.layout import Ints
from rackfit_server.fit.parts.node_packer import Counts, NodePacker
from rackfit_server.fit.parts.packer import Packing
from rackfit_server.fit.parts.rooms import Rooms
from rackfit_server.fit.parts.rows import Cut, PartRows
from rackfit_server.fit.parts.totals import Total, totals
from rackfit_server.fit.problem import Problem, compile_problem, rows_of
from rackfit_server.fit.stages import Found, part_of
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.model import traits
from rackfit_server.model.parts import NO_GRANTS, Granted, Pairs, Selector, Wants
from rackfit_server.model.workloads import PodSet

Attempt = Callable[[Problem, float | None, PartRows | None], Found]

_QUICK_ROUNDS, _LONG_ROUNDS = 6, 64
_QUICK_TRIES, _QUICK_REPLICAS = 12, 1000
_QUICK_STEPS, _LONG_STEPS = 150, 5000


class Placed(NamedTuple):
    outcome: int
    placed: Sequence[int] = ()
    granted: Granted = NO_GRANTS


@dataclass(frozen=True)
class _Only:
    """A Selector, for the kinds that have one value."""

    selector: Selector
    read: Callable[[Any], Hashable]
    value: Hashable

    def takes(self, kind: Hashable) -> Pairs | None:
        return self.selector.takes(kind) if self.read(kind) == self.value else None


def place_wants(
    supply: Supply, pod_sets: Sequence[PodSet], deadline: float | None, attempt: Attempt
) -> Placed:
    """A pod set whose devices must be alike, and turn out not to be, tries each value in turn."""
    untried, outcome, tries = [pod_sets], at.FRAGMENTED, _QUICK_TRIES
    while untried:
        sets = untried.pop()
        found = _Placing(supply, sets, deadline, attempt).run()
        if found.outcome == at.FITS:
            if not (narrower := _each_value(supply, sets, found.granted)):
                return found
            untried += narrower
        elif found.outcome == at.OPEN:
            outcome = at.OPEN
        tries -= 1
        if untried and (time.monotonic() > deadline if deadline else not tries):
            return Placed(at.OPEN)
    return Placed(outcome)


def _each_value(supply: Supply, sets: Sequence[PodSet], granted: Granted) -> list[list[PodSet]]:
    """For the first pod set that has mixed its devices. The value that it used most comes last."""
    index = supply.parts()
    for which, pod_set in enumerate(sets):
        if not (pod_set.wants and (read := pod_set.wants.alike)):
            continue
        used = Counter(
            read(index.stocks[supply.index[node]].parts[grant.part].kind)
            for (owner, node), grants in granted.items()
            for grant in (grants if owner == which else ())
            if grant.request
        )
        if len(used) > 1:
            values, numbers = index.read(read, read)
            usable = Rooms(index, pod_set.wants, supply.allowed).usable()
            each = sorted((values[n] for n in np.unique(numbers[usable])), key=used.__getitem__)
            pinned = (pod_set._replace(wants=_pinned(pod_set.wants, read, v)) for v in each)
            return [[*sets[:which], one, *sets[which + 1 :]] for one in pinned]
    return []


def _pinned(wants: Wants, read: Callable[[Any], Hashable], value: Hashable) -> Wants:
    each = (
        want._replace(
            choices=tuple(c._replace(selector=_Only(c.selector, read, value)) for c in want.choices)
        )
        for want in wants.each
    )
    return wants._replace(each=tuple(each), alike=None)


class _Placing:
    def __init__(
        self, supply: Supply, sets: Sequence[PodSet], deadline: float | None, attempt: Attempt
    ) -> None:
        self._supply, self._sets, self._deadline, self._attempt = supply, sets, deadline, attempt
        self._packer = NodePacker(supply, sets, _QUICK_STEPS)
        rooms = self._packer.rooms
        self._bounds = {which: each.bound(sets[which].replicas) for which, each in rooms.items()}
        self._totals: list[Total] = []
        for total in totals(supply.parts(), [*rooms.values()]):
            if sum(map(bool, total.takes)) > 1:
                self._totals.append(total)
            for bound, amount in zip(self._bounds.values(), total.takes, strict=True):
                if amount:
                    np.minimum(bound, total.limit // amount, out=bound)

    def run(self) -> Placed:
        deadline = self._deadline
        found = self._by_counts(deadline and part_of(deadline, 0.6))
        return self._solve(deadline) if deadline and found.outcome == at.OPEN else found

    def _by_counts(self, deadline: float | None) -> Placed:
        caps, work = dict[int, Ints](), 0
        for _ in range(_LONG_ROUNDS if deadline else _QUICK_ROUNDS):
            # The solver is kept for when it can see the devices.
            briefly = deadline and part_of(deadline, 1 / 4)
            outcome, _, placed = self._attempt(self._problem(caps), briefly, None)
            if outcome != at.FITS:
                return Placed(at.OPEN if caps else outcome)
            counts, packed = _by_node(placed), dict[int, Packing | None]()
            work += sum(placed[at.REPLICAS :: at.OPTION])
            for node, here in counts.items():
                if time.monotonic() > deadline if deadline else work > _QUICK_REPLICAS:
                    return Placed(at.OPEN)
                packed[node] = self._packer.pack(node, here)
                if packed[node] is None and not self._tighten(node, here):
                    self._cap(node, here, caps)
            if None not in packed.values():
                return Placed(at.FITS, placed, self._packer.granted(counts, packed))
        return Placed(at.OPEN)

    def _problem(self, caps: Mapping[int, Ints]) -> Problem:
        supply, sets = self._supply, self._sets
        counters = counters_of(supply, sets) or Counters(supply.table, len(sets))
        by_node = counters.key(traits.NAME)
        for which in self._bounds.keys() | caps.keys():
            room = np.minimum.reduce(
                [each[which] for each in (self._bounds, caps) if which in each]
            )
            counters.link(which, counters.counter((Rooms, which), by_node, -room), at.AT_MOST)
        for number, (left, takes) in enumerate(self._totals):
            counter = counters.counter((totals, number), by_node, -left)
            for which, amount in zip(self._bounds, takes, strict=True):
                if amount:
                    counters.link(which, counter, at.AT_MOST, amount)
        return compile_problem(supply.table, sets, counters)

    def _tighten(self, node: int, counts: Counts) -> bool:
        """Lower a node's bounds, and its twins', to the truth. Says whether the counts pass one."""
        passed = False
        for (which, _), count in counts.items():
            if which in self._bounds and self._packer.doubtful(which)[node]:
                bound = self._bounds[which]
                if (room := self._packer.room(which, node, int(bound[node]))) < bound[node]:
                    bound[self._packer.classes == self._packer.classes[node]] = room
                passed |= room < count
        return passed

    def _cap(self, node: int, counts: Counts, caps: dict[int, Ints]) -> None:
        """Keep a node to what is sure to pack. That may rule out the only placement."""
        for which, most in enumerate(self._packer.caps(node, counts)):
            if which not in caps:
                caps[which] = np.full(len(self._supply.nodes), self._sets[which].replicas)
            caps[which][node] = most

    def _solve(self, deadline: float) -> Placed:
        packer, cuts = self._packer, defaultdict[int, list[Cut]](list)
        packer.try_harder(_LONG_STEPS)
        # The solver keeps to a shortlist, which loses nothing only if each node on it has room.
        for which, bound in self._bounds.items():
            doubtful = (packer.doubtful(which) & (bound > 0)).nonzero()[0]
            _, firsts, twins = np.unique(packer.classes[doubtful], True, True)
            rooms = []
            for node in doubtful[firsts].tolist():
                if time.monotonic() > deadline:
                    return Placed(at.OPEN)
                rooms.append(packer.room(which, node, int(bound[node])))
            bound[doubtful] = np.array(rooms, np.int64).take(twins)
        while time.monotonic() < deadline:
            rows = PartRows(packer.layout, lambda node: cuts[packer.twins_of(node)])
            outcome, _, placed = self._attempt(self._problem({}), deadline, rows)
            if outcome != at.FITS:
                return Placed(at.OPEN if packer.unsure else outcome)
            counts, packed, more = _by_node(placed), dict[int, Packing | None](), False
            for node, here in counts.items():
                packed[node] = rows.packing(node, here) or packer.pack(node, here)
                if packed[node] is None and (cut := packer.cut(node, here)):
                    known = cuts[packer.twins_of(node)]
                    if cut not in known:
                        known.append(cut)
                        more = True
            if None not in packed.values():
                return Placed(at.FITS, placed, packer.granted(counts, packed))
            if not more:
                break
        return Placed(at.OPEN)


def _by_node(placed: Sequence[int]) -> dict[int, Counts]:
    counts: defaultdict[int, Counter[tuple[int, int]]] = defaultdict(Counter)
    for which, node, slot, replicas in rows_of(placed).tolist():
        counts[node][which, slot] += replicas
    return {node: dict(sorted(here.items())) for node, here in counts.items()}
