"""Counts that have gone wrong in similar systems."""

from rackfit_proto.rackfit.v1.fit_pb2 import VERDICT_FITS, VERDICT_NO_FIT
from tests.rpc.outsider import Reader
from tests.support import build


def free_gpus(client):
    """By every total that the API gives."""
    summary, fleet = client.get().summary, client.call("ListClusters")
    return {summary.free.gpus, *(sum(t.free for t in each.gpus) for each in (summary, fleet))}


def fit(client, **unit):
    return client.call("Fit", demand={"units": [unit]}).groups[0]


def test_more_allocated_than_allocatable_is_none_free_and_takes_from_no_other_node(client):
    client.put(build.cluster(build.node("over", gpu=(7, 8)), build.node("well", gpu=2)))
    assert free_gpus(client) == {2}
    assert client.get().over_allocated_nodes == ["over"]
    assert not client.call("BidScreening", group_spec=build.group(build.unit(3, gpu=1))).passed


def test_a_wrapped_count_is_never_offered(client):
    client.put(build.cluster(build.node("n", gpu=2**64 - 1, cards=[build.H100])))
    assert free_gpus(client) == {0}
    assert fit(client, gpu=1).verdict == VERDICT_NO_FIT


def test_a_failed_card_is_streamed_at_once_and_no_longer_offered(client):
    header = client.put(build.cluster(build.node("n", gpu=8)))
    watch, akash = client.watch(header, heartbeat={"seconds": 300}), client.call("StreamCluster")
    next(watch), next(akash)
    assert fit(client, gpu=8).verdict == VERDICT_FITS
    failed = build.node("n", gpu=7, cards=[build.H100] * 8)
    client.update(failed)
    assert list(next(watch).delta.nodes) == list(next(akash).nodes) == [failed]
    assert [fit(client, gpu=n).verdict for n in (7, 8)] == [VERDICT_FITS, VERDICT_NO_FIT]


def test_nodes_that_are_not_ready_are_not_free(client):
    cause = {"cause": "OUT_OF_SERVICE_CAUSE_NOT_READY"}
    client.put(
        build.cluster(*(build.node(f"n{n}", gpu=8) for n in range(8))),
        details=[{"node": name, "out_of_service": cause} for name in ("n2", "n5")],
    )
    assert free_gpus(client) == {48}
    assert len(client.call("QueryCluster").nodes) == 6
    reasons = client.call("BidScreening", group_spec=build.group(build.unit(7, gpu=8))).reasons
    assert all(name in " ".join(reasons) for name in ("n2", "n5"))


def test_a_node_that_leaves_and_returns_is_listed_once_with_the_same_totals(client):
    nodes = [build.node(name, gpu=8) for name in "ab"]
    header = client.put(build.cluster(*nodes))
    reader, before = Reader().follow(client.watch(), header), client.get().summary
    client.update(remove=["a"])
    assert free_gpus(client) == {8}
    latest = client.update(nodes[0])
    after = client.get()
    assert (after.summary.free, after.summary.gpus) == (before.free, before.gpus)
    assert reader.follow(client.watch(header), latest).agrees_with(after)
    assert client.call("QueryCluster").nodes == nodes[::-1]
