"""Machines that could be added, and changes to imagine."""

from dataclasses import dataclass

import click

from rackfit import AddedNodes, InvalidRequestError, NodePool
from rackfit_server.cli.options.bundles import bundle
from rackfit_server.cli.options.values import ANY_PATH, pairs, repeatable


@dataclass(frozen=True)
class WhatIfChoice:
    pools: str | None
    catalogue: str | None
    pools_cluster: str | None
    drain: list[str]
    add: list[tuple[str, str]]

    def read(self) -> tuple[list[NodePool], list[AddedNodes]]:
        if self.pools is None:
            if self.add or self.catalogue or self.pools_cluster:
                raise click.UsageError("--add, --catalogue and --pools-cluster go with --pools")
            return [], []
        from rackfit_server.formats.node_pools import read_node_pools

        pools = read_node_pools(self.pools, self.catalogue, self.pools_cluster)
        by_name = {pool.name: pool for pool in pools}
        added = []
        for name, number in self.add:
            if name not in by_name:
                known = ", ".join(by_name) or "none"
                raise InvalidRequestError.at("--add", f"no pool {name!r}; {self.pools} has {known}")
            if not (number.isdecimal() and len(number) < 10):
                raise InvalidRequestError.at("--add", f"{number!r} is not a number of nodes")
            added.append(AddedNodes(pool=by_name[name], nodes=int(number)))
        return pools, added


planning_options = bundle(
    "planning",
    WhatIfChoice,
    click.option(
        "--pools", type=ANY_PATH, metavar="FILE", help="Node pools, or a Claudie InputManifest."
    ),
    click.option(
        "--catalogue", type=ANY_PATH, metavar="FILE", help="The sizes of the pools' machine types."
    ),
    click.option("--pools-cluster", metavar="NAME", help="The InputManifest's cluster to use."),
    repeatable("--drain", metavar="NODE", help="Imagine that it is drained."),
    repeatable(
        "--add",
        parse=lambda texts: pairs(texts, "POOL=N"),
        metavar="POOL=N",
        help="Imagine N more nodes of a pool.",
    ),
)
