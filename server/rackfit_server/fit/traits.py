"""Numbers for hosts, SKUs and networks, and a table of what each selector makes of them."""

from collections.abc import Hashable, Sequence
from functools import cache

import numpy as np

from rackfit_proto.rackfit.v1.fit_pb2 import REASON_CODE_NO_SUCH_GPU
from rackfit_server import limits
from rackfit_server.fit.hosts import Host, Selector
from rackfit_server.hardware.skus import Sku

_KEPT_SELECTORS = 4 * limits.UNITS


class Traits:
    """`table[row, trait]` is 0 where that row's selector accepts the trait, else a reason code.

    Rules about names are thus run in Python once for each kind of node, not once for each node.
    """

    def __init__(self) -> None:
        self.values: list[Hashable] = [None]
        self._numbers: dict[Hashable, int] = {None: 0}
        self.table = np.zeros((8, 32), np.uint8)
        self._rows: dict[Selector, tuple[int, int]] = {}

    def number(self, value: Hashable) -> int:
        number = self._numbers.get(value)
        if number is None:
            number = self._numbers[value] = len(self.values)
            self.values.append(value)
        return number

    def row(self, selector: Selector) -> int:
        """The selector's row in `table`, which this may replace with a larger array."""
        row, judged = self._rows.get(selector) or (len(self._rows), 0)
        known = len(self.values)
        if judged < known:
            rows, columns = self.table.shape
            if row >= rows or known > columns:
                more = (rows if row >= rows else 0, 2 * known - columns if known > columns else 0)
                self.table = np.pad(self.table, [(0, more[0]), (0, more[1])])
            self.table[row, judged:known] = _judge(selector, self.values[judged:])
            self._rows[selector] = row, known
        return row

    def trim(self) -> None:
        """Bound the table. Call it between queries, since it takes back every row."""
        if len(self._rows) > _KEPT_SELECTORS:
            self._rows.clear()

    def copy(self) -> "Traits":
        twin = Traits()
        twin.values, twin._numbers = self.values.copy(), self._numbers.copy()
        twin.table, twin._rows = self.table.copy(), self._rows.copy()
        return twin


def _judge(selector: Selector, values: Sequence[Hashable]) -> list[int]:
    accepts = cache(selector.accepts)

    def code(value: Hashable) -> int:
        if isinstance(value, Host):
            return selector.objection(value, accepts)
        return 0 if isinstance(value, Sku) and accepts(value) else REASON_CODE_NO_SUCH_GPU

    return list(map(code, values))
