"""The node that each gated pod is sent to. The real scheduler has its own test."""

from types import SimpleNamespace

import pytest

from rackfit_proto.rackfit.v1.service_pb2 import ReserveRequest
from rackfit_server.answers.pinning import assign
from rackfit_server.kubernetes.landing import GatedPod
from tests.manifests import helpers as kube
from tests.manifests.test_volumes import MADE, bound, stateful
from tests.state.test_holding import CORDONED, GPU, Server, machine, pod
from tests.support.stores import eventually


def gated(uid, gpus=4, of="r", unit=1, namespace="default", labels=()):
    return GatedPod(f"{namespace}/{uid}", uid, of, unit, {GPU: gpus}, dict(labels))


async def seats(server, *pods, deleted=()):
    async def gone(asked):
        return [uid for uid, key in asked.items() if key in deleted]

    return await assign(server.clusters, "default", pods, SimpleNamespace(gone=gone))


@pytest.fixture
async def server(clusters, answerer):
    """Holds two replicas on `a` and one on `b`."""
    made = Server(clusters, answerer, fed=True)
    await made.put(machine("a"), machine("b", 4))
    await made.reserve(gpu=4, replicas=3, namespace="default")
    return made


async def test_a_seat_is_given_once_and_a_pod_keeps_its_own(server):
    first = await seats(server, gated("p"), gated("q"))
    assert await seats(server, gated("p"), gated("q")) == first
    later = await seats(server, *map(gated, "abpq"))
    assert (sorted(later.values()), later["b"]) == (["", "a", "a", "b"], "")
    assert first.items() <= later.items()


async def test_a_pod_that_is_deleted_unbound_gives_its_seat_back(server):
    first = await seats(server, *map(gated, "pqs"))
    assert await seats(server, gated("t"), deleted=["default/p"]) == {"t": first["p"]}
    assert await seats(server, gated("u"), deleted=["default/p"]) == {"u": ""}
    assert await seats(server, gated("q"), deleted=["default/t"]) == {"q": first["q"]}
    assert await seats(server, gated("v")) == {"v": first["p"]}


async def test_a_bound_pod_takes_one_seat_and_not_two(server):
    first = await seats(server, *map(gated, "pqs"))
    bound, deleted = (uid for uid, node in first.items() if node == "a")
    await server.update(machine("a", 4, pod(bound, 4)))
    later = await seats(server, gated("t"), gated("u"), deleted=[f"default/{deleted}"])
    assert later == {"t": "a", "u": ""}


async def test_no_seat_goes_to_a_pod_that_it_was_not_held_for(server):
    others = gated("p", 0), gated("q", of="s"), gated("s", unit=2), gated("t", namespace="theirs")
    assert await seats(server, *others) == dict.fromkeys("pqst", "")


@pytest.mark.parametrize(("broken", "other"), ["ab", "ba"])
async def test_no_pod_is_sent_to_a_broken_hold(server, broken, other):
    await server.update(machine(broken, out_of_service=CORDONED))
    assert await seats(server, gated("p")) == {"p": other}
    await server.update(machine(other, out_of_service=CORDONED))
    assert await seats(server, gated("p"), gated("q")) == {"p": "", "q": ""}


async def test_a_pod_gets_the_seat_that_was_held_beside_its_own_volume(clusters, answerer):
    async def put(**b):
        nodes = [kube.node(name, **{GPU: 4}, **b if name == "b" else {}) for name in "abc"]
        await clusters.push("default", kube.inventory([*nodes, MADE, *disks]))

    def member(uid, ordinal):
        return gated(uid, labels={f"mounts c0-db-{ordinal}": ""})

    server = Server(clusters, answerer, fed=False)
    disks = [*bound("c0-db-0", "c"), *bound("c0-db-1", "b")]
    await put()
    text = kube.text_of(stateful(3, requests={GPU: 4}))
    await answerer.reservations.reserve(ReserveRequest(reservation_id="r", kubernetes=text), None)
    await put(spec={"unschedulable": True})
    assert await seats(server, member("p", 1)) == {"p": ""}
    await put()
    found = await seats(server, member("q", 2), member("s", 1), member("t", 0))
    assert found == {"q": "a", "s": "b", "t": "c"}


async def test_pods_wait_while_the_cluster_is_stale(server):
    server.feed.lost("gone")
    await eventually(lambda: server.clusters.get("").stale)
    assert await seats(server, gated("p")) == {}
