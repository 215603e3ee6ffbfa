"""Imagining a cluster with nodes drained or added."""

from collections.abc import Sequence
from itertools import count, islice

from rackfit_common import limits
from rackfit_common.errors import InvalidRequestError
from rackfit_proto.rackfit.v1.advice_pb2 import WhatIf
from rackfit_server.advice.machines import IMAGINED, Machines, unknown_size
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.inventory.node_pools import check_node_pool


def places_of(supply: Supply, names: Sequence[str], field: str) -> set[int]:
    for index, name in enumerate(names):
        if name not in supply.index:
            cause = f"the cluster has no node {name[:80]!r}"
            raise InvalidRequestError.at(f"{field}[{index}]", cause)
    return {supply.index[name] for name in names}


def imagine(supply: Supply, what_if: WhatIf) -> None:
    """Change a private copy. Raises InvalidRequestError, naming the field, before any change."""
    drained = places_of(supply, what_if.drain, "what_if.drain")
    if len(what_if.add) > limits.POOLS or sum(a.nodes for a in what_if.add) > limits.ADDED_NODES:
        raise InvalidRequestError.at(
            "what_if.add", f"add at most {limits.ADDED_NODES:,} nodes of {limits.POOLS} pools"
        )
    additions = []
    if what_if.add:
        machines = Machines(supply)
        for index, added in enumerate(what_if.add):
            path = f"what_if.add[{index}].pool"
            check_node_pool(added.pool, path)
            machine = machines.idle(added.pool)
            if machine is None:
                raise InvalidRequestError.at(path, f"{added.pool.name}: {unknown_size(added.pool)}")
            additions.append((machine, added.nodes))

    for place in drained:
        supply.put(supply.nodes[place].drained())
    for machine, nodes in additions:
        names = (f"{machine.pool}{IMAGINED}{number}" for number in count(1))
        unused = islice((name for name in names if name not in supply.index), nodes)
        supply.extend(list(map(machine.renamed, unused)))
