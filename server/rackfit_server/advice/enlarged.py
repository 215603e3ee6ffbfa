"""A scratch supply whose numbers of added machines can be changed in one step."""

from collections.abc import Sequence

import numpy as np

from rackfit_server.fit.kernel.layout import END, widened
from rackfit_server.fit.nodes import NodeSupply
from rackfit_server.fit.supply import Supply


class Enlarged:
    """Fit only for verdicts: the machines of a pool share one name."""

    def __init__(self, supply: Supply, machines: Sequence[NodeSupply]) -> None:
        self.supply, self._live = supply.copy(), len(supply.nodes)
        # No live node has a blank name.
        self._machines = [each._replace(name=" " * i) for i, each in enumerate(machines)]
        for machine in self._machines:
            self.supply.put(machine)
        self._columns = self.supply.columns[:, self._live : len(self.supply.nodes)].copy()

    def resize(self, counts: Sequence[int]) -> None:
        supply, live = self.supply, self._live
        del supply.nodes[live:]
        for machine, count in zip(self._machines, counts, strict=True):
            supply.nodes += [machine] * count
        end = supply.span[0, END] = len(supply.nodes)
        supply.columns = widened(supply.columns, 0, end)
        supply.columns[:, live:end] = np.repeat(self._columns, counts, axis=1)
