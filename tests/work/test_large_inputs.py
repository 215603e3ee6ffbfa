"""The ways in which large inputs are taken give what the plain ways do."""

import asyncio
import random
from itertools import product

import pytest
from google.protobuf.message import DecodeError

from bench.support.hostile import pods_cluster
from bench.support.workloads import busy_cluster, busy_node
from rackfit_common import limits
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Cluster, NodeCapabilities
from rackfit_proto.rackfit.v1 import service_pb2 as pb
from rackfit_server.inventory.model import Inventory, NodeUpdate
from rackfit_server.inventory.wire import decode
from rackfit_server.model.nodes import Taint
from rackfit_server.model.rules import Tolerating, Toleration
from rackfit_server.rpc import pieces
from rackfit_server.state import summary
from rackfit_server.state.clusters import Clusters
from rackfit_server.state.encoding import embed
from rackfit_server.store.memory import MemoryStore
from rackfit_server.views import akash
from tests.support.ask import supply_of
from tests.support.seeds import seeds


@pytest.mark.parametrize("seed", seeds(2, 10))
def test_pieces_parse_as_the_whole_does(seed, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 300)
    monkeypatch.setattr(limits, "PART_BYTES", 1000)
    rng, request = random.Random(seed), pods_cluster(12, 12, seed)
    prefixes = b"".join(NodeCapabilities(nccl_hca_prefix=p).SerializeToString() for p in "ab")
    unknown = embed(15, b"new") + b"\xa3\x06\x08\x01\xa4\x06" + b"\xad\x06four"
    whole = request.SerializeToString() + unknown + embed(2, embed(1, embed(3, prefixes)) * 120)

    def outcome(parse, data):
        try:
            return parse(pb.PutClusterRequest, data)
        except DecodeError:
            return None

    assert (
        outcome(pieces.parse_in_pieces, whole).cluster.nodes[-1].capabilities.nccl_hca_prefix
        == "a,b"
    )
    for _ in range(15):
        at = rng.randrange(len(whole))
        spoilt = whole[:at] + rng.choice([b"", rng.randbytes(1) + whole[at + 1 :], whole[at:]])
        assert outcome(pieces.parse_in_pieces, spoilt) == outcome(decode, spoilt)


def test_many_tolerations_cover_what_each_does():
    rng = random.Random(1)
    taints = [
        Taint(*each) for each in product("ab", ["", "x"], ["NoSchedule", "NoExecute"], ["", "g"])
    ]
    possible = [
        Toleration(*each)
        for each in product(["", "a", "b"], [None, "", "x"], ["", "NoExecute"], ["", "g"])
    ]
    seen = set()
    for _ in range(300):
        rule, some = Tolerating(tuple(rng.sample(possible, 5) * 10)), rng.sample(taints, 2)
        seen.add(expected := all(map(rule.covers, some)))
        assert rule.cover(some) == expected
    assert seen == {True, False}


def test_indexes_from_a_worker_are_brought_up_to_date():
    request, later = pods_cluster(30, 3, 1), pods_cluster(32, 4, 2)
    later.details[5].labels["rack"] = "moved"
    later.cluster.nodes[5].resources.gpu.quantity.allocated.string = "7"
    live = supply_of(request.cluster, details=request.details)
    copy = live.frozen().copy()
    for node in supply_of(later.cluster, details=later.details).nodes[5::13]:
        live.put(node)
    live.remove("node-2")

    def indexed(supply):
        by_rack, by_run = supply.table.labels, supply.pod_index.labels
        return (
            supply.table.figures("nvidia.com/gpu").tolist(),
            [by_rack.column("rack").values[each] for each in by_rack.ids("rack")],
            [each >= 0 and by_run.column("run").values[each] for each in by_run.ids("run")],
        )

    indexed(copy)
    live.adopt(copy)
    assert "nvidia.com/gpu" in live.table.rows
    assert indexed(live) == (
        [node.free_of("nvidia.com/gpu") for node in live.nodes],
        [node.labels["rack"] for node in live.nodes],
        [pod.labels.get("run", False) for pod in live.pod_index.pods],
    )


async def test_views_that_catch_up_in_turns_miss_no_change_made_meanwhile(monkeypatch):
    monkeypatch.setattr(akash, "TURN_SECONDS", 0.00002)
    monkeypatch.setattr(summary, "_NODES_A_TURN", 5)
    rng, clusters = random.Random(1), Clusters(MemoryStore())
    await clusters.open()
    await clusters.push("default", Inventory(busy_cluster(200, 1)))
    state = clusters.get("")
    view, totals = state.view(akash.OperatorView), state.view(summary.Summary)
    ready = asyncio.gather(view.ready(), totals.ready())
    for step in range(20):
        await asyncio.sleep(0)
        changed = [busy_node(f"node-{rng.randrange(20, 220)}", rng)]
        await clusters.push("default", NodeUpdate(changed, remove=[f"node-{step}"]))
    await ready
    assert Cluster.FromString(view.cluster()) == Cluster.FromString(
        akash.OperatorView(state).cluster()
    )
    assert totals.current() == summary.Summary(state).current()
