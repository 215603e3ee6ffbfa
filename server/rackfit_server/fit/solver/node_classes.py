"""Nodes that are interchangeable for one problem, so that the solver can count them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.fillings import fillings
from rackfit_server.fit.kernel.layout import Ints
from rackfit_server.fit.problem import Problem

# Fillings are listed while they are few beside the nodes that they stand for.
_FILLINGS_FOR_ONE, _FILLINGS_PER_TWIN = 12, 100
_MOST_FILLINGS = 20_000
_NO_DOMAIN = at.UNLIMITED


class NodeClass(NamedTuple):
    nodes: list[Ints]
    """Each node's candidates, which are for the same pod sets and options in the same order."""
    fillings: Ints
    """The ways to fill any one of them. Empty when they are too many, or do not tell enough."""


def node_classes(problem: Problem, candidates: Ints, singly: bool) -> Iterator[NodeClass]:
    ordered = candidates[np.argsort(candidates[:, at.NODE], kind="stable")]
    nodes, starts = np.unique(ordered[:, at.NODE], return_index=True)
    if singly or problem.entangled:
        yield NodeClass(np.split(ordered, starts[1:]), candidates[:0])
        return
    roles = ordered[:, [at.SET, at.SLOT, at.OPTION]]
    twins = defaultdict(list)
    for seen, start, end in zip(
        _as_seen(problem, nodes), starts.tolist(), [*starts[1:].tolist(), None], strict=True
    ):
        twins[roles[start:end].tobytes(), seen.tobytes()].append(ordered[start:end])
    # Nodes with different amounts free may still be filled in just the same ways.
    alike: dict[tuple[bytes, bytes], NodeClass] = {}
    for (role, _), members in twins.items():
        most = min(_FILLINGS_FOR_ONE + _FILLINGS_PER_TWIN * (len(members) - 1), _MOST_FILLINGS)
        ways = fillings(problem.table.arrays, problem.asked, members[0], most)
        if len(ways):
            alike.setdefault((role, ways.tobytes()), NodeClass([], ways)).nodes.extend(members)
        else:
            yield NodeClass(members, ways)
    yield from alike.values()


def _as_seen(problem: Problem, nodes: Ints) -> Ints:
    """For each node, all the numbers that this problem can see."""
    table = problem.table
    seen = [table.figures(resource)[nodes] for resource in problem.needs()]
    if any(each.gpus for each in problem.pod_sets):
        seen += list(table.gpus[:, :, nodes].reshape(-1, len(nodes)))
    for start, key in {(link.start, link.key) for ties in problem.ties for link in ties.links}:
        cells = problem.domains(key, nodes)
        seen.append(np.where(cells < 0, _NO_DOMAIN, problem.counts[start + cells]))
    return np.stack(seen, 1)
