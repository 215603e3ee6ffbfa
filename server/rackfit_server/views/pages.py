"""Replies that come in pages."""

from bisect import bisect_right
from collections.abc import Iterable
from functools import partial
from operator import attrgetter
from typing import TypeVar

from google.protobuf.message import Message

from rackfit_common import limits
from rackfit_common.errors import InvalidRequestError
from rackfit_proto.rackfit.v1 import service_pb2 as pb
from rackfit_proto.rackfit.v1.reservation_pb2 import Reservation
from rackfit_server.access.callers import CALLER
from rackfit_server.state.cluster import ClusterState
from rackfit_server.state.clusters import Clusters
from rackfit_server.state.details import Sight
from rackfit_server.state.encoding import embed
from rackfit_server.state.summary import Summary, fleet_gpus
from rackfit_server.views.parts import object_names, page_of_nodes
from rackfit_server.views.privacy import seen_info, seen_reservation, seen_summary
from rackfit_server.work.stopping import briefly, in_thread
from rackfit_server.work.turns import in_turns

M = TypeVar("M", bound=Message)

# A token is a mark, then the last item that was sent.
_AFTER_NODE, _AFTER_OBJECT, _AFTER_NAME = "n", "o", "k"


async def cluster_page(
    state: ClusterState, request: pb.GetClusterRequest, sees_pods: bool
) -> bytes:
    """Nodes, then objects, then reservations."""
    token, sight = request.page_token, Sight(True, sees_pods)
    summary = None if token else await state.view(Summary).ready()
    response = pb.GetClusterResponse(header=state.header(), summary=summary)
    entries, objects_after, after = list(state.nodes.values()), "", ""
    if not token:
        response.summary.info.CopyFrom(seen_info(state.info, sight))
    elif token[0] == _AFTER_NODE and token[1:].isdecimal() and len(token) < 20:
        entries = entries[bisect_right(entries, int(token[1:]), key=attrgetter("position")) :]
    elif token[0] == _AFTER_OBJECT:
        entries, objects_after = [], token[1:]
    else:
        entries, after = [], token
    fields = response.CLUSTER_FIELD_NUMBER, response.DETAILS_FIELD_NUMBER
    asked, shared = entries[: request.page_size or None], b"" if token else state.shared
    encoded, count = page_of_nodes(asked, sight, shared, *fields)
    page = entries[:count]
    response.over_allocated_nodes.extend(e.supply.name for e in page if e.supply.over_allocated)
    if len(page) < len(entries):
        response.next_page_token = f"{_AFTER_NODE}{page[-1].position}"
    elif not after:
        room = limits.PAGE_BYTES - len(encoded) - response.ByteSize()
        objects, response.next_page_token = _objects(state, sight, objects_after, room)
        encoded += objects
    if response.next_page_token:
        return response.SerializeToString() + encoded
    if state.reservations.current and len(encoded) + response.ByteSize() > limits.PAGE_BYTES:
        response.next_page_token = _AFTER_NAME
    else:
        reservations, response.next_page_token = _reservations(state, after, 0, sees_pods)
        response.reservations.extend(reservations)
    return response.SerializeToString() + encoded


def reservations_page(
    state: ClusterState, request: pb.ListReservationsRequest, sees_pods: bool
) -> pb.ListReservationsResponse:
    page, token = _reservations(state, request.page_token, request.page_size, sees_pods)
    return pb.ListReservationsResponse(
        reservations=page, header=state.header(), next_page_token=token
    )


async def clusters_page(
    clusters: Clusters, request: pb.ListClustersRequest, sees_pods: bool
) -> pb.ListClustersResponse:
    clusters.check_in_contact()
    names = sorted(filter(CALLER.get().may_use, clusters.listed))
    states = [clusters.listed[name] for name in names]
    summaries = [await state.view(Summary).ready() async for state in in_turns(states)]
    named = ((summary.header.cluster_name, summary) for summary in summaries)
    page, token = _page(named, request.page_token, request.page_size)
    total = partial(fleet_gpus, () if request.page_token else summaries)
    if (gpus := briefly(total)) is None:
        gpus = await in_thread(total)
    seen = [seen_summary(summary, sees_pods) for summary in page]
    return pb.ListClustersResponse(clusters=seen, gpus=gpus, next_page_token=token)


def _objects(state: ClusterState, sight: Sight, after: str, room: int) -> tuple[bytes, str]:
    names, parts = object_names(state, sight), list[bytes]()
    for name in names[bisect_right(names, after) :]:
        if room <= 0:
            return b"".join(parts), _AFTER_OBJECT + after
        parts.append(embed(pb.GetClusterResponse.OBJECTS_FIELD_NUMBER, state.objects[name].encoded))
        room, after = room - len(parts[-1]), name
    return b"".join(parts), ""


def _reservations(
    state: ClusterState, token: str, size: int, sees_pods: bool
) -> tuple[list[Reservation], str]:
    current = state.reservations.current
    page, token = _page(((key, current[key]) for key in sorted(current)), token, size)
    return [seen_reservation(each, sees_pods) for each in page], token


def _page(named: Iterable[tuple[str, M]], token: str, size: int) -> tuple[list[M], str]:
    """Items in order of name, from after the token."""
    if token and token[0] != _AFTER_NAME:
        raise InvalidRequestError.at("page_token", "give the previous page's next_page_token")
    page: list[M] = []
    room, last = limits.PAGE_BYTES, token[1:]
    for name, item in named:
        if name > last:
            room -= item.ByteSize()
            if page and (room < 0 or len(page) == size):
                return page, _AFTER_NAME + last
            page.append(item)
            last = name
    return page, ""
