"""Deciding whether a group fits a supply."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rackfit_proto.rackfit.v1.fit_pb2 import (
    VERDICT_FITS,
    VERDICT_NO_FIT,
    VERDICT_UNDECIDED,
    Verdict,
)
from rackfit_server.fit.check import Placed, is_valid, rows_of
from rackfit_server.fit.group import Group, Unit
from rackfit_server.fit.kernel import layout
from rackfit_server.fit.kernel.judge import judge
from rackfit_server.fit.solver import solve
from rackfit_server.fit.supply import Supply
from rackfit_server.fit.terms import Terms
from rackfit_server.fit.traits import Traits

# Steps of the exact search. Quick is well under a millisecond, and long is a few.
QUICK_STEPS, _LONG_STEPS = 40_000, 1_000_000
# How many more nodes a fit looks at for a tidier placement, once it has one.
_PATIENCE = 256

_VERDICTS = (VERDICT_FITS, VERDICT_UNDECIDED, VERDICT_NO_FIT, VERDICT_NO_FIT)


class Decision(NamedTuple):
    verdict: Verdict.ValueType
    """About capacity and requirements. It takes unknown usage to be none."""
    group: Group
    """After overcommit, and with its units in the order that `placed` refers to."""
    placed: Placed = ()
    stage: int = layout.BOUNDS


def decide(
    supply: Supply, group: Group, deadline: float | None = None, tidy: bool = False
) -> Decision:
    """Decide by a `time.monotonic` deadline. With none, try only what is quick.

    `tidy` looks at every node for the best placement, which never changes the verdict.
    """
    terms = supply.terms
    group = arranged(group.committed(terms.levels))
    if not meets_requirements(terms, group) or short_pools(terms, group):
        return Decision(VERDICT_NO_FIT, group)
    units = group.units
    supply.traits.trim()
    fields = np.array(unit_fields(units, supply.traits), np.int64)
    outcome, stage, *placed = judge(
        supply.columns,
        supply.span,
        supply.traits.table,
        fields,
        len(units),
        len(supply.nodes) if tidy else _PATIENCE,
        QUICK_STEPS if deadline is None else _LONG_STEPS,
    ).tolist()
    if outcome == layout.OPEN and deadline is not None and time.monotonic() < deadline:
        outcome, placed = solve(supply, fields.reshape(len(units), -1), deadline)
        stage = layout.SOLVER
    return Decision(_VERDICTS[outcome], group, placed, stage)


def recheck(decision: Decision, decided_on: Supply, now: Supply) -> tuple[Decision, Supply] | None:
    """The same placement on just its nodes as they are now, or None if it no longer holds."""
    group, rows = decision.group, list(rows_of(decision.placed))
    names = dict.fromkeys(decided_on.nodes[node].name for _, node, _, _ in rows)
    if not all(name in now.index for name in names) or now.terms.levels != decided_on.terms.levels:
        return None
    part = Supply((now.nodes[now.index[name]] for name in names), now.terms, decided_on.devices)
    placed: list[int] = []
    for unit, node, slot, replicas in rows:
        then = decided_on.nodes[node]
        index = part.index[then.name]
        if slot and part.nodes[index].host.skus != then.host.skus:
            return None
        placed += (unit, index, slot, replicas)
    fields = unit_rows(group.units, part.traits)
    allowed = meets_requirements(now.terms, group) and not short_pools(now.terms, group)
    return (
        (decision._replace(placed=placed), part)
        if allowed and is_valid(part, fields, placed)
        else None
    )


def arranged(group: Group) -> Group:
    """With the units that are hardest to place first."""
    if len(group.units) == 1:
        return group
    return group._replace(units=sorted(group.units, key=_hardness, reverse=True))


def _hardness(unit: Unit) -> tuple[bool, int, int]:
    return unit.selector.rdma, unit.gpus, unit.cpu


def meets_requirements(terms: Terms, group: Group) -> bool:
    provider, required = terms.provider, group.requirements
    return provider is None or required is None or provider.meets(required)


def short_pools(terms: Terms, group: Group) -> dict[str, int]:
    """What the group needs of each pool that is missing or too small."""
    needs = group.in_pools()
    return needs and {
        name: need for name, need in needs.items() if terms.pools.get(name, -1) < need
    }


def unit_rows(units: Sequence[Unit], traits: Traits) -> layout.Ints:
    """`unit_fields`, as `units[unit, field]`."""
    return np.array(unit_fields(units, traits), np.int64).reshape(len(units), -1)


def unit_fields(units: Sequence[Unit], traits: Traits) -> list[int]:
    """The units' numbers, in the order of kernel/layout.py. Read `traits.table` afterwards."""
    fields: list[int] = []
    labels: dict[tuple[int, str], int] = {}
    for unit in units:
        network_group = spread = 0
        if unit.selector.rdma:
            network_group = labels.setdefault((unit.copy, unit.label), len(labels) + 1)
            spread = 1 << network_group if unit.label else 0
        fields += unit.on_node()
        fields += (unit.replicas, traits.row(unit.selector), network_group, spread)
    return fields
