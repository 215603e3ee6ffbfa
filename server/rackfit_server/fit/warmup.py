"""Loading the kernel before the first question."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import event

from rackfit_server.fit.kernel import layout
from rackfit_server.fit.kernel.bounds import shortlist
from rackfit_server.fit.kernel.diagnosis import take_census
from rackfit_server.fit.kernel.fillings import fillings
from rackfit_server.fit.kernel.greedy import TALLY_WIDTH
from rackfit_server.fit.kernel.judge import judge
from rackfit_server.fit.supply import Supply
from rackfit_server.fit.terms import Terms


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
    empty = Supply((), Terms())
    table, units = empty.traits.table, np.ones((1, layout.UNIT_WIDTH), np.int64)
    with event.install_listener("numba:compile", _FirstCompile(on_compile)):
        judge(empty.columns, empty.span, table, units.ravel(), 1, 0, 0)
        take_census(empty.columns, 0, table, units, 0)
        shortlist(empty.columns, 0, 0, table, units, np.zeros((1, TALLY_WIDTH), np.int64))
        fillings(empty.columns, units, np.zeros((1, layout.CANDIDATE_WIDTH), np.int64), 1)
