"""Entangled problems: bounds on what domains can take, and orders in which replicas can bind."""

import time

import numpy as np

from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.binding import open_candidates, sweep
from rackfit_server.fit.kernel.layout import Ints, Link
from rackfit_server.fit.problem import NO_ROWS, Problem

_ORDERS = 4
# A search keeps every state that it has left, so this bounds its memory.
_MOST_REMEMBERED_BYTES = 2**27


class Ordering:
    """For a problem that its local links do not refuse."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._table, self._replicas = problem, problem.table, problem.replicas
        self.candidates = problem.candidates(cut=False)
        ends = np.searchsorted(self.candidates[:, at.SET], range(1, len(self._replicas)))
        self._own = np.split(self.candidates, ends)

    def ruled_out(self) -> bool:
        """Whether some one counter leaves too little room. For a lone link this is exact."""
        return any(map(self._too_tight, self._problem.linked(entangled=True).values()))

    def greedy(self, relaxed: Ints, steps: int) -> Ints:
        """Rows in an order that binds them, or none. `relaxed` obeys the local links."""
        best = []
        for which, own in enumerate(self._own):
            node, slot = relaxed[relaxed[:, at.SET] == which][0, [at.NODE, at.SLOT]]
            there = (own[:, at.NODE] == node) & (own[:, at.SLOT] == slot)
            own = own[own[:, at.OPTION] == own[there][0, at.OPTION]]
            best.append(own[self._best_first(which, own)])
        return self._sweeps(np.concatenate(best), steps)

    def order_of(self, placement: Ints, steps: int, deadline: float) -> Ints:
        """The same placement in an order that binds it, or no rows if none is found."""
        exact = _as_candidates(placement)
        bound = self._sweeps(exact, steps)
        found = bound if len(bound) else self.search(exact, deadline)
        return NO_ROWS if found is None else found

    def checked(self, placement: Ints, steps: int) -> Ints:
        """The same for one that may break any rule, with no search."""
        placed = np.bincount(placement[:, at.SET], placement[:, at.REPLICAS], len(self._own))
        if (placed != self._replicas).any():
            return NO_ROWS
        for which, own in enumerate(self._own):
            rows = placement[placement[:, at.SET] == which]
            width = self._table.gpus.shape[1]
            used = np.isin(_slots(own, width), _slots(rows, width))
            if np.ptp(own[used, at.OPTION]):
                return NO_ROWS
        whole = self._in_whole_slices(placement)
        return self._sweeps(_as_candidates(placement), steps) if whole else NO_ROWS

    def search(self, candidates: Ints, deadline: float) -> Ints | None:
        """Try every order of binding one replica at a time. None if that takes too long."""
        sets, options = candidates[:, at.SET], candidates[:, at.OPTION]
        left = self._replicas.copy()
        chosen, on = np.full(len(left), -1), np.zeros(len(candidates), np.int64)
        path: list[int] = []
        seen: set[bytes] = set()
        remembered = 0

        def moves() -> list[int]:
            found = open_candidates(self._table.arrays, self._problem.asked, candidates, on) > 0
            found &= (left[sets] > 0) & ((chosen[sets] < 0) | (chosen[sets] == options))
            indexes: list[int] = found.nonzero()[0][::-1].tolist()
            return indexes

        def move(index: int, replicas: int) -> None:
            which = sets[index]
            on[index] += replicas
            left[which] -= replicas
            chosen[which] = options[index] if left[which] < self._replicas[which] else -1

        untried = [moves()]
        while untried:
            if time.monotonic() > deadline or remembered > _MOST_REMEMBERED_BYTES:
                return None
            if not untried[-1]:
                untried.pop()
                if path:
                    move(path.pop(), -1)
                continue
            index = untried[-1].pop()
            state = np.sort(np.array([*path, index], np.int32)).tobytes()
            if state not in seen:
                seen.add(state)
                move(index, 1)
                path.append(index)
                if not left.any():
                    steps: Ints = candidates[path, : at.OPTION]
                    steps[:, at.REPLICAS] = 1
                    if self._in_whole_slices(steps):
                        return steps
                untried.append(moves())
                remembered += len(state) + 100 + 8 * len(untried[-1])
        return NO_ROWS

    def _in_whole_slices(self, placement: Ints) -> bool:
        """For a placement of every replica."""
        taken: dict[tuple[str, int], Ints] = {}
        for key, _, exclusive, sizes in self._problem.slices:
            domain_of, held = self._problem.domains(key, np.arange(len(self._table.nodes))), []
            for which, size in sizes.items():
                own = placement[placement[:, at.SET] == which]
                domains, replicas = domain_of[own[:, at.NODE]], own[:, at.REPLICAS]
                held.append(np.bincount(domains, replicas, domain_of.max() + 1) / size)
            if (held[0] % 1).any() or any((each != held[0]).any() for each in held[1:]):
                return False
            if exclusive:
                taken[exclusive, key] = taken.get((exclusive, key), 0) + held[0].astype(np.int64)
        return all(each.max() <= 1 for each in taken.values())

    def _sweeps(self, candidates: Ints, steps: int) -> Ints:
        size, asked = len(self._own), self._problem.asked
        for first in dict.fromkeys([0, size - 1, *range(min(size, _ORDERS - 1))]):
            bound = sweep(self._table.arrays, asked, candidates, first, steps // _ORDERS)
            if len(bound):
                break
        return bound

    def _best_first(self, which: int, own: Ints) -> Ints:
        """By tier. Under a spread, the best of each domain comes before the second of any."""
        tiers = self._table.tier[self._problem.row(which).tier_row, own[:, at.NODE]]
        order = np.argsort(tiers.astype(np.uint8), kind="stable")
        if spreads := [link for link in self._problem.ties[which].links if link.test == at.SPREAD]:
            widest = min(spreads, key=lambda link: link.tracked)
            domains = self._problem.domains(widest.key, own[order, at.NODE])
            narrow = domains.astype(np.int16) if widest.tracked < 2**15 else domains
            grouped = np.argsort(narrow, kind="stable")
            firsts = np.cumsum(np.bincount(domains + 2))[domains[grouped] + 1]
            turn = np.empty(len(order), np.int64)
            turn[grouped] = np.arange(len(order)) - firsts
            order = order[np.argsort(np.minimum(turn, 2**15 - 1).astype(np.int16), kind="stable")]
        return order

    def _too_tight(self, links: dict[int, Link]) -> bool:
        linked, first, rooms = links.items(), next(iter(links.values())), {}
        domains = {n: self._problem.domains(first.key, self._own[n][:, at.NODE]) for n in links}
        cells = first.tracked or max(int(each.max()) + 1 for each in domains.values())
        base = self._problem.counts[first.start : first.start + cells]
        for which in links:
            # Place 0 is the room on nodes with no domain.
            room = np.bincount(domains[which] + 1, self._own[which][:, at.REPLICAS], cells + 1)
            rooms[which] = np.minimum(room, self._replicas[which]).astype(np.int64)
        limited = [(which, link) for which, link in linked if link.test == at.AT_MOST and link.adds]
        if limited:
            room = sum((rooms[which] for which, _ in limited), np.zeros(cells + 1, np.int64))
            most = np.maximum(limited[0][1].most - base, 0) // min(link.adds for _, link in limited)
            wanted = sum(self._replicas[which] for which, _ in limited)
            return bool(room[0] + np.minimum(room[1:], most).sum() < wanted)
        spreading = [(which, link) for which, link in linked if link.test == at.SPREAD]
        if not spreading:
            return False
        lowest = (base + sum(rooms[which][1:] for which, link in linked if link.adds)).min()
        for which, link in spreading:
            spare, room = lowest + link.most - base, rooms[which][1:]
            room = np.clip(spare, 0, room) if link.adds else room[spare >= 0]
            if room.sum() < self._replicas[which]:
                return True
        return False


def _as_candidates(placement: Ints) -> Ints:
    exact = np.zeros((len(placement), at.CANDIDATE_WIDTH), np.int64)
    exact[:, : at.OPTION] = placement[np.argsort(placement[:, at.SET], kind="stable")]
    return exact


def _slots(rows: Ints, width: int) -> Ints:
    return rows[:, at.NODE] * width + rows[:, at.SLOT]
