"""A program that uses the installed package, for mypy to check and Python to run."""

import asyncio
import sys
from typing import assert_type

import rackfit
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Node


def first_node(address: str) -> str:
    with rackfit.Client(address) as client:
        reply = assert_type(client.fit(gpu=1, cpu="500m"), rackfit.FitResponse)
        assert_type(client.get_cluster().cluster.nodes[0], Node)
    return assert_type(reply.groups[0].placements[0].node, str)


async def fits(address: str) -> bool:
    async with rackfit.AsyncClient(address) as client:
        reply = assert_type(await client.fit(gpu=1), rackfit.FitResponse)
    return reply.groups[0].verdict == rackfit.VERDICT_FITS


def misuse(client: rackfit.Client) -> None:
    """Strict mypy reports these comments as unused if the package has lost its types."""
    client.fit(gpus=1)  # type: ignore[call-arg]
    Node(name=1)  # type: ignore[arg-type]


if __name__ == "__main__":
    print(first_node(sys.argv[1]), asyncio.run(fits(sys.argv[1])))
