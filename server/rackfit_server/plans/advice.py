"""The part of advice that is about other pods."""

from rackfit_proto.rackfit.v1.advice_pb2 import GroupAdvice
from rackfit_proto.rackfit.v1.fit_pb2 import REASON_CODE_OUT_OF_TIME, VERDICT_FITS
from rackfit_proto.rackfit.v1.service_pb2 import MakeRoomRequest
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.model.groups import Group
from rackfit_server.plans.baseline import Baseline
from rackfit_server.plans.obstruction import in_the_way
from rackfit_server.plans.room.answer import make_room
from rackfit_server.plans.room.freeable import Freeable
from rackfit_server.words import listed, plural
from rackfit_server.work.deadlines import share_of


def advise_moves(
    advice: GroupAdvice, supply: Supply, freeable: Freeable, group: Group, deadline: float
) -> None:
    """For a refused group, whose `advice.fit` is filled in. It leaves most time to other advice."""
    if not supply.pod_index.pods:
        return
    baseline, workload = Baseline(supply), group.workload(supply)
    for spot, message in in_the_way(baseline, workload, advice.fit):
        node, owner = baseline.nodes[spot.place].name, baseline.pod(spot).owner
        advice.in_the_way.add(pod=baseline.key(spot), node=node, owner=owner, message=message)
    # Beside a drain, the moves would be of a cluster that is only imagined.
    if workload.displaced:
        return
    room = make_room(baseline, freeable, group, MakeRoomRequest(), share_of(deadline, 3))
    advice.out_of_time |= any(each.code == REASON_CODE_OUT_OF_TIME for each in room.reasons)
    if room.verdict == VERDICT_FITS and room.moves:
        each = [f"{move.pod} from {move.from_node} to {move.to_node}" for move in room.moves]
        advice.plan.message = f"move {plural(len(each), 'pod')}: {listed(each)}"
        advice.plan.proven = room.proven
        advice.plan.moves.extend(room.moves)
        advice.plan.placements.extend(room.placements)
