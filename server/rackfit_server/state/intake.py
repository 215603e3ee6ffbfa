"""What a source or a push says, as an Edit."""

import asyncio

from rackfit_proto.rackfit.v1.cluster_pb2 import ClusterInfo, Source
from rackfit_server.inventory.model import Inventory, NodeUpdate
from rackfit_server.state.cluster import ClusterState
from rackfit_server.state.edits import Edit, replacing, updating

# More nodes than this are read in a thread, so that streams and fits go on.
_NODES_ON_LOOP = 24


async def read(state: ClusterState, given: Inventory | NodeUpdate, source: Source) -> Edit:
    """The edit that makes the state agree with its source, which is now in contact and well."""
    confirmed = tuple(state.book.confirmed)
    if isinstance(given, Inventory):
        if len(given.cluster.nodes) <= _NODES_ON_LOOP:
            edit = replacing(state.nodes, state.shared, given)
        else:
            edit = await asyncio.to_thread(replacing, state.nodes.copy(), state.shared, given)
        info = ClusterInfo(terms=given.terms, usage_unknown=given.usage_unknown, notes=given.notes)
        status = given.status.SerializeToString(deterministic=True) if given.status else b""
        edit.status = status if status != state.status else None
    else:
        if len(given.nodes) <= _NODES_ON_LOOP:
            edit = updating(state.nodes, state.shared, given)
        else:
            edit = await asyncio.to_thread(updating, state.nodes.copy(), state.shared, given)
        info = ClusterInfo()
        info.CopyFrom(state.info)
        if given.notes is not None:
            info.notes[:] = given.notes
    before = state.info.source
    info.source.CopyFrom(source)
    if before.HasField("update_time"):
        info.source.update_time.CopyFrom(before.update_time)
    if edit or info != state.info:
        info.source.update_time.GetCurrentTime()
        edit.info = info
    edit.reservations = state.book.settled_by(edit, state.nodes, confirmed)
    return edit
