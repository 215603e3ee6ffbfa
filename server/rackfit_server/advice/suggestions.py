"""Requests near a refused one that fit. Each is tried as the very GroupSpec that is returned."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

from rackfit._copies import clone
from rackfit_proto.rackfit.v1 import advice_pb2 as kinds
from rackfit_proto.rackfit.v1.advice_pb2 import Suggestion
from rackfit_proto.rackfit.v1.fit_pb2 import VERDICT_UNDECIDED
from rackfit_server.advice.changes import Change, Dial, Swaps, dials
from rackfit_server.advice.trials import Trials
from rackfit_server.fit.group import Group, read_group
from rackfit_server.fit.wording import hosts_of, listed, names_of

_MOST, _MOST_OF_A_KIND = 6, 2
# When everything is turned down, what is turned up again first is what suffers least.
_SHAPE = (
    kinds.SUGGESTION_KIND_FEWER_GPUS,
    kinds.SUGGESTION_KIND_LESS_MEMORY,
    kinds.SUGGESTION_KIND_LESS_STORAGE,
    kinds.SUGGESTION_KIND_LESS_CPU,
)
_REPLICAS = (kinds.SUGGESTION_KIND_FEWER_REPLICAS,)
_MOST_SWAP_SETS = 256


class _Remedy(NamedTuple):
    changes: Sequence[Change]
    proven: bool

    @property
    def kind(self) -> kinds.SuggestionKind.ValueType:
        found = {change.kind for change in self.changes}
        return found.pop() if len(found) == 1 else kinds.SUGGESTION_KIND_SEVERAL

    @property
    def size(self) -> float:
        return sum(change.size for change in self.changes)


def suggestions(trials: Trials, group: Group) -> list[Suggestion]:
    """For a refused group, smallest change first."""
    search = _Search(trials.quick(), group)
    remedies = search.remedies()
    if VERDICT_UNDECIDED in trials.verdicts and not trials.expired():
        closer = _Search(trials, group).remedies()
        remedies = remedies + closer if trials.expired() else closer or remedies
    found: dict[str, Suggestion] = {}
    of_kind: Counter[int] = Counter()
    for remedy in sorted(remedies, key=lambda remedy: remedy.size):
        message = _sentence(group, remedy.changes)
        if len(found) < _MOST and of_kind[remedy.kind] < _MOST_OF_A_KIND and message not in found:
            of_kind[remedy.kind] += 1
            found[message] = Suggestion(
                kind=remedy.kind,
                message=message,
                unit_ids=sorted({group.units[i].id for c in remedy.changes for i in c.units}),
                group_spec=search.changed(remedy.changes).spec,
                proven=remedy.proven,
            )
    return list(found.values())


class _Search:
    def __init__(self, trials: Trials, group: Group) -> None:
        self._trials, self._group = trials, group
        self._every = range(len(group.units))
        self._dials = [dials(unit, index) for index, unit in enumerate(group.units)]
        supply = trials.supply
        hosts = [host for host in hosts_of(supply) if host.in_service]
        self._swaps = Swaps(group, hosts, list(supply.terms.pools))
        # A change to one unit can help only if the others fit without it.
        self._suspects = [
            index
            for index in self._every
            if self._fits([], [other for other in self._every if other != index]) is not False
        ]

    def changed(self, changes: Iterable[Change]) -> Group:
        spec = clone(self._group.spec)
        for change in changes:
            change.edit(spec)
        return read_group(spec, self._group.units[0].selector.tolerances)

    def remedies(self) -> list[_Remedy]:
        return [*self._swapped(), *self._turned_down()] or self._rebuilt()

    def _swapped(self) -> Iterator[_Remedy]:
        """One swap, for one unit or else for all that it concerns."""
        units, swaps = self._group.units, self._swaps
        yield from self._first(swaps.fabrics(), 1)
        for name in sorted({name for unit in units for name in unit.selector.classes}):
            users = [index for index in self._every if name in units[index].selector.classes]
            for indices in self._teams(users):
                if found := self._first(swaps.classes(indices, name), _MOST_OF_A_KIND):
                    yield from found
                    break
        choosy = [i for i in self._every if units[i].gpus and units[i].selector.alternatives]
        for indices in self._teams(choosy):
            if found := self._first(swaps.gpus(indices), _MOST_OF_A_KIND):
                yield from found
                break

    def _turned_down(self) -> Iterator[_Remedy]:
        """One kind of amount, in one unit or else in as many as it takes."""
        for kind in *_REPLICAS, *_SHAPE:
            alike = [dial for own in self._dials for dial in own if dial.kind == kind]
            alone = [self._turn(dial) for dial in alike if dial.unit in self._suspects]
            yield from filter(None, alone)
            if len(alike) > 1 and not any(alone) and (joint := self._restore([], [alike])):
                yield joint

    def _rebuilt(self) -> list[_Remedy]:
        """Swap what cannot be had, turn everything down, then turn up as much as fits."""
        swaps: list[Change] = []
        for index in self._every:
            needed = self._needed_swaps(swaps, index)
            if needed is None:
                return []
            swaps += needed
        by_kind = {
            kind: [dial for own in self._dials for dial in own if dial.kind == kind]
            for kind in (*_SHAPE, *_REPLICAS)
        }
        orders = (*_SHAPE, *_REPLICAS), (*_REPLICAS, *_SHAPE)
        found = [self._restore(swaps, [by_kind[kind] for kind in order]) for order in orders]
        return list(filter(None, found))

    def _fits(self, changes: Sequence[Change], only: Iterable[int] | None = None) -> bool | None:
        if self._trials.expired():
            return None
        group = self.changed(changes) if changes else self._group
        if only is not None:
            group = group._replace(units=[group.units[index] for index in only])
        return self._trials.fits(group)

    def _teams(self, users: list[int]) -> Iterator[list[int]]:
        """Which of these units to change at once, fewest first."""
        yield from ([index] for index in users if index in self._suspects)
        if len(users) > 1:
            stuck = [index for index in users if self._fits([], [index]) is False]
            if 1 < len(stuck) < len(users):
                yield stuck
            yield users

    def _first(self, swaps: Sequence[Change], wanted: int) -> list[_Remedy]:
        found, proven = [], True
        for swap in swaps:
            fits = self._fits([swap])
            proven = proven and fits is not None
            if fits:
                found.append(_Remedy([swap], proven))
                if len(found) == wanted:
                    break
        return found

    def _turn(self, dial: Dial) -> _Remedy | None:
        notch, proven = self._trials.share(0.5).most(
            lambda notch: self.changed([dial.at(notch)]), 0, dial.top - 1
        )
        return _Remedy([dial.at(notch)], proven) if notch else None

    def _needed_swaps(self, earlier: list[Change], index: int) -> list[Change] | None:
        """What lets this unit in beside those before it, with all at their smallest."""
        so_far = range(index + 1)
        smallest = [dial.at(1) for each in so_far for dial in self._dials[each]]
        if self._fits([*earlier, *smallest], so_far):
            return []
        unit = self._group.units[index]
        menus = [self._swaps.gpus([index])] if unit.gpus else []
        menus += [self._swaps.classes([index], name) for name in sorted(unit.selector.classes)]
        if unit.selector.rdma and all(
            swap.kind != kinds.SUGGESTION_KIND_OTHER_FABRIC for swap in earlier
        ):
            menus.append(self._swaps.fabrics())
        picks = islice(product(*([None, *menu] for menu in menus)), 1, _MOST_SWAP_SETS)
        sets = sorted(
            (list(filter(None, pick)) for pick in picks), key=lambda s: sum(c.size for c in s)
        )
        possible = [each for each in sets if self._fits([*earlier, *each, *smallest], so_far)]
        whole = (each for each in possible if self._fits([*earlier, *each], [index]))
        return next(whole, possible[0] if possible else None)

    def _restore(self, swaps: Sequence[Change], stages: Sequence[Sequence[Dial]]) -> _Remedy | None:
        """From the smallest, turn up each stage's dials: level at first, so that none starves."""
        notches = {dial: 1 for stage in stages for dial in stage}

        def changes(moved: dict[Dial, int]) -> list[Change]:
            return [*swaps, *(d.at(n) for d, n in (notches | moved).items() if n < d.top)]

        def turn_up(rising: Sequence[Dial]) -> None:
            def level(notch: int) -> dict[Dial, int]:
                return {dial: min(notch, dial.top) for dial in rising}

            low, top = max(map(notches.__getitem__, rising)), max(dial.top for dial in rising)
            if low < top and not self._fits(changes(level(top))):
                top = self._trials.most(lambda n: self.changed(changes(level(n))), low, top).number
            notches.update(level(top))

        if not self._fits(changes({})):
            return None
        for stage in filter(None, stages):
            turn_up(stage)
            for dial in stage if len(stage) > 1 else ():
                turn_up([dial])
        # Cut short, it would have the request shrunk for no reason.
        return None if self._trials.expired() else _Remedy(changes({}), proven=False)


def _sentence(group: Group, changes: Sequence[Change]) -> str:
    words: dict[tuple[int, ...], list[str]] = {}
    for change in sorted(changes, key=lambda change: (change.units, change.kind)):
        words.setdefault(change.units, []).append(change.words)
    parts = []
    for indices, phrases in words.items():
        names = names_of(group, [group.units[index] for index in indices])
        parts.append(f"{names}: ask for {listed(phrases)}")
    return "; ".join(parts)
