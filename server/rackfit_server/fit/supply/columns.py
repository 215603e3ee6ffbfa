"""An index of labels: for each key asked about, every item's value as a number."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import copy
from itertools import chain, compress, count, islice
from operator import add, is_not
from typing import Any, Generic, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from rackfit_server.fit.kernel.layout import Ints
from rackfit_server.model.labels import ABSENT, EXISTS, IN, NOT_IN, Requirement, Term
from rackfit_server.work.turns import in_runs

T = TypeVar("T")
A = TypeVar("A", bound=NDArray[Any])
Mask = NDArray[np.bool_]

_KEPT_KEYS, _COPIED_IDS = 64, 2_500_000
_MOST_PATCHED = 2000


class Column:
    def __init__(self, found: Sequence[Hashable]) -> None:
        self.values: list[Any] = [each for each in dict.fromkeys(found) if each is not None]
        self.numbers: dict[Hashable, int] = {value: n for n, value in enumerate(self.values)}
        self.numbers[None] = -1
        self.ids: Ints = np.fromiter(map(self.numbers.__getitem__, found), np.int64, len(found))
        """For each item, the place of its value in `values`, or -1. It has room to grow."""
        self.counts: Ints | None = None
        """Once worked out: the items with no value, and then those with each."""
        self.tally: tuple[int, list[int]] | None = None
        """Once worked out: the most items that share a value, and the values that any has."""

    def put(self, place: int, value: Hashable) -> None:
        if value not in self.numbers:
            self.numbers[value] = len(self.values)
            self.values.append(value)
        old, new = self.ids[place], self.numbers[value]
        if old != new:
            self.ids[place], self.tally = new, None
            if self.counts is not None:
                self.counts = grown(self.counts, new + 2)
                self.counts[old + 1] -= 1
                self.counts[new + 1] += 1

    def resize(self, items: int) -> None:
        self.ids, self.counts, self.tally = grown(self.ids, items), None, None

    def copy(self) -> "Column":
        twin = Column(())
        twin.values, twin.numbers = self.values.copy(), self.numbers.copy()
        twin.ids, twin.tally = self.ids.copy(), self.tally
        twin.counts = copy(self.counts)
        return twin


class Columns(Generic[T]):
    """A key's column is built when it is first asked for, and kept current from then on."""

    def __init__(self, items: list[T], read: Callable[[T, Any], Hashable]) -> None:
        self._items, self._read, self._size = items, read, len(items)
        self._columns: dict[Hashable, Column] = {}
        self._shared = False

    def column(self, key: Hashable) -> Column:
        column = self._columns.get(key)
        if column is None:
            read, found = self._read, list[Hashable]()
            for run in in_runs(self._items):
                # A copy in another thread may have got there first.
                if column := self._columns.get(key):
                    return column
                found += [read(item, key) for item in run]
            if len(self._columns) >= _KEPT_KEYS:
                self._columns = {}
            column = self._columns[key] = Column(found)
        return column

    def ids(self, key: Hashable) -> Ints:
        return self.column(key).ids[: len(self._items)]

    def most_alike(self, key: Hashable) -> int:
        """0 if no item has the key, and 1 if no two share a value."""
        column = self._columns.get(key)
        return ((column and column.tally) or self._tally(key))[0]

    def present(self, key: Hashable, among: Mask | None = None) -> list[Any]:
        if among is None:
            _, numbers = self._tally(key)
        else:
            _, numbers = _tally_of(np.bincount(self.ids(key)[among] + 1))
        return list(map(self.column(key).values.__getitem__, numbers))

    def judged(self, key: Hashable, allows: Callable[[Any], bool]) -> Mask:
        """Asks once for each distinct value, and for None."""
        return np.array([*map(allows, self.column(key).values), allows(None)]).take(self.ids(key))

    def meeting(self, requirement: Requirement) -> Mask:
        key, operator, values = requirement
        column = self.column(key)
        ids = column.ids[: len(self._items)]
        if operator in (EXISTS, ABSENT):
            return ids >= 0 if operator == EXISTS else ids < 0
        if operator not in (IN, NOT_IN):
            return self.judged(key, requirement.allows)
        if len(values) == 1:
            number = column.numbers.get(min(values), len(column.values))
            equal: Mask = ids == number if operator == IN else ids != number
            return equal
        listed = np.full(len(column.values) + 1, operator == NOT_IN)
        listed[[column.numbers[v] for v in values if v in column.numbers]] = operator == IN
        return listed.take(ids)

    def matching(self, term: Term) -> Mask:
        mask = self.meeting(term[0]) if term else np.ones(len(self._items), np.bool_)
        for requirement in term[1:]:
            mask &= self.meeting(requirement)
        return mask

    def matching_any(self, terms: Sequence[Term]) -> Mask:
        """Terms that differ only in the values of one key are looked up together."""
        merged: dict[tuple[Term, str | None], set[str]] = {}
        for term in terms:
            if term and term[-1].operator == IN:
                merged.setdefault((term[:-1], term[-1].key), set()).update(term[-1].values)
            else:
                merged[term, None] = set()
        mask = np.zeros(len(self._items), np.bool_)
        for (term, key), values in merged.items():
            last = () if key is None else (Requirement(key, IN, frozenset(values)),)
            mask |= self.matching((*term, *last))
        return mask

    def refresh(self, places: Iterable[int]) -> None:
        """After these items have changed or been added, or others have been dropped off the end."""
        items, read = self._items, self._read
        if self._shared:
            # One question about many labels must not slow every later change to a large cluster.
            kept = list(self._columns.items())[-(_COPIED_IDS // (len(items) + 1) + 1) :]
            self._columns = {key: column.copy() for key, column in kept}
            self._shared = False
        resized, self._size = self._size != len(items), len(items)
        for key, column in list(self._columns.items()):
            if resized:
                column.resize(len(items))
            for place in places:
                column.put(place, read(items[place], key))
            # Numbers are never taken back, so start again once most may be unused.
            if len(column.values) > 2 * len(items) + 64:
                del self._columns[key]

    def adopt(self, other: "Columns[T]") -> None:
        """Take the columns that a copy has built, and read only the items that differ."""
        new = [(key, c) for key, c in list(other._columns.items()) if key not in self._columns]
        if new and (places := differing(self._items, other._items)) is not None:
            for key, theirs in new[: _KEPT_KEYS - len(self._columns)]:
                column = theirs.copy()
                column.resize(len(self._items))
                for place in places:
                    column.put(place, self._read(self._items[place], key))
                self._columns[key] = column

    def copy(self, items: list[T]) -> "Columns[T]":
        """Until either changes, the two share their columns, those yet to be built included."""
        twin = Columns(items, self._read)
        twin._columns = self._columns
        twin._shared = self._shared = True
        return twin

    def _tally(self, key: Hashable) -> tuple[int, list[int]]:
        column = self.column(key)
        if column.tally is None:
            if column.counts is None:
                column.counts = np.bincount(self.ids(key) + 1)
            column.tally = _tally_of(column.counts)
        return column.tally


def differing(
    items: Sequence[T], earlier: Sequence[T], most: int = _MOST_PATCHED
) -> list[int] | None:
    """The places of the items that are not the same objects as before. None if there are many."""
    changed = compress(count(), map(is_not, items, earlier))
    places = list(islice(chain(changed, range(len(earlier), len(items))), most + 1))
    return places if len(places) <= most else None


def _tally_of(counts: Ints) -> tuple[int, list[int]]:
    return int(counts[1:].max(initial=0)), counts[1:].nonzero()[0].tolist()


def grown(array: A, *shape: int) -> A:
    """The same array if it is large enough, else a copy. Its last axis gets room to spare."""
    more = [max(wanted - size, 0) for wanted, size in zip(shape, array.shape, strict=True)]
    if not any(more):
        return array
    more[-1] += shape[-1] // 4 if more[-1] else 0
    larger = np.zeros_like(array, shape=tuple(map(add, array.shape, more)))
    larger[tuple(map(slice, array.shape))] = array
    return cast(A, larger)
