"""Nodes that are interchangeable for one group, so that the solver can count them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.fillings import fillings
from rackfit_server.fit.kernel.layout import Ints

# Fillings are listed while they are few beside the nodes that they stand for.
_FILLINGS_FOR_ONE, _FILLINGS_PER_TWIN = 12, 100
_MOST_FILLINGS = 20_000


class NodeClass(NamedTuple):
    nodes: list[Ints]
    """Each node's candidates, which are for the same units and options in the same order."""
    fillings: Ints
    """The ways to fill any one of them. Empty when there are too many to list."""


def node_classes(columns: Ints, units: Ints, candidates: Ints) -> Iterator[NodeClass]:
    ordered = candidates[np.argsort(candidates[:, at.NODE], kind="stable")]
    nodes, starts = np.unique(ordered[:, at.NODE], return_index=True)
    amounts = columns[[*range(at.GPUS), *range(at.FIRST_SLOT, len(columns))]][:, nodes].T
    roles = ordered[:, [at.UNIT, at.OPTION]]
    twins = defaultdict(list)
    for free, start, end in zip(
        amounts, starts.tolist(), [*starts[1:].tolist(), None], strict=True
    ):
        twins[roles[start:end].tobytes(), free.tobytes()].append(ordered[start:end])
    # Nodes with different amounts free may still be filled in just the same ways.
    alike: dict[tuple[bytes, bytes], NodeClass] = {}
    for (role, _), members in twins.items():
        most = min(_FILLINGS_FOR_ONE + _FILLINGS_PER_TWIN * (len(members) - 1), _MOST_FILLINGS)
        ways = fillings(columns, units, members[0], most)
        if len(ways):
            alike.setdefault((role, ways.tobytes()), NodeClass([], ways)).nodes.extend(members)
        else:
            yield NodeClass(members, ways)
    yield from alike.values()
