"""Many clusters' columns side by side, so that one pass of the kernel judges them all."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rackfit_server.fit.engine import QUICK_STEPS, arranged, meets_requirements, unit_fields
from rackfit_server.fit.group import Group
from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.judge import judge
from rackfit_server.fit.kernel.layout import Ints, widened
from rackfit_server.fit.supply import Supply
from rackfit_server.fit.terms import Levels, Terms
from rackfit_server.fit.traits import Traits

# Outcomes beyond the kernel's. An unused place in the fleet is VACANT.
REQUIREMENTS_UNMET, STALE, USAGE_UNKNOWN, VACANT = range(
    at.WRONG_HARDWARE + 1, at.WRONG_HARDWARE + 5
)

_STEPS = 32 * QUICK_STEPS
_KEPT_POOLS = 64


class Roster(NamedTuple):
    """The names of a fleet at one moment."""

    by_place: Sequence[str]
    places: Ints
    """In order of name."""
    in_order: NDArray[np.object_]

    @classmethod
    def of(cls, names: Sequence[str]) -> "Roster":
        places = np.array(sorted(range(len(names)), key=names.__getitem__), np.int64)
        return cls(list(names), places, np.array(names, object)[places])


class _Member(NamedTuple):
    terms: Terms
    room: int
    """How many nodes its part of the columns can take."""
    traits: int


_NOBODY = _Member(Terms(), 0, 0)


class Fleet:
    """A copy of each cluster's columns. A change to one cluster copies that cluster again."""

    def __init__(self) -> None:
        self.names: list[str] = []
        """By place. A cluster keeps its place, which stays VACANT once it is removed."""
        self.nodes = 0
        self._roster: Roster | None = None
        self._places: dict[str, int] = {}
        self._members: list[_Member] = []
        self._spans: Ints = np.zeros((0, 3), np.int64)
        self._overruled: dict[int, int] = {}
        self._usage_unknown: set[int] = set()
        self._traits = Traits()
        self._columns: Ints = np.zeros((at.FIRST_SLOT + at.SLOT_WIDTH, 0), np.int64)
        self._end = self._traits_needed = 0
        self._levels: dict[Levels | None, int] = {None: 0}
        self._pools: dict[str, Ints] = {}

    @classmethod
    def of(cls, supplies: Mapping[str, tuple[Supply, bool]]) -> "Fleet":
        """From each cluster's supply, and whether it is stale."""
        fleet = cls()
        for name, (supply, stale) in supplies.items():
            fleet.put(name, supply, stale)
        return fleet

    @property
    def wasteful(self) -> bool:
        """Whether so much has been left behind that a new Fleet would pay for itself."""
        return (
            self._end > 4 * self.nodes + 4096
            or len(self.names) > 2 * len(self._places) + 64
            or len(self._levels) > 2 * len(self._places) + 8
            or len(self._traits.values) > 2 * self._traits_needed + 256
        )

    def roster(self) -> Roster:
        self._roster = self._roster or Roster.of(self.names)
        return self._roster

    def work(self, group: Group) -> int:
        """Roughly what screening the group costs, in looks at one node."""
        required = sum(map(len, group.requirements or ()))
        return len(group.units) * (self.nodes + 400 * len(self._levels)) + 20 * required * len(
            self.names
        )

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
        self._vacate(place)
        size, terms = len(supply.nodes), supply.terms
        if size > room:
            # One that has grown before is likely to grow again.
            start, room = self._end, size + (size // 4 if room else 0)
            self._end += room
        self._copy_columns(supply, start)
        variant = self._levels.setdefault(terms.levels, len(self._levels))
        self._spans[place] = start, start + size, variant
        self._members[place] = _Member(terms, room, len(supply.traits.values))
        self.nodes += size
        self._traits_needed += len(supply.traits.values)
        if stale:
            self._overruled[place] = STALE
        elif terms.usage_unknown:
            self._usage_unknown.add(place)
        for pool, free in self._pools.items():
            free[place] = terms.pools.get(pool, -1)

    def remove(self, name: str) -> None:
        if (place := self._places.pop(name, None)) is not None:
            self._vacate(place)
            self._overruled[place] = VACANT

    def screen(self, group: Group) -> Ints:
        """An outcome for each of `names`. OPEN ones need the engine's slower stages."""
        spans, traits = self._spans[: len(self.names)], self._traits
        traits.trim()
        group = arranged(group)
        variants = [group.committed(levels) for levels in self._levels]
        fields: list[int] = []
        for variant in variants:
            fields += unit_fields(variant.units, traits)
        units = np.array(fields, np.int64)
        outcomes = judge(self._columns, spans, traits.table, units, len(group.units), -1, _STEPS)
        for pool in group.in_pools():
            free, need = self._pool(pool), np.array([each.in_pools()[pool] for each in variants])
            short = (free < need[spans[:, at.VARIANT]]).nonzero()[0]
            if len(short):
                refusals = np.where(free[short] < 0, at.WRONG_HARDWARE, at.FULL)
                outcomes[short] = np.maximum(outcomes[short], refusals)
        if group.requirements:
            unmet = [
                place
                for place, (terms, _, _) in enumerate(self._members)
                if terms.provider and not meets_requirements(terms, group)
            ]
            outcomes[unmet] = REQUIREMENTS_UNMET
        if self._usage_unknown:
            outcomes[[p for p in self._usage_unknown if outcomes[p] == at.FITS]] = USAGE_UNKNOWN
        if self._overruled:
            outcomes[list(self._overruled)] = list(self._overruled.values())
        return outcomes

    def _vacate(self, place: int) -> None:
        self.nodes -= int(self._spans[place, at.END] - self._spans[place, at.START])
        self._traits_needed -= self._members[place].traits
        self._spans[place], self._members[place] = 0, _NOBODY
        self._overruled.pop(place, None)
        self._usage_unknown.discard(place)

    def _copy_columns(self, supply: Supply, start: int) -> None:
        """Traits get the fleet's own numbers."""
        fields, size = len(supply.columns), len(supply.nodes)
        self._columns = widened(self._columns, fields, self._end)
        block = self._columns[:, start : start + size]
        block[:fields], block[fields:] = supply.columns[:, :size], 0
        numbers = np.array([self._traits.number(value) for value in supply.traits.values])
        slots = range(at.FIRST_SLOT, fields, at.SLOT_WIDTH)
        traits = [at.HOST, at.NETWORK, *(s + f for s in slots for f in (at.SKU, at.SKU_ON_NETWORK))]
        block[traits] = numbers[block[traits]]

    def _pool(self, name: str) -> Ints:
        """What each cluster has free in one pool, or -1 if it has no such pool."""
        if name not in self._pools:
            if len(self._pools) >= _KEPT_POOLS:
                self._pools.clear()
            self._pools[name] = np.array(
                [m.terms.pools.get(name, -1) for m in self._members], np.int64
            )
        return self._pools[name]
