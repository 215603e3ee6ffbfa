"""Loading the kernel before the first question."""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import event

from rackfit_server.fit.kernel import layout
from rackfit_server.fit.kernel.binding import charge, open_candidates, sweep
from rackfit_server.fit.kernel.census import take_census
from rackfit_server.fit.kernel.fillings import fillings
from rackfit_server.fit.kernel.judge import judge
from rackfit_server.fit.kernel.pricing import dearest
from rackfit_server.fit.problem import compile_problem
from rackfit_server.fit.squeeze.quotas import Quota
from rackfit_server.fit.squeeze.refilling import Refilling
from rackfit_server.fit.supply.masks import FIRST_RULE
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.model.nodes import Node
from rackfit_server.model.resources import PODS
from rackfit_server.model.terms import Terms
from rackfit_server.model.workloads import PodSet

loaded = threading.Event()
"""Until it is set, any question may have to wait for the compiler."""


class _FirstCompile(event.Listener):  # type: ignore[misc]
    def __init__(self, notify: Callable[[], None]) -> None:
        self._pending = [notify]

    def on_start(self, _: Any) -> None:
        while self._pending:
            self._pending.pop()()

    def on_end(self, _: Any) -> None:
        pass


def warm_up(on_compile: Callable[[], None]) -> None:
    """Block until the kernel is ready. `on_compile` is called once if it is not in the cache."""
    supply = Supply([Node.blank()._replace(free={PODS: 1})], Terms())
    problem = compile_problem(supply.table, [PodSet(1, 1, {PODS: 1}, ())], None)
    asked = problem.asked
    arrays, one = supply.table.arrays, np.zeros((1, layout.CANDIDATE_WIDTH), np.int64)
    with event.install_listener("numba:compile", _FirstCompile(on_compile)):
        judge(arrays, asked, supply.span, 1, 0, 0)
        take_census(arrays, asked, 1, 0, FIRST_RULE)
        fillings(arrays, asked, one, 1)
        charge(arrays, asked, one)
        sweep(arrays, asked, one, 0, 1)
        open_candidates(arrays, asked, one, np.zeros(1, np.int64))
        whole = problem.candidates(cut=True)
        run = Refilling(problem, Quota(whole, one[0, :1], one[0, :1] + 1))
        run.run(1, math.inf)
        prices = np.zeros(1)
        dearest(prices, run.loads.needs, prices, one[0], prices, one[0], -1)
    loaded.set()


if __name__ == "__main__":
    warm_up(lambda: None)
