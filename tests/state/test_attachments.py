"""Holds on nodes that can attach only so many volumes, or that must share an RDMA network."""

import asyncio

import pytest

from rackfit_proto.rackfit.v1.cluster_pb2 import NodeDetail
from tests.manifests.helpers import GPU, deployment, inventory, node, text_of
from tests.manifests.test_volumes import (
    DRIVER,
    MADE,
    A,
    bound,
    claim,
    csi_node,
    mounts,
    stateful,
    user,
)
from tests.state import test_what_is_held
from tests.state.test_surroundings import OURS, broken_on
from tests.state.test_what_is_held import units
from tests.support import build
from tests.support.ask import verdict
from tests.support.kubernetes import pod

server = test_what_is_held.server


def scratch(replicas=1):
    volume = {"name": "v", "ephemeral": {"volumeClaimTemplate": {"spec": claim()["spec"]}}}
    return deployment(replicas, volumes=[volume])


def new_claim(name, replicas=2):
    return [deployment(replicas, volumes=mounts(name)), claim(name)]


def mounting(name, driver=DRIVER, **fields):
    running = pod(name, "a", spec={"volumes": mounts(name)}, **fields)
    return [*bound(name, "a", csi={"driver": driver}), running]


async def limited(server, count, *more):
    limit = csi_node("a", **{} if count is None else {"allocatable": {"count": count}})
    await server.clusters.push("default", inventory([A, MADE, limit, *more]))
    return {key: server.state(key) for key in server.reservations.current}


async def hold(server, key, manifest):
    return verdict(await server.hold(key, kubernetes=text_of(manifest)))


@pytest.mark.parametrize("quick", [True, False], ids=["in turn", "racing"])
@pytest.mark.parametrize(
    "make", [lambda _: scratch(), lambda name: stateful(1, name=name), new_claim]
)
async def test_room_for_a_volume_yet_to_be_made_is_held_once(server, make, quick, monkeypatch):
    monkeypatch.setattr("rackfit_server.answers.placing.is_quick", lambda _: quick)
    await limited(server, 3, *mounting("old"))
    verdicts = await asyncio.gather(*(hold(server, key, make(key)) for key in "rst"))
    assert sorted(verdicts) == ["FITS", "FITS", "NO_FIT"]
    assert not server.reservations.broken
    await server.call("release", next(iter(server.reservations.current)))
    assert [await hold(server, key, make(key)) for key in "uv"] == ["FITS", "NO_FIT"]


async def test_each_held_replica_counts_its_own_and_a_shared_claim_counts_once(server):
    await limited(server, 3)
    assert await hold(server, "r", scratch(2)) == await hold(server, "s", new_claim("x")) == "FITS"
    assert await hold(server, "t", new_claim("x")) == "FITS"
    assert await hold(server, "u", new_claim("y")) == "NO_FIT"
    assert not server.reservations.broken


async def test_the_youngest_hold_breaks_while_its_volume_cannot_be_attached(server):
    await limited(server, None)
    for key in "rs":
        await hold(server, key, scratch())
    both, older = {"r": "HELD", "s": "HELD"}, {"r": "HELD", "s": "BROKEN"}
    assert await limited(server, 2) == both
    assert await limited(server, 1) == older
    cause = server.reservations.current["s"].broken_cause
    assert cause == f"node a is now short of room to attach volumes of {DRIVER}"
    assert await limited(server, 2, *mounting("p", "another.example.com")) == both
    assert await limited(server, 2, *mounting("p")) == older
    assert await limited(server, 2, *mounting("p", labels=OURS)) == both | {"r": "HANDED_OVER"}


async def test_a_hold_needs_no_room_for_a_volume_that_is_attached(server):
    volume, its_claim, _ = objects = mounting("data")
    await limited(server, 1, *objects)
    await hold(server, "r", user())
    assert await limited(server, 0, *objects) == {"r": "HELD"}
    assert await limited(server, 1, volume, its_claim, *mounting("p")) == {"r": "BROKEN"}


async def test_a_node_that_leaves_the_rdma_network_breaks_its_hold(server):
    async def broken_in(zones):
        nodes = [
            node(n, zone, **{GPU: 8, "rdma/ib": 8}) for n, zone in zip("abc", zones, strict=True)
        ]
        await server.clusters.push("default", inventory(nodes))
        return server.state() and broken_on(server)

    await broken_in("xxx")
    await server.hold("r", **units(gpu=8, replicas=3, rdma=True, rdma_group="job"))
    assert [await broken_in(zones) for zones in ("xxx", "yyy", "xyy")] == ["", "", "a"]
    assert server.reservations.current["r"].broken_cause.endswith("its rule on rdma network")


@pytest.mark.parametrize(("asked", "state"), [({}, "HELD"), ({"rdma_fabric": "roce"}, "BROKEN")])
async def test_a_change_of_fabric_breaks_a_hold_that_named_one(server, asked, state):
    def on(fabric):
        return server.update((build.node("a", gpu=8, fabric=fabric), NodeDetail(node="a")))

    await server.put()
    await on("roce")
    await server.hold("r", demand={"units": [{"gpu": 1, "rdma": True}], **asked})
    assert server.state() == "HELD"
    await on("infiniband")
    assert server.state() == state
