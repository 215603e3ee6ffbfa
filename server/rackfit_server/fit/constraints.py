"""Compiling constraints, and the claims of other pods, to bars and counters.

Each link says whether the shortcuts stay sound: see `Counters.link`. What a rule makes of pods that
are already there is a bar, so that a refusal can count the nodes.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import assert_never

import numpy as np

from rackfit_proto.rackfit.v1.fit_pb2 import REASON_CODE_POD_ANTI_AFFINITY
from rackfit_server.fit.counters import Bar, Counters, Key
from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.layout import Ints
from rackfit_server.fit.supply.columns import Mask
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.fit.supply.table import Table
from rackfit_server.model import traits
from rackfit_server.model.constraints import Apart, AtMost, Beside, Constraint, Same, Sliced, Spread
from rackfit_server.model.labels import Pods, PodTerm
from rackfit_server.model.nodes import Allocation
from rackfit_server.model.resources import GPUS
from rackfit_server.model.workloads import PodSet

REPELLED = "another pod's anti-affinity"
_NO_DOMAIN = at.UNLIMITED // 2

OfTheGroup = Same | AtMost
"""The constraints that need no look at other pods."""


def counters_of(supply: Supply, pod_sets: Sequence[PodSet]) -> Counters | None:
    """None where each replica needs only its rules and its amounts."""
    index, constrained = supply.pod_index, False
    about_pods = bool(index.nominated_on) or index.repels
    for pod_set in pod_sets:
        for each in pod_set.constraints:
            constrained = True
            about_pods = about_pods or not isinstance(each, OfTheGroup)
    if about_pods:
        return _Compiler(supply, pod_sets).compile()
    return group_counters(supply.table, pod_sets) if constrained else None


def group_counters(table: Table, pod_sets: Sequence[PodSet]) -> Counters:
    """It passes over any constraint that is not `OfTheGroup`."""
    counters = Counters(table, len(pod_sets))
    for index, each in enumerate(pod_sets):
        _tie_groups(counters, index, each.constraints)
    return counters


def _tie_groups(counters: Counters, index: int, constraints: Sequence[Constraint]) -> None:
    settled = []
    for each in constraints:
        if isinstance(each, Same):
            settled.append(counters.key(each.key))
            counter = counters.counter((Same, each.key, each.group), settled[-1])
            counters.link(index, counter, at.SAME)
        elif isinstance(each, AtMost):
            name = AtMost, each.key, each.group
            counter = counters.find(name) or counters.counter(name, *_limits(counters, each))
            counters.link(index, counter, at.AT_MOST, each.takes, each.most)
    if settled:
        counters.settle_on(index, settled)


def _limits(counters: Counters, constraint: AtMost) -> tuple[Key, Ints | None]:
    """A domain with a limit of its own starts as if it had used the difference."""
    key, labels, base = counters.key(constraint.key), counters.table.labels, None
    if constraint.limits:
        column = labels.column(constraint.key)
        by_value = np.zeros(len(column.values), np.int64)
        for value, most in constraint.limits:
            if value in column.numbers:
                by_value[column.numbers[value]] = constraint.most - most
        base = by_value if key.row >= 0 else by_value[labels.ids(constraint.key)]
    if constraint.unless:
        key = counters.among(key, ~labels.matching_any(constraint.unless))
    return key, base


def _level(pod_set: PodSet) -> int:
    return pod_set.priority if pod_set.scheduled else at.UNLIMITED


class _Compiler:
    def __init__(self, supply: Supply, pod_sets: Sequence[PodSet]) -> None:
        self._supply, self._sets, self._pods = supply, pod_sets, supply.pod_index
        self._counters = Counters(supply.table, len(pod_sets))
        self._namespace_labels = cache(supply.namespace_labels)
        self._nominated = list(supply.nominated())

    def compile(self) -> Counters:
        groups: list[list[Constraint]] = [[] for _ in self._sets]
        aparts: dict[PodTerm, dict[int, Apart]] = defaultdict(dict)
        besides: dict[tuple[PodTerm, ...], dict[int, Beside]] = defaultdict(dict)
        spreads: list[tuple[int, Spread]] = []
        for index, pod_set in enumerate(self._sets):
            for each in pod_set.constraints:
                match each:
                    case Same() | AtMost():
                        groups[index].append(each)
                    case Sliced():
                        self._sliced(index, each)
                    case Apart():
                        aparts[each.term][index] = each
                    case Beside():
                        besides[each.terms][index] = each
                    case Spread():
                        spreads.append((index, each))
                    case _:
                        assert_never(each)
        for term, owners in aparts.items():
            self._apart(term, owners)
        for index, pod_set in enumerate(self._sets):
            if pod_set.scheduled and (self._nominated or self._pods.repels):
                self._repelled(index)
        for index, spread in spreads:
            self._spread(index, spread)
        waiting = [(t, owners, self._beside(t, owners, groups)) for t, owners in besides.items()]
        priorities = self._leave_room_for_nominated()
        # Followers can simply go last, unless something else also turns on the order.
        if spreads or priorities > 1 or any(simple is False for _, _, simple in waiting):
            for terms, followers, simple in waiting:
                if simple is not None:
                    self._beside_in_order(terms, followers)
            if priorities > 1 and (spreads or waiting):
                self._leave_room_for_nominated(ordered=True)
        for index, constraints in enumerate(groups):
            _tie_groups(self._counters, index, constraints)
        return self._counters

    def _sliced(self, index: int, sliced: Sliced) -> None:
        counters = self._counters
        self._bar(index, sliced.code, sliced.subject, counters.ids(counters.key(sliced.key)) < 0)
        counters.slice(index, self._sets[index].replicas, sliced)

    def _apart(self, term: PodTerm, owners: dict[int, Apart]) -> None:
        counters, key = self._counters, self._counters.key(term.key)
        taken = self._around(key, self._pods.nodes(self._running([term.pods])))
        for index, constraint in owners.items():
            nominated = [
                place
                for place, pod in self._ahead_of(index)
                if self._includes(term.pods, pod) and counters.ids(key)[place] >= 0
            ]
            self._bar(index, constraint.code, constraint.subject, taken, nominated)
        matched = set(self._asked([term.pods]))
        if not matched:
            return
        # Sets on both sides exclude even their own. The others exclude only the other sides.
        sides = [owners.keys() & matched, owners.keys() - matched, matched - owners.keys()]
        found = [counters.counter((term, n), key) if sides[n] else None for n in range(3)]
        for side, members in enumerate(sides):
            for index in members:
                for other, counter in enumerate(found):
                    if counter and other != side:
                        counters.link(index, counter, at.AT_MOST, adds=0)
                    elif counter:
                        counters.link(index, counter, at.COUNT if side else at.AT_MOST, most=1)

    def _repelled(self, index: int) -> None:
        pod_set, counters = self._sets[index], self._counters
        places: dict[str, set[int]] = defaultdict(set)
        for term, nodes in self._pods.repelling(pod_set.labels):
            if self._includes(term.pods, pod_set):
                places[term.key].update(nodes)
        barred = np.zeros(counters.size, np.bool_)
        for label, owners in places.items():
            barred |= self._around(counters.key(label), np.fromiter(owners, np.int64))
        nominated = [
            place
            for place, pod in self._ahead_of(index)
            for term in pod.repels
            if self._includes(term.pods, pod_set)
            and self._supply.nodes[place].label(term.key) is not None
        ]
        self._bar(index, REASON_CODE_POD_ANTI_AFFINITY, REPELLED, barred, nominated)

    def _spread(self, index: int, spread: Spread) -> None:
        counters, whole = self._counters, self._counters.key(spread.key)
        subject = f"{spread.subject}, for want of the label"
        self._bar(index, spread.code, subject, counters.ids(whole) < 0)
        if spread.pods is None:
            return
        name = Spread, spread.key, spread.pods, spread.among, spread.min_domains
        matched, counter = self._asked([spread.pods]), counters.find(name)
        if counter is None:
            key = counters.among(whole, self._supply.table.passing(spread.among))
            # One more cell, which stays at 0 where there are too few domains.
            key = key._replace(domains=key.domains + 1)
            base = self._in_domains(key, self._running([spread.pods]), terminating=False)
            absent = np.bincount(counters.ids(key) + 1, minlength=key.domains + 1)[1:] == 0
            absent[-1] = key.domains - np.count_nonzero(absent) >= spread.min_domains
            counter = counters.counter(name, key, np.where(absent, _NO_DOMAIN, base), tracked=True)
            for other in matched:
                counters.link(other, counter, at.COUNT, ordered=True)
        ahead = [place for place, pod in self._ahead_of(index) if self._includes(spread.pods, pod)]
        extra = counters.add_row(np.bincount(ahead, minlength=counters.size)) if ahead else -1
        adds = int(index in matched)
        counters.link(index, counter, at.SPREAD, adds, spread.skew, extra, ordered=True)

    def _beside(
        self, terms: tuple[PodTerm, ...], owners: dict[int, Beside], groups: list[list[Constraint]]
    ) -> bool | None:
        """Add what holds in any order. Gives None if that is all there is to it, True if it is
        when the matching pods go first, and otherwise False."""
        counters, wanted = self._counters, [term.pods for term in terms]
        keys = [counters.key(term.key) for term in terms]
        places, matched = self._pods.nodes(self._running(wanted)), self._asked(wanted)
        around = [self._around(key, places) for key in keys]
        begun, closed = any(map(np.any, around)), owners.keys() >= set(matched)
        settled = closed and (begun or not matched)
        barred = np.zeros(counters.size, np.bool_)
        for key, near in zip(keys, around, strict=True):
            barred |= ~near if settled else counters.ids(key) < 0
        for index, constraint in owners.items():
            self._bar(index, constraint.code, constraint.subject, barred)
        if settled:
            return None
        leader = self._sets[matched[0]]
        led = len(matched) == leader.replicas == 1 and not any(
            isinstance(each, Beside) for each in leader.constraints
        )
        if begun or not (closed or led):
            return False
        for index in {*owners, *matched}:
            groups[index] += [Same(0, "", term.key, repr(terms)) for term in terms]
        return True

    def _beside_in_order(self, terms: tuple[PodTerm, ...], owners: dict[int, Beside]) -> None:
        counters, wanted = self._counters, [term.pods for term in terms]
        running, matched = self._running(wanted), self._asked(wanted)
        for label in {term.key for term in terms}:
            key = counters.key(label)
            base = self._in_domains(key, running, terminating=True)
            counter = counters.counter((Beside, terms, label), key, base)
            for index in {*owners, *matched}:
                test = at.BESIDE if index in owners else at.COUNT
                counters.link(index, counter, test, int(index in matched), ordered=True)

    def _leave_room_for_nominated(self, ordered: bool = False) -> int:
        """A replica leaves room for the pods nominated to its node at its priority or above.

        Bound lowest priority first, each level and those below it share what it leaves. In any
        other order, a replica must count all that are there. Gives the number of levels.
        """
        counters, levels = self._counters, sorted(set(map(_level, self._sets)))
        if not self._nominated or max(pod.priority for _, pod in self._nominated) < levels[0]:
            return 0
        view = self._supply.table.view
        needs = [{**each.requests, GPUS: each.gpus.each if each.gpus else 0} for each in self._sets]
        for level in levels:
            kept: dict[str, dict[int, int]] = defaultdict(lambda: defaultdict(int))
            for place, pod in self._nominated:
                for resource, amount in pod.requests.items() if pod.priority >= level else ():
                    kept[resource][place] += amount
            for resource, amounts in kept.items():
                users = [index for index, need in enumerate(needs) if need.get(resource)]
                if not users:
                    continue
                base = np.full(counters.size, -at.UNLIMITED, np.int64)
                for place, amount in amounts.items():
                    base[place] = min(amount - self._supply.nodes[place].free_of(resource, view), 0)
                name = "nominated", level, resource, ordered
                counter = counters.counter(name, counters.key(traits.NAME), base)
                for index in users:
                    priority, adds = _level(self._sets[index]), needs[index][resource]
                    if priority <= level or ordered:
                        test = at.AT_MOST if priority <= level else at.COUNT
                        counters.link(index, counter, test, adds, ordered=ordered)
        return len(levels)

    def _includes(self, pods: Pods, pod: PodSet | Allocation) -> bool:
        return pods.include(pod.labels, pod.namespace, self._namespace_labels(pod.namespace))

    def _asked(self, wanted: Sequence[Pods]) -> list[int]:
        """The workload's own pod sets that are among each of `wanted`."""
        return [
            index
            for index, each in enumerate(self._sets)
            if all(self._includes(pods, each) for pods in wanted)
        ]

    def _running(self, wanted: Sequence[Pods]) -> Ints:
        return self._pods.select(wanted, self._namespace_labels)

    def _ahead_of(self, index: int) -> list[tuple[int, Allocation]]:
        """The scheduler counts these only when it looks at their own node."""
        level = _level(self._sets[index])
        return [(place, pod) for place, pod in self._nominated if pod.priority >= level]

    def _in_domains(self, key: Key, rows: Ints, terminating: bool) -> Ints:
        domains = self._counters.ids(key).take(self._pods.nodes(rows))
        replicas = self._pods.replicas(rows, terminating)
        return np.bincount(domains + 1, replicas, key.domains + 1)[1:].astype(np.int64)

    def _around(self, key: Key, places: Ints) -> Mask:
        """The nodes in these nodes' domains."""
        if not len(places):
            return np.zeros(self._counters.size, np.bool_)
        ids, occupied = self._counters.ids(key), np.zeros(key.domains + 1, np.bool_)
        occupied[ids.take(places)] = True
        occupied[-1] = False
        return occupied.take(ids)

    def _bar(self, index: int, code: int, why: str, nodes: Mask, more: Sequence[int] = ()) -> None:
        if more:
            nodes = nodes.copy()
            nodes[list(more)] = True
        if nodes.any():
            self._counters.ties[index].bars.append(Bar(code, why, nodes))
