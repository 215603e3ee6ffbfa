"""Asking the engine many questions under one deadline, and finding where its answer turns."""

import time
from collections.abc import Callable
from typing import NamedTuple

from rackfit_proto.rackfit.v1.fit_pb2 import VERDICT_FITS, VERDICT_UNDECIDED
from rackfit_server.fit.engine import Decision, decide
from rackfit_server.fit.group import Group
from rackfit_server.fit.supply import Supply

# One hard question may have this much of the time left, if that is enough to be of use.
_HARD_SHARE = 1 / 3
_LEAST_HARD_SECONDS = 0.01


class Most(NamedTuple):
    number: int
    proven: bool


class Trials:
    def __init__(self, supply: Supply, deadline: float) -> None:
        self.supply = supply
        self.deadline = deadline

    def share(self, part: float) -> "Trials":
        """Trials that stop after this part of the time left."""
        now = time.monotonic()
        return Trials(self.supply, now + (self.deadline - now) * part)

    def on(self, supply: Supply) -> "Trials":
        return Trials(supply, self.deadline)

    def expired(self) -> bool:
        return time.monotonic() >= self.deadline

    def decide(self, group: Group, hard: bool = True) -> Decision:
        """Undecided once the time is up. Without `hard`, only what is quick is tried."""
        if self.expired():
            return Decision(VERDICT_UNDECIDED, group)
        decision = decide(self.supply, group)
        if hard and decision.verdict == VERDICT_UNDECIDED:
            now = time.monotonic()
            if (seconds := (self.deadline - now) * _HARD_SHARE) > _LEAST_HARD_SECONDS:
                return decide(self.supply, group, now + seconds)
        return decision

    def fits(self, group: Group, hard: bool = True) -> bool | None:
        """None if undecided. A group with no units fits."""
        if not group.units:
            return True
        verdict = self.decide(group, hard).verdict
        return None if verdict == VERDICT_UNDECIDED else verdict == VERDICT_FITS

    def most(self, group_of: Callable[[int], Group], low: int, high: int) -> Most:
        """The largest number up to `high` whose group fits. `low` is taken to fit."""
        return self.boundary(lambda number, hard: self.fits(group_of(number), hard), low, high)

    def boundary(self, holds: Callable[[int, bool], bool | None], low: int, high: int) -> Most:
        """The largest number up to `high` for which something holds that does for all below it.

        Quick questions come first, so that time running out still leaves a good answer.
        """
        for hard in False, True:
            ceiling, leap = high, 1
            while low < ceiling and not self.expired():
                # Climb from below, since small groups are the quicker to place.
                number = min(low + leap, (low + ceiling + 1) // 2)
                answer = holds(number, hard)
                if answer:
                    low, leap = number, leap * 8
                else:
                    ceiling = number - 1
                    high = high if answer is None else ceiling
        return Most(low, low >= high)
