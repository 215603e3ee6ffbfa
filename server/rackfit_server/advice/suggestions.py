"""Requests near a refused one that fit. Each is tried as the very request that is named."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice, product
from typing import NamedTuple

from rackfit_proto.rackfit.v1 import advice_pb2 as kinds
from rackfit_proto.rackfit.v1.advice_pb2 import Suggestion
from rackfit_server.advice.request_changes import Dial, RequestChange, dials
from rackfit_server.advice.shapes import reshapings
from rackfit_server.advice.swaps import Swaps, gpus_asked
from rackfit_server.advice.trials import Trials
from rackfit_server.fit.explain.wording import names_of
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.model.groups import Group
from rackfit_server.model.resources import RDMA
from rackfit_server.model.traits import FEW_ADAPTERS
from rackfit_server.model.workloads import Workload
from rackfit_server.words import listed

_MOST, _MOST_OF_A_KIND = 6, 2
# When everything is turned down, what is turned up again first is what suffers least.
_SHAPE = (
    kinds.SUGGESTION_KIND_FEWER_GPUS,
    kinds.SUGGESTION_KIND_LESS_RESOURCE,
    kinds.SUGGESTION_KIND_LESS_MEMORY,
    kinds.SUGGESTION_KIND_LESS_STORAGE,
    kinds.SUGGESTION_KIND_LESS_CPU,
)
_REPLICAS = (kinds.SUGGESTION_KIND_FEWER_REPLICAS,)
_MOST_SWAP_SETS = 256


class _Remedy(NamedTuple):
    changes: Sequence[RequestChange]
    proven: bool

    @property
    def kind(self) -> kinds.SuggestionKind.ValueType:
        found = {change.kind for change in self.changes}
        return found.pop() if len(found) == 1 else kinds.SUGGESTION_KIND_SEVERAL

    @property
    def size(self) -> float:
        return sum(change.size for change in self.changes)


def suggestions(trials: Trials, group: Group) -> list[Suggestion]:
    """For a refused group: the smallest change first, and then other shapes."""
    search = _Search(trials.quick(), group)
    remedies = search.remedies()
    if trials.left_open and not trials.expired():
        closer = _Search(trials, group).remedies()
        remedies = remedies + closer if trials.expired() else closer or remedies
    found: dict[str, Suggestion] = {}
    of_kind: Counter[int] = Counter()
    shapes = search.reshaped()
    for remedy in [*sorted(remedies, key=lambda remedy: remedy.size), *shapes]:
        message = _sentence(search.workload, remedy.changes)
        room = len(found) < _MOST or remedy in shapes
        if room and of_kind[remedy.kind] < _MOST_OF_A_KIND and message not in found:
            of_kind[remedy.kind] += 1
            changed = search.changed(remedy.changes)
            found[message] = Suggestion(
                kind=remedy.kind,
                message=message,
                unit_ids=sorted({unit for change in remedy.changes for unit in change.units}),
                group_spec=changed.spec if _says_it_all(changed, trials.supply) else None,
                proven=remedy.proven,
            )
    # Clients take the first `group_spec`, so one with none gives way to the first that has one.
    best = next((each for each in found.values() if each.HasField("group_spec")), None)
    return sorted(found.values(), key=lambda each: each is not best)


def _says_it_all(group: Group, supply: Supply) -> bool:
    """Whether its GroupSpec is the same request, which with RDMA takes a unit for each GPU."""
    return not group.digest and all(
        not each.gpus or each.requests.get(RDMA, each.gpus.each) == each.gpus.each
        for each in (group.workload(supply).pod_sets if supply.has_label(FEW_ADAPTERS) else ())
    )


class _Search:
    def __init__(self, trials: Trials, group: Group) -> None:
        self._trials, self._group = trials, group
        self.workload = workload = group.workload(trials.supply)
        asked = (each for each in workload.pod_sets if each.unit not in workload.displaced)
        self._units = {each.unit: each for each in asked}
        self._dials = dials(group.amounts())
        self._by_kind = {k: [d for d in self._dials if d.kind == k] for k in (*_REPLICAS, *_SHAPE)}
        self._swaps = Swaps(trials.supply, group, self._units)
        # A change to one unit can help only if the others fit without it.
        self._suspects = [
            unit
            for unit in self._units
            if not workload.monotone or self._fits([], self._units.keys() - {unit}) is not False
        ]
        self._amounts_matter = not self._is_refused_at_any_size()

    def changed(self, changes: Iterable[RequestChange]) -> Group:
        return self._group.changed(edit for change in changes for edit in change.edits)

    def remedies(self) -> list[_Remedy]:
        turned_down = self._turned_down() if self._amounts_matter else ()
        return [*self._swapped(), *turned_down] or self._rebuilt()

    def reshaped(self) -> list[_Remedy]:
        units = self._suspects if self._amounts_matter else ()
        menus = (list(reshapings(self._group.amounts(), unit)) for unit in units)
        return next(filter(None, (self._first(menu, _MOST_OF_A_KIND) for menu in menus)), [])

    def _is_refused_at_any_size(self) -> bool:
        """Known only of what a GroupSpec says all of. Admission may refuse a pod as too small."""
        if not self.workload.monotone or self._group.digest:
            return False
        smallest = self._as_changed([dial.at(1) for dial in self._dials])
        return not smallest.obstacles and self._trials.fits(smallest) is False

    def _swapped(self) -> Iterator[_Remedy]:
        """One swap, for one unit or else for all that it concerns."""
        units, swaps = self._units, self._swaps
        yield from self._first(swaps.fabrics(), 1)
        yield from self._first(swaps.mixing(), 1)
        for changes in swaps.levels(self.workload.pod_sets):
            yield from self._first(changes, 1)
        for name in sorted({name for each in units.values() for name in each.pools}):
            users = [unit for unit, each in units.items() if name in each.pools]
            yield from self._for_fewest(users, partial(swaps.classes, old=name))
        choosy = [
            unit for unit, each in units.items() if (gpus := gpus_asked(each)) and gpus.alternatives
        ]
        yield from self._for_fewest(choosy, swaps.gpus)
        for menu in swaps.labels, swaps.tolerations:
            yield from self._for_fewest([unit for unit in units if menu([unit])], menu)

    def _for_fewest(
        self, users: list[int], menu: Callable[[list[int]], list[RequestChange]]
    ) -> list[_Remedy]:
        found = (self._first(menu(team), _MOST_OF_A_KIND) for team in self._teams(users))
        return next(filter(None, found), [])

    def _turned_down(self) -> Iterator[_Remedy]:
        """One kind of amount, in one unit or else in as many as it takes."""
        for alike in self._by_kind.values():
            alone = [self._turn(dial) for dial in alike if dial.amount.unit in self._suspects]
            yield from filter(None, alone)
            if len(alike) > 1 and not any(alone) and (joint := self._restore([], [alike])):
                yield joint

    def _rebuilt(self) -> list[_Remedy]:
        """Swap what cannot be had, turn everything down, then turn up as much as fits."""
        swaps: list[RequestChange] = []
        for unit in self._units:
            needed = self._needed_swaps(swaps, unit)
            if needed is None:
                return []
            swaps += needed
        orders = (*_SHAPE, *_REPLICAS), (*_REPLICAS, *_SHAPE)
        found = [self._restore(swaps, [self._by_kind[kind] for kind in order]) for order in orders]
        return list(filter(None, found))

    def _fits(
        self, changes: Sequence[RequestChange], only: Collection[int] | None = None
    ) -> bool | None:
        if self._trials.expired():
            return None
        workload = self._as_changed(changes)
        if only is not None and not (workload := workload.only(only)).pod_sets:
            return True
        return self._trials.fits(workload)

    def _as_changed(self, changes: Sequence[RequestChange]) -> Workload:
        return self.changed(changes).workload(self._trials.supply) if changes else self.workload

    def _teams(self, users: list[int]) -> Iterator[list[int]]:
        """Which of these units to change at once, fewest first."""
        yield from ([index] for index in users if index in self._suspects)
        if len(users) > 1:
            stuck = [index for index in users if self._fits([], [index]) is False]
            if 1 < len(stuck) < len(users):
                yield stuck
            yield users

    def _first(self, swaps: Sequence[RequestChange], wanted: int) -> list[_Remedy]:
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
            lambda notch: self._as_changed([dial.at(notch)]), 0, dial.top - 1
        )
        return _Remedy([dial.at(notch)], proven) if notch else None

    def _needed_swaps(self, earlier: list[RequestChange], unit: int) -> list[RequestChange] | None:
        """What lets this unit in beside those before it, with all at their smallest."""
        swaps, pod_set, units = self._swaps, self._units[unit], list(self._units)
        so_far = units[: units.index(unit) + 1]
        smallest = [dial.at(1) for dial in self._dials if dial.amount.unit in so_far]
        if self._fits([*earlier, *smallest], so_far):
            return []
        menus = [swaps.gpus([unit]), swaps.labels([unit]), swaps.tolerations([unit])]
        menus += [swaps.classes([unit], name) for name in sorted(pod_set.pools)]
        if RDMA in pod_set.requests and all(
            swap.kind != kinds.SUGGESTION_KIND_OTHER_FABRIC for swap in earlier
        ):
            menus.append(swaps.fabrics())
        picks = islice(product(*([None, *menu] for menu in menus)), 1, _MOST_SWAP_SETS)
        sets = sorted(
            (list(filter(None, pick)) for pick in picks), key=lambda s: sum(c.size for c in s)
        )
        possible = [each for each in sets if self._fits([*earlier, *each, *smallest], so_far)]
        whole = (each for each in possible if self._fits([*earlier, *each], [unit]))
        return next(whole, possible[0] if possible else None)

    def _restore(
        self, swaps: Sequence[RequestChange], stages: Sequence[Sequence[Dial]]
    ) -> _Remedy | None:
        """From the smallest, turn up each stage's dials: level at first, so that none starves."""
        notches = {dial: 1 for stage in stages for dial in stage}

        def changes(moved: dict[Dial, int]) -> list[RequestChange]:
            return [*swaps, *(d.at(n) for d, n in (notches | moved).items() if n < d.top)]

        def turn_up(rising: Sequence[Dial]) -> None:
            def level(notch: int) -> dict[Dial, int]:
                return {dial: min(notch, dial.top) for dial in rising}

            low, top = max(map(notches.__getitem__, rising)), max(dial.top for dial in rising)
            if low < top and not self._fits(changes(level(top))):
                top = self._trials.most(
                    lambda n: self._as_changed(changes(level(n))), low, top
                ).number
            notches.update(level(top))

        if not self._fits(changes({})):
            return None
        for stage in filter(None, stages):
            turn_up(stage)
            for dial in stage if len(stage) > 1 else ():
                turn_up([dial])
        # Cut short, it would have the request shrunk for no reason.
        return None if self._trials.expired() else _Remedy(changes({}), proven=False)


def _sentence(workload: Workload, changes: Sequence[RequestChange]) -> str:
    words: dict[tuple[int, ...], list[str]] = {}
    for change in sorted(changes, key=lambda change: (change.units, change.kind)):
        words.setdefault(change.units, []).append(change.words)
    return "; ".join(
        f"{names_of(workload, units)}: ask for {listed(phrases)}"
        for units, phrases in words.items()
    )
