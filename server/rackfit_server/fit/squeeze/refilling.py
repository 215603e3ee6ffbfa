"""One run of the local search, which can be taken up again."""

import time
from itertools import cycle

import numpy as np

from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel import refill as moves
from rackfit_server.fit.kernel.layout import Ints
from rackfit_server.fit.problem import Problem
from rackfit_server.fit.squeeze.handfuls import handfuls_of
from rackfit_server.fit.squeeze.loads import Loads, loads_of
from rackfit_server.fit.squeeze.quotas import Quota

# A round is a few milliseconds, after which the search can be stopped.
ROUND_STEPS = 4_000_000
# How readily a move loses value, round by round. No one heat suits every problem.
_HEATS = (0.01, 0.01, 0.02, 0.01, 0.005, 0.003)
# The most handfuls from each round on. Wider ones take time to list, which most searches can spare.
_HANDFULS = {0: 3_000, 1: 20_000, 30: 70_000}


class Refilling:
    def __init__(self, problem: Problem, quota: Quota) -> None:
        self._arrays, self._asked = problem.table.arrays, problem.asked
        self.loads: Loads = loads_of(problem, quota.candidates)
        self._board = _board(self.loads, quota)
        self._heats, self._rounds = cycle(_HEATS), 0

    def run(self, rounds: int, deadline: float) -> Ints | None:
        """A placement, if one is found in so many more rounds."""
        board = self._board
        for _ in range(rounds):
            if time.monotonic() > deadline:
                break
            if most := _HANDFULS.get(self._rounds):
                self._handfuls = handfuls_of(self.loads, most)
            self._rounds += 1
            heat = next(self._heats)
            moves.refill(self._arrays, self._asked, board, self._handfuls, heat, ROUND_STEPS)
            if not board.clock[moves.SHORT]:
                return self._placement()
        return None

    def fillings(self) -> Ints:
        """[node, set]: the replicas there just now."""
        return self._board.cells[:, :, moves.ON]

    def _placement(self) -> Ints:
        """Less the replicas past each goal."""
        board, rows = self._board, []
        left = board.goals[:, moves.WANTED].tolist()
        for which, node in np.argwhere(self.fillings().T).tolist():
            slot, goal, _, on = board.cells[node, which].tolist()
            if replicas := min(on, left[goal]):
                left[goal] -= replicas
                rows.append((which, board.places[node], slot, replicas))
        return np.array(rows, np.int64)


def _board(loads: Loads, quota: Quota) -> moves.Board:
    rows, wanted = quota.candidates, quota.wanted
    cells = np.zeros((*loads.most.shape, moves.ON + 1), np.int64)
    nodes, sets = np.searchsorted(loads.places, rows[:, at.NODE]), rows[:, at.SET]
    cells[nodes, sets, moves.SLOT], cells[nodes, sets, moves.GOAL] = rows[:, at.SLOT], quota.goals
    cells[:, :, moves.MOST] = loads.most
    worth = np.zeros(len(wanted))
    worth[quota.goals] = (loads.needs @ loads.scales())[sets]
    worth *= wanted.sum() / (worth @ wanted)
    goals, clock = np.stack([wanted, wanted], 1), np.array([20_270_104, 0, wanted.sum()], np.int64)
    return moves.Board(loads.places, loads.needs, loads.limits, cells, goals, worth, clock)
