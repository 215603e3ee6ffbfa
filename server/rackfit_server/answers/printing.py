"""What a Reserve prints, so that pods land where they are held."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from rackfit_common.errors import InvalidRequestError
from rackfit_proto.rackfit.v1.reservation_pb2 import Reservation
from rackfit_proto.rackfit.v1.service_pb2 import ReserveRequest
from rackfit_server.answers.workers import Workers
from rackfit_server.kubernetes.landing import LABEL_VALUE
from rackfit_server.manifests import Manifest
from rackfit_server.manifests.landing import Destination, ManifestDraft, print_patches
from rackfit_server.model.groups import Group, unwrapped
from rackfit_server.model.traits import HOSTNAME
from rackfit_server.state.cluster import ClusterState


async def printer(request: ReserveRequest, workers: Workers) -> Callable[[Destination], str]:
    """Call it before reserving, so that a request which cannot be printed holds nothing."""
    if not LABEL_VALUE.fullmatch(request.reservation_id):
        raise InvalidRequestError.at(
            "reservation_id",
            "it goes in a label: use up to 63 letters and digits, with - _ or . between them",
        )
    if not request.HasField("kubernetes"):
        return print_patches
    read = partial(ManifestDraft, request.kubernetes, request.namespace, "kubernetes")
    draft = await workers.read(read, small=False)
    return draft.print


def destination(
    state: ClusterState, group: Group, reservation: Reservation, gated: bool
) -> Destination:
    group = unwrapped(group)
    jobs = group.runtime_jobs(state.supply) if isinstance(group, Manifest) else {}
    distinct = state.supply.table.labels.most_alike(HOSTNAME) == 1
    nodes: defaultdict[int, dict[str, str | None]] = defaultdict(dict)
    for hold in reservation.holds:
        entry = state.nodes.get(hold.node) if distinct else None
        nodes[hold.unit_id][hold.node] = entry.supply.label(HOSTNAME) if entry else None
    return Destination(reservation.reservation_id, dict(nodes), gated, jobs)
