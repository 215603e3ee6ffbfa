"""One question about some inventories, with no server."""

import asyncio
from collections.abc import Mapping
from contextlib import closing
from typing import overload

from rackfit_proto.rackfit.v1 import service_pb2 as pb
from rackfit_proto.rackfit.v1.cluster_pb2 import SOURCE_KIND_FILE
from rackfit_server.answers.desk import Desk
from rackfit_server.inventory.model import Inventory
from rackfit_server.state.clusters import Clusters
from rackfit_server.store.memory import MemoryStore

_Request = pb.FitRequest | pb.AdviseRequest | pb.ScreenRequest
_Response = pb.FitResponse | pb.AdviseResponse | pb.ScreenResponse
_Inventories = Mapping[str, Inventory]


@overload
def ask_locally(inventories: _Inventories, request: pb.FitRequest) -> pb.FitResponse: ...
@overload
def ask_locally(inventories: _Inventories, request: pb.AdviseRequest) -> pb.AdviseResponse: ...
@overload
def ask_locally(inventories: _Inventories, request: pb.ScreenRequest) -> pb.ScreenResponse: ...
def ask_locally(inventories: _Inventories, request: _Request) -> _Response:
    async def ask() -> _Response:
        clusters = Clusters(MemoryStore())
        await clusters.open()
        for name, inventory in inventories.items():
            await clusters.feed(name, SOURCE_KIND_FILE, "").replace(inventory)
        with closing(Desk(clusters, searches=1)) as desk:
            if isinstance(request, pb.FitRequest):
                return await desk.fit(request, None)
            if isinstance(request, pb.AdviseRequest):
                return await desk.advise(request, None)
            return await desk.screen(request, None)

    return asyncio.run(ask())
