"""Many clusters' nodes in one table, so that one pass of the kernel judges them all."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rackfit_server.fit.constraints import OfTheGroup, group_counters
from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.judge import judge
from rackfit_server.fit.kernel.layout import Ints
from rackfit_server.fit.problem import compile_problem, hardest_first
from rackfit_server.fit.roster import Roster
from rackfit_server.fit.stages import QUICK_STEPS
from rackfit_server.fit.supply.columns import differing
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.fit.supply.table import Table
from rackfit_server.hardware.skus import Sku
from rackfit_server.model import traits
from rackfit_server.model.capabilities import Capabilities
from rackfit_server.model.devices import View
from rackfit_server.model.filters import Filter
from rackfit_server.model.groups import Group
from rackfit_server.model.nodes import Node
from rackfit_server.model.resources import RDMA
from rackfit_server.model.terms import Levels, Provider, Terms
from rackfit_server.model.workloads import PodSet, Workload
from rackfit_server.work.memory_budget import need
from rackfit_server.work.stopping import briefly

# Outcomes beyond the kernel's. An unused place in the fleet is VACANT.
REQUIREMENTS_UNMET, STALE, UNKNOWN, VACANT = range(at.WRONG_HARDWARE + 1, at.WRONG_HARDWARE + 5)

_STEPS = 32 * QUICK_STEPS
_KEPT_POOLS = 64
_BYTES_A_CLUSTER = 200
# Roughly, looks at one node. Past this many the kernel's pass would hold up the event loop.
_QUICK_WORK = 1_000_000
_QUICK_NODES = 1000

# What a cluster is or has, beyond what the kernel sees. The last field of its span has these bits.
_MARKS = at.VARIANT + 1
_GONE, _LOST, _USAGE_UNKNOWN, _POD_RULES, _VOLUME_ROOM = (1 << bit for bit in range(5))
_LACKS_CLASSES, _FEW_ADAPTERS, _MORE_GPUS = (1 << bit for bit in range(5, 8))


class _Member(NamedTuple):
    terms: Terms
    room: int
    """How many nodes its part of the table can take."""
    vague_gpus: Sequence[Sku] = ()


_NOBODY = _Member(Terms(), 0)


class Fleet:
    """It judges a group that its GroupSpec says all of, and leaves any other OPEN everywhere.

    It knows nothing of pods, of claims or of volumes node by node. Where those could stop a group
    that would otherwise fit, it leaves that cluster OPEN too, as it does where cards that are not
    fully described could let one in.
    """

    def __init__(self, allowed: Filter | None = None) -> None:
        self.names: list[str] = []
        """By place. A cluster keeps its place, which stays VACANT once it is removed."""
        self.nodes = 0
        self._roster: Roster | None = None
        self._places: dict[str, int] = {}
        self._members: list[_Member] = []
        self._spans: Ints = np.zeros((0, _MARKS + 1), np.int64)
        self._marks_seen = 0
        self._with_vague_gpus: defaultdict[Sku, dict[int, None]] = defaultdict(dict)
        self._declaring: defaultdict[Capabilities, dict[int, None]] = defaultdict(dict)
        self._a_provider = Supply((), Terms(provider=Provider({}, {})))
        self._table = Table([], View(allowed))
        self._variants: dict[Levels | None, tuple[int, Supply]] = {None: (0, Supply((), Terms()))}
        """For each set of levels, its number and a cluster that has nothing else."""
        self._in_pool: defaultdict[str, dict[int, int]] = defaultdict(dict)
        """What each cluster that has the pool has free in it."""
        self._pools: dict[str, Ints] = {}
        """The same by place, with -1 for no such pool, for the pools that were asked about."""

    @classmethod
    def of(
        cls, supplies: Mapping[str, tuple[Supply, bool]], allowed: Filter | None = None
    ) -> "Fleet":
        """From each cluster's supply, and whether it is stale."""
        fleet = cls(allowed)
        for name, (supply, stale) in supplies.items():
            fleet.put(name, supply, stale)
        return fleet

    @property
    def wasteful(self) -> bool:
        """Whether so much has been left behind that a new Fleet would pay for itself."""
        return (
            len(self._table.nodes) > 4 * self.nodes + 4096
            or len(self.names) > 2 * len(self._places) + 64
            or len(self._variants) > 2 * len(self._places) + 8
            or self._table.wasteful
        )

    def roster(self) -> Roster:
        self._roster = self._roster or Roster(self.names)
        return self._roster

    def quickly(self, groups: Sequence[Group]) -> tuple[Roster, list[Ints]] | None:
        """The names and each group's outcomes, unless that would hold up the event loop."""

        def screen() -> list[Ints] | None:
            quick = sum(map(self._work, groups)) <= _QUICK_WORK
            return list(map(self.screen, groups)) if quick else None

        if outcomes := briefly(screen):
            return self.roster(), outcomes
        self._table.recover()
        return None

    def copy(self) -> "Fleet":
        """For a worker to screen. The columns that it builds are then this one's too."""
        need("fleet", self._table.size + len(self.names) * _BYTES_A_CLUSTER)
        twin = copy.copy(self)
        vars(twin).update((name, copy.copy(part)) for name, part in vars(self).items())
        twin._table, twin._roster = self._table.copy(), self.roster()
        indexes: list[dict[Any, Any]] = [twin._with_vague_gpus, twin._declaring]
        for index in *indexes, twin._in_pool, twin._pools:
            index.update({key: each.copy() for key, each in index.items()})
        return twin

    def is_far_behind(self, name: str, supply: Supply) -> bool:
        """Whether `put` would read too many nodes for the event loop."""
        many = len(supply.nodes) > _QUICK_NODES
        return many and self._changes(name, supply.nodes, _QUICK_NODES // 8) is None

    def _changes(self, name: str, nodes: Sequence[Node], most: int) -> list[int] | None:
        """Which of a cluster's nodes are new to its part of the table. None if too many are."""
        place = self._places.get(name)
        if place is None or len(nodes) > self._members[place].room:
            return None
        start = self._spans[place, at.START]
        return differing(nodes, self._table.nodes[start : start + len(nodes)], most)

    def _work(self, group: Group) -> int:
        """Roughly what screening the group costs, in looks at one node."""
        if group.digest:
            return len(self.names)
        workload = group.workload(self._variants[None][1])
        each = self.nodes + 400 * len(self._variants) + 100 * len(self._declaring)
        work = len(workload.pod_sets) * each
        if asked := workload.requirements:
            required = len(asked.attributes) + len(asked.all_of) + len(asked.any_of)
            work += 20 * (required + bool(asked.notice)) * len(self.names)
        return work

    def put(self, name: str, supply: Supply, stale: bool) -> None:
        place = self._places.setdefault(name, len(self.names))
        if place == len(self.names):
            self.names.append(name)
            self._members.append(_NOBODY)
            if place == len(self._spans):
                self._spans = np.pad(self._spans, [(0, place + 8), (0, 0)])
            self._pools.clear()
            self._roster = None
        start, room = int(self._spans[place, at.START]), self._members[place].room
        size, terms = len(supply.nodes), supply.terms
        changes = self._changes(name, supply.nodes, size // 8 + 1)
        self._vacate(place)
        if size > room:
            # One that has grown before is likely to grow again.
            start, room = len(self._table.nodes), size + (size // 4 if room else 0)
            self._table.splice(start, supply.nodes + [Node.blank()] * (room - size))
        elif changes is None:
            self._table.splice(start, supply.nodes)
        for index in changes or ():
            self._table.put(start + index, supply.nodes[index])
        if terms.levels not in self._variants:
            bare = Supply((), Terms(levels=terms.levels))
            self._variants[terms.levels] = len(self._variants), bare
        marks = _marks_of(supply) | _LOST * stale
        self._spans[place] = start, start + size, self._variants[terms.levels][0], marks
        self._members[place] = _Member(terms, room, supply.vague_gpus)
        self._marks_seen |= marks
        self.nodes += size
        for listing, key, value in self._entries(self._members[place]):
            listing[key][place] = value
        for pool, free in self._pools.items():
            free[place] = terms.pools.get(pool, -1)

    def remove(self, name: str) -> None:
        if (place := self._places.pop(name, None)) is not None:
            self._vacate(place)
            self._spans[place, _MARKS] = _GONE
            self._marks_seen |= _GONE

    def screen(self, group: Group) -> Ints:
        """An outcome for each of `names`. OPEN ones need the engine."""
        return self.unjudged() if group.digest else self._overrule(self._judge(group))

    def unjudged(self) -> Ints:
        return self._overrule(np.full(len(self.names), at.OPEN))

    def _overrule(self, outcomes: Ints) -> Ints:
        self._set(outcomes, _LOST, STALE)
        self._set(outcomes, _GONE, VACANT)
        return outcomes

    def _set(self, outcomes: Ints, marks: int, outcome: int, fits: bool | None = None) -> None:
        """For the clusters with any of the marks: all, or those that fit, or those that do not."""
        if self._marks_seen & marks:
            marked = self._spans[: len(outcomes), _MARKS] & marks != 0
            outcomes[marked if fits is None else marked & ((outcomes == at.FITS) == fits)] = outcome

    def _judge(self, group: Group) -> Ints:
        spans, table = self._spans[: len(self.names)], self._table
        variants = [group.workload(bare) for _, bare in self._variants.values()]
        workload, sets = variants[0], list[PodSet]()
        for variant in variants:
            sets += hardest_first(variant.pod_sets)
        counters = None
        if constraints := [each for pod_set in workload.pod_sets for each in pod_set.constraints]:
            if not all(isinstance(each, OfTheGroup) for each in constraints):
                return np.full(len(spans), at.OPEN)
            counters = group_counters(table, sets)
        asked = compile_problem(table, sets, counters).asked
        outcomes = judge(table.arrays, asked, spans, len(workload.pod_sets), -1, _STEPS)
        if any(RDMA in each.requests for each in workload.pod_sets):
            # Plain units take fewer there than the one for each GPU that was judged.
            self._set(outcomes, _FEW_ADAPTERS, at.OPEN, fits=False)
        if self._marks_seen & _MORE_GPUS and any(each.gpus for each in workload.pod_sets):
            self._set(outcomes, _MORE_GPUS, at.OPEN)
        if pools := workload.in_pools():
            self._check_pools(outcomes, variants, pools)
            self._set(outcomes, _LACKS_CLASSES, at.OPEN)
        for sku, places in self._with_vague_gpus.items():
            if any(each.gpus and each.gpus.might_accept(sku) for each in workload.pod_sets):
                outcomes[[place for place in places if outcomes[place] != at.FITS]] = at.OPEN
        if self._declaring:
            self._check_capabilities(outcomes, group)
        if workload.requirements:
            unmet = [
                place
                for place, member in enumerate(self._members)
                if not member.terms.meet(workload.requirements)
            ]
            outcomes[unmet] = REQUIREMENTS_UNMET
        self._set(outcomes, _POD_RULES | _VOLUME_ROOM * bool(pools), at.OPEN, fits=True)
        self._set(outcomes, _USAGE_UNKNOWN, UNKNOWN, fits=True)
        return outcomes

    def _check_capabilities(self, outcomes: Ints, group: Group) -> None:
        """A cluster that lacks the hardware too is better described by that."""
        required = group.workload(self._a_provider).requirements
        if required and (needs := required.capabilities):
            lacking = (p for has, p in self._declaring.items() if not all(map(has.cover, needs)))
            places = np.array([place for places in lacking for place in places], np.int64)
            settled = ~np.isin(outcomes[places], (at.WRONG_HARDWARE, at.OPEN))
            outcomes[places[settled]] = REQUIREMENTS_UNMET

    def _check_pools(
        self, outcomes: Ints, variants: Sequence[Workload], pools: Mapping[str, int]
    ) -> None:
        for pool, size in pools.items():
            free = self._pool(pool)
            needs: int | Ints = size
            if len(variants) > 1:
                each = np.array([variant.in_pools()[pool] for variant in variants])
                needs = each[self._spans[: len(free), at.VARIANT]]
            short = (free < needs).nonzero()[0]
            if len(short):
                refusals = np.where(free[short] < 0, at.WRONG_HARDWARE, at.FULL)
                outcomes[short] = np.maximum(outcomes[short], refusals)

    def _vacate(self, place: int) -> None:
        self.nodes -= int(self._spans[place, at.END] - self._spans[place, at.START])
        for index, key, _ in self._entries(self._members[place]):
            del index[key][place]
            if not index[key]:
                del index[key]
        self._spans[place], self._members[place] = 0, _NOBODY

    def _entries(self, member: _Member) -> Iterator[tuple[dict[Any, dict[int, Any]], Any, Any]]:
        """Each index that lists a cluster, with its key and its value there."""
        yield from ((self._with_vague_gpus, sku, None) for sku in member.vague_gpus)
        yield from ((self._in_pool, *each) for each in member.terms.pools.items())
        if member.terms.provider:
            yield self._declaring, member.terms.provider.capabilities, None

    def _pool(self, name: str) -> Ints:
        if name not in self._pools:
            if len(self._pools) >= _KEPT_POOLS:
                self._pools.clear()
            free, having = np.full(len(self.names), -1), self._in_pool.get(name, {})
            free[list(having)] = list(having.values())
            self._pools[name] = free
        return self._pools[name]


def _marks_of(supply: Supply) -> int:
    terms, pods = supply.terms, supply.pod_index
    pod_rules = (
        bool(pods.nominated_on)
        or any(pods.repelling({}))
        or any(map(supply.has_label, (*traits.OF_CLAIMED_CARDS, traits.UNLISTED_PODS)))
        or (terms.strict_taints and supply.has_label(traits.GUARDED))
    )
    return (
        _USAGE_UNKNOWN * terms.usage_unknown
        | _POD_RULES * pod_rules
        | _VOLUME_ROOM * bool(terms.doubted or supply.has_label(traits.VOLUME_ROOM))
        | _LACKS_CLASSES * bool(terms.lacks_classes)
        | _FEW_ADAPTERS * supply.has_label(traits.FEW_ADAPTERS)
        | _MORE_GPUS * supply.has_label(traits.SLICES_UNSEEN)
    )
