"""An integer program whose coefficients are all small, so that HiGHS's floats decide it exactly."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from rackfit_server.fit.solver.highs import new_solver, run_until
from rackfit_server.work.memory_budget import need

# With raw byte counts HiGHS has called feasible programs infeasible.
_DIGIT_BITS = 14
_WHOLE_BITS = 16
_BYTES_AN_ENTRY = 100
_BY_ROW, _MINIMIZE = 2, 1

Sum = Mapping[int, int]
"""Each variable's coefficient."""
Placeable = Sequence[tuple[list[int], int]]
"""Candidates, each with the variable of its replicas."""


def ones(variables: Iterable[int]) -> dict[int, int]:
    return dict.fromkeys(variables, 1)


class Program:
    def __init__(self) -> None:
        self._uppers: list[int] = []
        self._bounds: list[tuple[float, float]] = []
        """Of each row. The next three are the rows, as a sparse matrix."""
        self._starts: list[int] = []
        self._variables: list[int] = []
        self._coefficients: list[int] = []

    def __len__(self) -> int:
        return len(self._uppers)

    def variable(self, upper: int) -> int:
        """A new number from 0 to `upper`."""
        self._uppers.append(upper)
        return len(self._uppers) - 1

    def row(self, terms: Sum, lower: float = -math.inf, upper: float = math.inf) -> None:
        """Bound a sum whose coefficients are already small."""
        self._bounds.append((lower, upper))
        self._starts.append(len(self._variables))
        self._variables += terms.keys()
        self._coefficients += terms.values()

    def at_most(self, sizes: Sum, limit: int) -> None:
        """Bound a sum of any size. Large numbers become rows of digits, joined by carries."""
        if sum(size * self._uppers[variable] for variable, size in sizes.items()) <= limit:
            return
        divisor, carry = math.gcd(*sizes.values()), dict[int, int]()
        sizes, limit = {v: size // divisor for v, size in sizes.items()}, limit // divisor
        while (excess := max(sizes.values()).bit_length() - _WHOLE_BITS) > 0:
            base = 1 << ((excess - 1) % _DIGIT_BITS + 1)
            onward = self.variable(sum(self._uppers[variable] for variable in sizes) + 1)
            digits = {v: size % base for v, size in sizes.items()}
            self.row(digits | carry | {onward: -base}, upper=limit % base)
            sizes = {v: size // base for v, size in sizes.items()}
            limit, carry = limit // base, {onward: 1}
        self.row(sizes | carry, upper=limit)

    def solve(self, deadline: float) -> list[int] | None:
        """In whole numbers: a solution, [] if it is proven that there is none, or None if time ran
        out."""
        need("solver", _BYTES_AN_ENTRY * (len(self._variables) + 4 * len(self)))
        solver = self.loaded([0] * len(self), whole=True)
        if solved := run_until(solver, deadline):
            return [round(value) for value in solver.getSolution().col_value]
        return None if solved is None else []

    def loaded(self, costs: ArrayLike, whole: bool, **options: object) -> Any:
        """HiGHS, ready to find the least cost."""
        solver, size = new_solver(**options), len(self)
        shape = size, len(self._bounds), len(self._variables), _BY_ROW
        bounds = [0] * size, self._uppers, *zip(*self._bounds, strict=True)
        matrix = self._starts, self._variables, self._coefficients
        solver.passModel(*shape, _MINIMIZE, 0, costs, *bounds, *matrix, [whole] * size)
        return solver
