"""Many clusters' columns side by side, so that one pass of the kernel judges them all."""

from collections.abc import Mapping

import numpy as np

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


class Fleet:
    """A copy of each cluster's columns. A change to one cluster copies that cluster again."""

    def __init__(self) -> None:
        self._places: dict[str, int] = {}
        self.names: list[str] = []
        self._terms: list[Terms] = []
        self._traits = Traits()
        self._columns: Ints = np.zeros((at.FIRST_SLOT + at.SLOT_WIDTH, 0), np.int64)
        # By place: the three fields of a span, the end of its room, and its standing.
        self._facts: Ints = np.zeros((5, 0), np.int64)
        self._end = self._nodes = self._traits_needed = 0
        self._trait_counts: list[int] = []
        self._levels: dict[Levels | None, int] = {None: 0}
        self._pools: dict[str, Ints] = {}

    @classmethod
    def of(cls, supplies: Mapping[str, tuple[Supply, bool]]) -> "Fleet":
        fleet = cls()
        for name, (supply, stale) in supplies.items():
            fleet.put(name, supply, stale)
        return fleet

    @property
    def nodes(self) -> int:
        return self._nodes

    @property
    def wasteful(self) -> bool:
        """Whether so much has been left behind that a new Fleet would pay for itself."""
        return (
            self._end > 4 * self._nodes + 4096
            or len(self.names) > 2 * len(self._places) + 64
            or len(self._levels) > 2 * len(self._places) + 8
            or len(self._traits.values) > 2 * self._traits_needed + 256
        )

    def put(self, name: str, supply: Supply, stale: bool) -> None:
        place = self._places.setdefault(name, len(self.names))
        if place == len(self.names):
            self.names.append(name)
            self._terms.append(supply.terms)
            self._trait_counts.append(0)
            self._facts = widened(self._facts, 0, place + 1)
            self._pools.clear()
        start, end, _, limit, _ = self._facts[:, place].tolist()
        size, terms = len(supply.nodes), supply.terms
        self._nodes += size - (end - start)
        if start + size > limit:
            start = self._end
            limit = self._end = start + size + (size // 4 if end else 0)
        fields = len(supply.columns)
        self._columns = widened(self._columns, fields, self._end)
        block = self._columns[:, start : start + size]
        block[:fields], block[fields:] = supply.columns[:, :size], 0
        numbers = np.array([self._traits.number(value) for value in supply.traits.values])
        slots = range(at.FIRST_SLOT, fields, at.SLOT_WIDTH)
        traits = [at.HOST, at.NETWORK, *(s + f for s in slots for f in (at.SKU, at.SKU_ON_NETWORK))]
        block[traits] = numbers[block[traits]]
        self._traits_needed += len(numbers) - self._trait_counts[place]
        self._trait_counts[place] = len(numbers)
        variant = self._levels.setdefault(terms.levels, len(self._levels))
        standing = STALE if stale else USAGE_UNKNOWN if terms.usage_unknown else 0
        self._facts[:, place] = start, start + size, variant, limit, standing
        self._terms[place] = terms
        for pool, free in self._pools.items():
            free[place] = terms.pools.get(pool, -1)

    def remove(self, name: str) -> None:
        place = self._places.pop(name, None)
        if place is not None:
            self._nodes -= int(self._facts[at.END, place] - self._facts[at.START, place])
            self._traits_needed -= self._trait_counts[place]
            self._facts[:, place] = 0, 0, 0, 0, VACANT

    def screen(self, group: Group) -> Ints:
        """An outcome for each of `names`. OPEN ones need the engine's slower stages."""
        count = len(self.names)
        spans, standing = self._facts[:3, :count].T.copy(), self._facts[4, :count]
        self._traits.trim()
        group = arranged(group)
        variants = [group.committed(levels) for levels in self._levels]
        fields = [n for variant in variants for n in unit_fields(variant.units, self._traits)]
        outcomes = judge(
            self._columns, spans, self._traits.table, np.array(fields), len(group.units), -1, _STEPS
        )
        needs = [variant.in_pools() for variant in variants]
        for pool in needs[0]:
            free, need = self._pool(pool), np.array([each[pool] for each in needs])
            outcomes[(free < need[spans[:, at.VARIANT]]) & (outcomes < at.FULL)] = at.FULL
            outcomes[free < 0] = at.WRONG_HARDWARE
        if group.requirements:
            unmet = [
                place
                for place, terms in enumerate(self._terms)
                if terms.provider and not meets_requirements(terms, group)
            ]
            outcomes[unmet] = REQUIREMENTS_UNMET
        if standing.any():
            overruled = (standing == STALE) | (standing == VACANT)
            overruled |= (standing == USAGE_UNKNOWN) & (outcomes == at.FITS)
            outcomes[overruled] = standing[overruled]
        return outcomes

    def _pool(self, name: str) -> Ints:
        """What each cluster has free in one pool, or -1 if it has no such pool."""
        if name not in self._pools:
            if len(self._pools) >= _KEPT_POOLS:
                self._pools.clear()
            self._pools[name] = np.array([t.pools.get(name, -1) for t in self._terms], np.int64)
        return self._pools[name]
