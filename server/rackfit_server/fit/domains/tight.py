"""Moving a placement onto ready nodes, in few and preferred domains. The verdict is untouched."""

from collections.abc import Sequence

import numpy as np

from rackfit_server.fit.domains.bundles import Bundles
from rackfit_server.fit.domains.levels import (
    domains_of,
    levels_of,
    may_have_levels,
    numbered,
    weights_of,
)
from rackfit_server.fit.domains.packer import DomainPacker
from rackfit_server.fit.engine import Decision, decide, recheck
from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.layout import Ints
from rackfit_server.fit.ordering import Ordering
from rackfit_server.fit.parts.placing import place_wants
from rackfit_server.fit.problem import Problem, problem_of, rows_of
from rackfit_server.fit.stages import Found
from rackfit_server.model.workloads import PodSet

# Pod sets times nodes. Past this the candidates alone would take a hundred megabytes.
_MOST_CANDIDATES = 2_000_000
_STEPS = 16_000_000


def tightened(decision: Decision) -> Decision:
    """A fit with its placement as tight as was found. Any other decision is given back."""
    tight = _in_few_domains(decision)
    if not tight.nodes_down():
        return tight
    ready = decide(decision.supply, decision.workload.on_ready_nodes())
    return _in_few_domains(ready) if ready.placed else tight._replace(problem=None)


def _in_few_domains(decision: Decision) -> Decision:
    supply, sets = decision.supply, decision.pod_sets
    if not decision.placed or not may_have_levels(supply, sets):
        return decision
    weights = weights_of(sets)
    replicas = sum(each.replicas for each, weight in zip(sets, weights, strict=True) if weight)
    if replicas < 2 or len(sets) * len(supply.nodes) > _MOST_CANDIDATES:
        return decision
    if len(_nodes(decision.placed, weights)) < 2 and not any(map(domains_of, sets)):
        return decision
    levels = [numbered(supply, key) for key in levels_of(supply, sets)]
    if any(each.prefers for each in sets):
        # Another question may take back the rows that its problem refers to.
        decision = decision._replace(problem=None)
        firm = [each._replace(constraints=(*each.constraints, *each.prefers)) for each in sets]
        if found := _packed(decision, firm, levels, weights):
            return found
    found = _packed(decision, sets, levels, weights) if levels else None
    if found and _spans(found.placed, weights, levels) <= _spans(decision.placed, weights, levels):
        return found
    return decision


def _packed(
    decision: Decision, sets: Sequence[PodSet], levels: Sequence[Ints], weights: Sequence[int]
) -> Decision | None:
    """The decision with a placement that obeys `sets`, which stand for its own."""
    supply = decision.supply

    def attempt(problem: Problem, *_: object) -> Found:
        ordering = Ordering(problem)
        rows = ordering.candidates
        if len(rows):
            packer = DomainPacker(Bundles(problem, rows), levels, weights)
            rows = ordering.checked(packer.placement(), _STEPS)
        return at.FITS if len(rows) else at.OPEN, at.GREEDY, rows.ravel().tolist()

    if any(each.wants for each in sets):
        _, placed, granted = place_wants(supply, sets, None, attempt)
        found = decision._replace(placed=placed, granted=granted)
        return recheck(found, supply) if placed else None
    placed = attempt(decision.problem or problem_of(supply, sets))[2]
    return decision._replace(placed=placed) if placed else None


def _nodes(placed: Sequence[int], weights: Sequence[int]) -> Ints:
    """Those of the pod sets that have a weight."""
    rows = rows_of(placed)
    return np.unique(rows[np.array(weights)[rows[:, at.SET]] > 0, at.NODE])


def _spans(placed: Sequence[int], weights: Sequence[int], levels: Sequence[Ints]) -> list[int]:
    nodes = _nodes(placed, weights)
    return [len(np.unique(level[nodes])) for level in levels]
