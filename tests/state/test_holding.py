"""What a reservation holds as its source reports, and when it stops being true."""

import asyncio
import os
import random
import time
from contextlib import aclosing, asynccontextmanager, closing
from datetime import timedelta
from types import SimpleNamespace

import pytest

from rackfit import (
    AlreadyExistsError,
    FailedPreconditionError,
    LimitError,
    PermissionDeniedError,
    Snapshot,
    UnavailableError,
)
from rackfit_common import limits
from rackfit_common.copies import clone
from rackfit_common.replay import Replay
from rackfit_proto.rackfit.v1 import service_pb2 as pb
from rackfit_proto.rackfit.v1.cluster_pb2 import (
    SOURCE_KIND_FILE,
    Claim,
    ClusterTerms,
    Header,
    NodeDetail,
)
from rackfit_proto.rackfit.v1.reservation_pb2 import Reservation, ReservationState
from rackfit_server.access.callers import CALLER, Caller, Role
from rackfit_server.answers.answerer import Answerer
from rackfit_server.cli.views.cluster import storage_table
from rackfit_server.inventory.model import Inventory, NodeUpdate
from rackfit_server.state.clusters import Clusters
from rackfit_server.state.edits import Edit
from rackfit_server.state.holds import rehearsal
from rackfit_server.store.opening import open_store
from rackfit_server.views.watch import watch
from tests.manifests.helpers import REQUIRED, deployment, text_of
from tests.support.ask import verdict
from tests.support.build import H100, T4, cluster, group, node, unit
from tests.support.etcd import running_etcd
from tests.support.stores import eventually
from tests.support.summaries import summaries

GPU = "nvidia.com/gpu"
CORDONED, NOT_READY = ({"cause": f"OUT_OF_SERVICE_CAUSE_{c}"} for c in ("CORDONED", "NOT_READY"))
UUIDS = [f"GPU-0000000{n}-0000-0000-0000-000000000000" for n in range(2)]


def machine(name, used=0, *claims, gpus=8, cpu_used=0, ids=(), **detail):
    devices = [{"id": each, "info": H100} for each in ids]
    described = NodeDetail(node=name, claims=claims, devices=devices, **detail)
    return node(name, gpu=(len(ids) or gpus, used), cpu=(64, cpu_used)), described


def pod(name, gpus=None, of="r", **fields):
    requests = {} if gpus is None else {GPU: gpus, "cpu": 1000}
    return Claim(reservation_id=of, unit_id=1, pod=name, requests=requests, **fields)


class Server:
    """The state and its answers, with a cluster that is pushed or fed."""

    def __init__(self, clusters, answerer, fed):
        self.clusters, self.calls = clusters, answerer.reservations
        self.feed = clusters.feed("default", SOURCE_KIND_FILE, "test") if fed else None

    async def put(self, *machines):
        given = Inventory(cluster(*(n for n, _ in machines)), [detail for _, detail in machines])
        await (self.feed.replace(given) if self.feed else self.clusters.push("default", given))

    async def update(self, *machines, remove=()):
        given = NodeUpdate([n for n, _ in machines], [detail for _, detail in machines], remove)
        await (self.feed.update(given) if self.feed else self.clusters.push("default", given))

    async def reserve(self, key="r", gpu=8, replicas=1, cpu="", **fields):
        demand = {"units": [{"gpu": gpu, "replicas": replicas, "cpu": cpu}]}
        request = pb.ReserveRequest(reservation_id=key, demand=demand, **fields)
        return await self.calls.reserve(request, None)

    async def call(self, method, key="r"):
        request = getattr(pb, f"{method.title()}Request")(reservation_id=key)
        return await getattr(self.calls, method)(request)

    async def catch_up(self):
        await self.call("release", "none")

    @property
    def reservations(self):
        return self.clusters.get("default").reservations

    @property
    def free(self):
        return summaries(self.clusters)[0].free.gpus

    def state(self, key="r"):
        if key not in self.reservations.current:
            return None
        return ReservationState.Name(self.reservations.current[key].state).removeprefix(
            "RESERVATION_STATE_"
        )


@asynccontextmanager
async def running(url=None, data=None, fed=True):
    assert url or data, "it would write to the home folder"
    clusters = Clusters(open_store(url, data), stale_after=0.01)
    await clusters.open()
    housekeeping = asyncio.create_task(clusters.run())
    try:
        with closing(Answerer(clusters, searches=1)) as answerer:
            yield Server(clusters, answerer, fed)
    finally:
        housekeeping.cancel()
        await clusters.store.close()


@pytest.fixture(params=["pushed", "fed"])
async def server(request, clusters, answerer):
    made = Server(clusters, answerer, request.param == "fed")
    await made.put(machine("a"), machine("b"))
    return made


@pytest.fixture(scope="module")
def etcd():
    with running_etcd(1, "--election-timeout=250", "--heartbeat-interval=50") as running:
        yield running


async def test_a_confirmed_hold_lasts_until_its_own_node_shows_the_use(server):
    await server.reserve()
    await server.call("confirm")
    for free, *change in [(8,), (5, machine("b", 3)), (5, machine("a", 7)), (5, machine("a"))]:
        await server.update(*change)
        assert (server.free, server.state()) == (free, "CONFIRMED")
    await server.put(machine("a"), machine("b"))
    assert server.free == 8
    await server.update(machine("a", 8))
    assert (server.free, server.state()) == (8, None)
    await server.update(machine("a"))
    assert server.free == 16


async def test_a_wide_confirmation_reads_its_nodes_over_several_revisions(server):
    names = [f"n{n}" for n in range(100)]
    await server.put(*map(machine, names))
    await server.reserve(gpu=8, replicas=100)
    await server.update(*(machine(name, 8) for name in names[1:]))
    before = server.clusters.get("").revision
    reply = await server.call("confirm")
    assert reply.header.revision > before + 2
    assert [hold.node for hold in reply.reservation.holds if hold.replicas] == ["n0"]
    await server.put(*map(machine, names))
    assert (server.state(), server.free) == ("CONFIRMED", 99 * 8)
    assert not reply.reservation.HasField("expire_time")


async def test_a_confirmation_reads_only_so_many_idle_nodes_in_a_revision(server):
    await server.put(*(machine(f"n{n}", gpus=1) for n in range(250)))
    before = (await server.reserve(gpu=1, replicas=250)).header.revision
    assert (await server.call("confirm")).header.revision == before + 2


async def test_a_hold_needs_the_room_for_all_its_replicas(server):
    await server.put(machine("a"))
    await server.reserve(gpu=0, cpu="10", replicas=3)
    for cpu_used, state in (34, "HELD"), (35, "BROKEN"):
        await server.update(machine("a", cpu_used=cpu_used))
        assert server.state() == state


@pytest.mark.parametrize("fed", [False, True])
async def test_another_replica_finishes_a_wide_confirmation_too(etcd, fed):
    url, names = etcd.url(f"wide-{fed}"), [f"n{n}" for n in range(100)]
    async with running(url, fed=fed) as one, running(url, fed=fed) as other:
        for server in (one, other):
            await server.put(*map(machine, names))
        await one.reserve(gpu=4, replicas=200)
        await other.catch_up()
        for server in (one, other):
            await server.update(*(machine(name, 8) for name in names[1:]))
        await one.call("confirm")
        await eventually(lambda: other.reservations.holdings["r"].waiting == 1)
        await eventually(lambda: other.reservations.current == one.reservations.current)


async def test_a_rise_counts_from_when_the_hold_was_made(server):
    await server.put(machine("a", 4))
    await server.reserve(gpu=4)
    await server.call("confirm")
    for used, state in [(4, "CONFIRMED"), (0, "CONFIRMED"), (4, "CONFIRMED"), (8, None)]:
        await server.update(machine("a", used))
        assert server.state() == state


async def test_one_rise_ends_one_hold(server):
    await server.put(machine("a"))
    for key in "rs":
        await server.reserve(key, gpu=3)
        await server.call("confirm", key)
    await server.update(machine("a", 3))
    await asyncio.sleep(0.15)
    await server.update(machine("a", 3, cpu_used=1))
    assert (server.free, server.state("r"), server.state("s")) == (2, None, "CONFIRMED")
    for used in (0, 3):
        await server.update(machine("a", used))
    assert (server.free, server.state("s")) == (5, None)


@pytest.mark.parametrize("gpus", [3, None])
async def test_the_pods_of_another_reservation_are_no_rise(server, gpus):
    await server.put(machine("a"))
    for key in "rs":
        await server.reserve(key, gpu=3)
    await server.call("confirm", "s")
    await server.update(machine("a", 3, pod("p", gpus)))
    assert (server.free, server.state("r"), server.state("s")) == (2, "HANDED_OVER", "CONFIRMED")


async def test_what_has_not_risen_stays_held(server):
    await server.put(machine("a"))
    await server.reserve(gpu=2, cpu="4")
    await server.call("confirm")
    for used, cpu_used, free in [(0, 4, (6, 56)), (2, 0, (6, 60)), (2, 4, (6, 60))]:
        await server.update(machine("a", used, cpu_used=cpu_used))
        assert (server.free, summaries(server.clusters)[0].free.cpu_millis // 1000) == free
    assert server.state() is None


async def test_use_that_breaks_a_hold_may_be_its_own(server):
    await server.reserve()
    await server.update(machine("a", 8))
    assert server.state() == "BROKEN"
    await server.call("confirm")
    assert (server.free, server.state()) == (8, None)


async def test_a_confirmed_hold_ends_at_the_longest_time_to_live(server, monkeypatch):
    await server.reserve()
    monkeypatch.setattr(limits, "TTL_SECONDS", 0.05)
    await server.call("confirm")
    await eventually(lambda: server.free == 16)


@pytest.mark.parametrize("fed", [False, True])
async def test_a_restart_neither_frees_nor_revives_a_hold(tmp_path, fed):
    async with running(data=tmp_path, fed=fed) as server:
        await server.put(machine("a"), machine("b"), machine("c"))
        await server.reserve("confirmed")
        await server.call("confirm", "confirmed")
        await server.reserve(replicas=2)
        await server.update(machine("b", 8, pod("p", 8)))
        await server.update(machine("b"))
        await asyncio.sleep(0.15)
        before = {
            key: each.SerializeToString() for key, each in server.reservations.current.items()
        }
    async with running(data=tmp_path, fed=fed) as server:
        await server.put(machine("a"), machine("b"), machine("c"))
        assert server.free == 8
        assert {
            k: each.SerializeToString() for k, each in server.reservations.current.items()
        } == before
        for key in before:
            await server.call("release", key)
        assert server.reservations.saved_steps() == []


async def test_reservations_as_the_first_release_stored_them(server):
    await server.put(machine("a", 2), machine("b"), machine("c"))
    await server.reserve("confirmed", gpu=4)
    await server.call("confirm", "confirmed")
    await server.reserve(replicas=2)
    old = {
        key: Reservation.FromString(r.SerializeToString())
        for key, r in server.reservations.stored.items()
    }
    old["r"].ended_claims.add(reservation_id="r", unit_id=1, pod="p", node="b")
    for reservation in old.values():
        reservation.ClearField("confirm_time")
        for hold in reservation.holds:
            hold.ClearField("used_before")

    async def plan(state):
        return Edit(reservations=old)

    await server.clusters.write("default", plan)
    assert ([hold.replicas for hold in server.reservations.current["r"].holds], server.free) == (
        [0, 1],
        10,
    )
    for used, state in [(4, "CONFIRMED"), (6, None)]:
        await server.update(machine("a", used))
        assert server.state("confirmed") == state


@pytest.mark.parametrize("how", ["confirm", "pods"])
async def test_a_replica_whose_source_lags_keeps_holding(etcd, how):
    url, busy = etcd.url(), machine("a", 8, *[pod("p", 8)] * (how == "pods"))
    async with running(url) as ahead, running(url) as behind:
        for server in (ahead, behind):
            await server.put(machine("a"))
        await ahead.reserve()
        if how == "confirm":
            await ahead.call("confirm")
        await ahead.update(busy)
        await asyncio.sleep(0.25)
        async with running(url) as third:
            await third.put(machine("a"))
            for server in (ahead, behind, third):
                assert verdict((await server.reserve("s", gpu=1)).fit) == "NO_FIT"
        assert ahead.state() == "HANDED_OVER"
        await ahead.update(machine("a"))
        await eventually(lambda: ahead.free == behind.free == 8)


@pytest.mark.parametrize("wide", [1, 100])
async def test_what_a_lagging_replica_still_sees_is_not_the_new_workload(etcd, monkeypatch, wide):
    monkeypatch.setattr(rehearsal, "WIDE_HOLDS", wide)
    url = etcd.url()
    async with running(url) as ahead, running(url) as behind:
        await ahead.put(machine("a"), machine("b"))
        await behind.put(machine("a", 8), machine("b", 8, pod("old", 8, of="s")))
        for key in "rs":
            await ahead.reserve(key)
        await behind.catch_up()
        await ahead.call("confirm")
        await behind.catch_up()
        await behind.put(machine("a"), machine("b"))
        assert behind.free == 0
        await behind.update(machine("a", 8))
        assert behind.state() == "HANDED_OVER"


async def test_a_rehearsal_on_a_lagging_replica_misses_no_use_and_no_taint(etcd, monkeypatch):
    monkeypatch.setattr(rehearsal, "WIDE_HOLDS", 1)
    url = etcd.url("rehearsed")
    async with running(url) as ahead, running(url) as behind:
        await ahead.put(machine("a"))
        await behind.put(machine("a", 4))
        await ahead.reserve(gpu=4)
        await ahead.call("confirm")
        await behind.catch_up()
        assert (behind.state(), behind.free) == ("CONFIRMED", 0)
        await ahead.update(machine("b"))
        await behind.update(machine("b", taints=[{"key": "k", "effect": "NoSchedule"}]))
        await ahead.reserve("s")
        await behind.catch_up()
        assert behind.state("s") == "BROKEN"


async def test_other_replicas_are_told_in_the_end(etcd, monkeypatch):
    monkeypatch.setattr(limits, "LAG_SECONDS", 0.05)
    url = etcd.url("told")
    async with running(url) as server:
        await server.put(machine("a"))
        await server.reserve()
        await server.call("confirm")
        await server.update(machine("a", 8))
        await eventually(lambda: not server.reservations.stored)


async def test_a_watcher_that_resumes_after_a_restart_learns_all_that_a_confirm_ended(tmp_path):
    names, copy = [f"n{number}" for number in range(50)], Replay()

    async def follow(server, until):
        seen = Header.FromString(copy.held.header)
        request = pb.WatchRequest(epoch=seen.epoch, revision=seen.revision)
        events = watch(server.clusters, request, 0.01, sees_pods=True)
        async with asyncio.timeout(60), aclosing(events):
            while not (copy.held.header and until(copy.held.snapshot().reservations)):
                copy.apply(pb.WatchResponse.FromString(await anext(events)))

    async def confirm(state):
        confirmed = clone(state.reservations.stored["r"])
        confirmed.state = ReservationState.RESERVATION_STATE_CONFIRMED
        return Edit(reservations={"r": confirmed})

    first = Clusters(open_store(None, tmp_path))
    await first.open()
    with closing(Answerer(first, searches=1)) as answerer:
        server = Server(first, answerer, fed=False)
        await server.put(*map(machine, names))
        await server.reserve(replicas=50)
        await server.put(*(machine(name, 8 * (name != "n7"), cpu_used=1) for name in names))
        await first.write("default", confirm)
        await follow(server, lambda shown: 1 < sum(h.replicas for h in shown["r"].holds) < 50)
    await first.store.close()
    async with running(data=tmp_path, fed=False) as server:
        assert sum(hold.replicas for hold in server.reservations.current["r"].holds) == 1
        await follow(server, lambda shown: shown == server.reservations.current)


async def test_a_pod_from_before_the_reservation_takes_nothing(server):
    await server.update(machine("b", 8, pod("seen", 8)))
    reply = await server.reserve()
    assert reply.reservation == server.reservations.current["r"]
    late = pod("unseen", 8, bind_time={"seconds": int(time.time()) - 60})
    await server.update(machine("b", 8, late))
    await server.update(machine("b", 8, pod("seen", 8)))
    assert (server.free, server.state()) == (0, "HELD")
    await server.update(machine("a", 8, pod("new", 8, bind_time={"seconds": int(time.time())})))
    assert server.state() == "HANDED_OVER"


@pytest.mark.parametrize("where", ["a", "b"])
@pytest.mark.parametrize("gpus", [0, None])
async def test_a_launcher_takes_nothing(server, where, gpus):
    await server.reserve()
    await server.update(machine(where, 0, pod("launcher", gpus), cpu_used=1))
    assert (server.free, server.state()) == (8, "HELD")


async def test_a_pod_takes_only_what_it_requests(server):
    await server.reserve()
    await server.update(machine("a", 3, pod("p", 3)))
    assert (server.free, server.state(), server.reservations.holds_on("a")[0].each.gpus) == (
        8,
        "HELD",
        5,
    )
    await server.update(machine("a", 8, pod("p", 3), pod("q", 5)))
    assert (server.free, server.state()) == (8, "HANDED_OVER")


async def test_small_pods_on_another_node_take_over_a_replica_between_them(server):
    await server.reserve()
    for names, state in ("p", "HELD"), ("pq", "HANDED_OVER"):
        await server.update(machine("b", 4 * len(names), *(pod(name, 4) for name in names)))
        assert server.state() == state


async def test_volumes_that_were_made_for_its_pods_do_not_break_a_hold(server):
    async def put(free):
        host, detail = machine("a", volume_room={"local": {"free_bytes": free}})
        host.capabilities.storage_classes.append("local")
        given = Inventory(cluster(host, local="1Ti"), [detail])
        await (server.feed.replace(given) if server.feed else server.clusters.push("", given))

    await put(2**30)
    ask = pb.ReserveRequest(reservation_id="r", group_spec=group(unit(volumes=[("local", "1Gi")])))
    (hold,) = (await server.calls.reserve(ask, None)).reservation.holds
    await put(0)
    assert (server.state(), list(hold.resources)) == ("HELD", ["volumes of class local"])


async def test_a_large_pod_takes_one_replica(server):
    await server.reserve(gpu=2, replicas=4)
    await server.update(machine("b", 8, pod("p", 8)))
    assert server.reservations.holds_on("a")[0].replicas == 3
    assert 2 in server.reservations.totals.taken_over


async def test_a_pod_of_another_namespace_takes_nothing(server):
    await server.reserve(namespace="ours")
    await server.update(machine("b", 8, pod("p", 8, namespace="theirs")))
    assert server.state() == "HELD"
    await server.update(machine("a", 8, pod("q", 8, namespace="ours")))
    assert server.state() == "HANDED_OVER"


async def test_a_stray_pod_takes_over_a_broken_hold_for_good(server):
    await server.update(machine("c"))
    await server.reserve(replicas=2)
    await server.update(machine("a", out_of_service=CORDONED), machine("c", 8, pod("p", 8)))
    await server.update(machine("a"))
    assert (server.state(), [hold.node for hold in server.reservations.holds_on("b")]) == (
        "HELD",
        ["b"],
    )
    assert server.free == 8


async def test_a_cluster_with_holds_is_deleted_only_by_force(clusters, answerer):
    server = Server(clusters, answerer, fed=False)
    await server.put(machine("a"))
    await server.reserve()
    with pytest.raises(FailedPreconditionError, match="reservation r"):
        await clusters.delete("default")
    await clusters.delete("default", force=True)
    await server.put(machine("a"))
    await server.reserve()
    await server.update(machine("a", 8, pod("p", 8)))
    await clusters.delete("default")


@pytest.mark.parametrize(
    ("ids", "old", "free"),
    [(UUIDS, None, 1), (UUIDS, {}, 2), ("xy", None, 1), ("xy", {"out_of_service": NOT_READY}, 1)],
)
async def test_held_cards_follow_a_renamed_node(server, ids, old, free):
    await server.put(machine("a", ids=ids))
    (held,) = (await server.reserve(gpu=1)).reservation.holds[0].device_ids
    await server.put(
        machine("b", ids=ids), *([] if old is None else [machine("a", ids=ids, **old)])
    )
    assert server.free == free
    assert (await server.reserve("s", gpu=1)).reservation.holds[0].device_ids != [held]
    assert verdict((await server.reserve("t", gpu=1)).fit) == "NO_FIT"


async def test_only_cards_that_are_still_held_follow_a_node(server):
    await server.put(machine("a", ids=UUIDS))
    for key in "rs":
        await server.reserve(key, gpu=1)
    await server.call("release")
    await server.put(machine("b", ids=UUIDS))
    assert server.free == 1


async def test_a_card_that_two_reservations_have_had_follows_for_the_one_that_is_left(server):
    await server.put(machine("a", ids=UUIDS[:1]))
    await server.reserve(gpu=1)
    await server.update(machine("a", 0, pod("p", 1), ids=UUIDS[:1]))
    await server.reserve("s", gpu=1)
    await server.call("release")
    await server.put(machine("b", ids=UUIDS[:1]))
    assert server.free == 0


async def test_a_reservation_that_is_moved_may_use_its_own_cards_under_their_new_name(server):
    await server.put(machine("a", ids=UUIDS[:1]), machine("x", ids=UUIDS[1:]))
    for key in "rs":
        await server.reserve(key, gpu=1)
    await server.put(machine("b", ids=UUIDS[:1]), machine("y", ids=UUIDS[1:]))
    assert [hold.node for hold in (await server.reserve(gpu=1)).reservation.holds] == ["b"]
    assert server.free == 0


async def test_a_hold_needs_room_on_cards_of_its_own_model(server):
    def mixed(h100s_used):
        host, detail = machine("a", ids="01")
        host.resources.gpu.quantity.allocated.string = "1"
        for listed in host.resources.gpu.info[1], detail.devices[1].info:
            listed.CopyFrom(T4)
        detail.devices[not h100s_used].used_slots = 1
        return host, detail

    await server.put(mixed(h100s_used=False))
    await server.reserve(gpu=1)
    for h100s_used, state in (True, "BROKEN"), (False, "HELD"):
        await server.update(mixed(h100s_used))
        assert server.state() == state


async def test_ids_that_every_node_has_follow_nowhere(server):
    await server.put(machine("a", ids="01"), machine("b", ids="01"))
    await server.reserve(gpu=2)
    await server.update(remove=["a"])
    assert server.free == 2


BREAKS = {
    "cordoned": {"out_of_service": CORDONED},
    "not ready": {"out_of_service": NOT_READY},
    "short of GPUs": {"used": 1},
    "now short of GPUs": {"gpus": 7},
    "short of cpu": {"cpu_used": 64},
    "short of pods": {"pods": {"allocatable": {"string": "1"}, "allocated": {"string": "1"}}},
}


@pytest.mark.parametrize("cause", BREAKS)
async def test_a_broken_reservation_says_why_and_is_placed_afresh(server, cause):
    first = (await server.reserve(cpu="1")).reservation
    await server.update(machine("a", **BREAKS[cause]), machine("b", 1))
    assert (server.state(), summaries(server.clusters)[0].broken_reservations) == ("BROKEN", 1)
    assert server.reservations.current["r"].broken_cause.endswith(cause)
    refusal = await server.reserve(cpu="1")
    assert (verdict(refusal.fit), refusal.HasField("reservation")) == ("NO_FIT", False)
    await server.update(machine("a"))
    assert server.reservations.current["r"] == first
    await server.update(machine("a", **BREAKS[cause]), machine("b"))
    again = await server.reserve(cpu="1")
    assert (server.state(), again.fit.placements[0].node) == ("HELD", "b")
    assert (again.reservation.expire_time, server.reservations.holds_on("a")) == (
        first.expire_time,
        [],
    )


async def test_placing_afresh_may_use_the_room_that_it_still_holds(server):
    await server.reserve(replicas=2)
    await server.put(machine("b"), machine("c"))
    reply = await server.reserve(replicas=2)
    assert ([hold.node for hold in reply.reservation.holds], server.free) == (["b", "c"], 0)


async def test_one_that_has_started_is_not_moved(server):
    await server.update(machine("c"))
    await server.reserve(replicas=2)
    await server.update(machine("a", 8, pod("p", 8)), remove=["b"])
    with pytest.raises(FailedPreconditionError, match="node b has left"):
        await server.reserve(replicas=2)


async def test_the_oldest_holds_keep_what_room_is_left(server):
    await server.put(machine("a"))
    for key in "zyx":
        await server.reserve(key, gpu=2)
    await server.update(machine("a", 3))
    assert [server.state(key) for key in "zyx"] == ["HELD", "HELD", "BROKEN"]
    await server.call("release", "z")
    assert server.state("x") == "HELD"


async def test_a_lost_source_vouches_for_nothing(clusters, answerer):
    server = Server(clusters, answerer, fed=True)
    await server.put(machine("a"))
    await server.reserve()
    server.feed.lost("gone")
    await eventually(lambda: clusters.get("").stale)
    with pytest.raises(UnavailableError, match="stale"):
        await server.reserve()


@pytest.mark.parametrize("hours", [1, -1, 24 * 365])
async def test_a_jump_of_the_clock_ends_nothing(server, monkeypatch, caplog, hours):
    real = time.time_ns
    await server.reserve()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: real() + hours * 3600 * 10**9)
        during = (await server.reserve("s", gpu=1)).reservation
        await server.reserve("brief", gpu=1, ttl=timedelta(milliseconds=10))
        await eventually(lambda: "brief" not in server.reservations.stored)
        await server.call("renew")
    assert abs(during.create_time.ToSeconds() - time.time()) < 60
    assert (await server.reserve("t", gpu=1)).HasField("reservation")
    assert server.free == 6
    assert caplog.text.count("clock jumped") == 1


async def test_a_jump_that_lasts_is_believed(server, monkeypatch):
    await server.reserve(ttl=timedelta(hours=1))
    wall, steady, skipped = time.time_ns, time.monotonic_ns, SimpleNamespace(ns=0)
    monkeypatch.setattr(time, "time_ns", lambda: wall() + 86400 * 10**9 + skipped.ns)
    monkeypatch.setattr(time, "monotonic_ns", lambda: steady() + skipped.ns)
    await server.reserve("s", gpu=1)
    skipped.ns = 61 * 10**9
    after = (await server.reserve("t", gpu=1)).reservation
    assert (after.create_time.ToSeconds() > time.time() + 86000, server.free) == (True, 6)


async def test_only_its_owner_or_a_writer_changes_a_reservation(server):
    CALLER.set(Caller("ours", Role.RESERVE))
    assert (await server.reserve()).reservation.owner == "ours"
    CALLER.set(Caller("theirs", Role.RESERVE))
    for method in ("renew", "confirm", "release"):
        with pytest.raises(PermissionDeniedError, match="belongs to"):
            await server.call(method)
    with pytest.raises(AlreadyExistsError):
        await server.reserve()
    CALLER.set(Caller("ours", Role.RESERVE))
    await server.call("renew")
    CALLER.set(Caller("admin", Role.WRITE))
    assert (await server.call("release")).released


async def test_an_owner_is_kept_to_its_cap(server):
    CALLER.set(Caller("ours", Role.RESERVE, max_gpus=8))
    tries = [server.reserve(key, gpu=3, devices={"allow_types": "h100"}) for key in "rst"]
    outcomes = await asyncio.gather(*tries, return_exceptions=True)
    assert [type(each) for each in outcomes].count(LimitError) == 1
    key, other = server.reservations.current
    await server.update(remove=["a"])
    assert (await server.reserve(key, gpu=3, devices={"allow_types": "h100"})).reservation.holds
    await server.update(machine("b", 3, pod("p", 3, of=other)), machine("c"))
    await server.reserve("more", gpu=5)
    with pytest.raises(LimitError, match="at most 8"):
        await server.reserve("excess", gpu=1)


async def test_a_hand_over_stores_and_sends_one_hold(clusters, answerer, monkeypatch):
    server = Server(clusters, answerer, fed=False)
    await server.put(*(machine(f"n{n}", gpus=1) for n in range(500)))
    await server.reserve(gpu=1, replicas=500)
    streams = [
        watch(clusters, pb.WatchRequest(reservation_changes=on), 9, sees_pods=True)
        for on in (True, False)
    ]
    for stream in streams:
        for _ in range(2):
            await anext(stream)
    sizes, commit = [], clusters.store.commit

    async def measured(written, version):
        sizes.append(sum(len(value or b"") for value in written.values.values()))
        return await commit(written, version)

    monkeypatch.setattr(clusters.store, "commit", measured)
    for change in (machine("n7", 1, pod("p", 1), gpus=1), machine("n7", gpus=1)):
        await server.update(change)
        small, whole = [await anext(stream) for stream in streams]
        assert max(len(small), *sizes) < 1000
        assert pb.WatchResponse.FromString(whole).delta.reservations == [
            server.reservations.current["r"]
        ]


@pytest.mark.parametrize("seed", range(30 if os.environ.get("CI") else 3))
async def test_watchers_restarts_and_free_amounts_agree_whatever_happens(tmp_path, seed):
    rng, names = random.Random(seed), "abcd"
    pods, other, closed = {}, dict.fromkeys(names, 0), set()

    def described(name):
        here = [claim for claim, on in pods.values() if on == name]
        used = other[name] + sum(claim.requests[GPU] for claim in here)
        return machine(name, used, *here, **{"out_of_service": CORDONED} if name in closed else {})

    async def act(server, step):
        key, name, roll = rng.choice("rstu"), rng.choice(names), rng.random()
        if roll < 0.25:
            await server.reserve(key, gpu=ord(key) % 3 + 1, replicas=ord(key) % 4 + 1)
        elif roll < 0.4 and key in server.reservations.current:
            await server.call(rng.choice(["confirm", "renew", "release"]), key)
        elif roll < 0.65:
            pods[step] = pod(str(step), rng.randint(0, 3), of=key), name
        elif roll < 0.85 and pods:
            name = pods.pop(rng.choice([*pods]))[1]
        elif roll < 0.95:
            other[name] = rng.choice([0, 0, 2, 4])
        else:
            closed.symmetric_difference_update(name)
        await server.update(described(name))

    async with running(data=tmp_path, fed=False) as server:
        await server.put(*map(described, names))
        stream = watch(
            server.clusters, pb.WatchRequest(reservation_changes=True), 9, sees_pods=True
        )
        replay, revision = Replay(), 0
        for step in range(150):
            try:
                await act(server, step)
            except FailedPreconditionError:
                continue
            while rng.random() < 0.7 and revision < server.clusters.get("").revision:
                if change := replay.apply(pb.WatchResponse.FromString(await anext(stream))):
                    revision, seen = change.header.revision, replay.held.snapshot()
                    if revision == server.clusters.get("").revision:
                        assert seen.reservations == server.reservations.current
                        assert seen.free().gpus == server.free
                        for each in seen.reservations.values():
                            if each.state == ReservationState.RESERVATION_STATE_HELD:
                                assert_has_room(seen, each)
        last = dict(server.reservations.current), server.free
    async with running(data=tmp_path, fed=False) as server:
        assert (server.reservations.current, server.free) == last


def assert_has_room(snapshot, reservation):
    """Beside every older reservation."""
    made = reservation.create_time.ToNanoseconds()
    older = [r for r in snapshot.reservations.values() if r.create_time.ToNanoseconds() <= made]
    for name in {hold.node for hold in reservation.holds if hold.replicas}:
        held = sum(h.replicas * h.each.gpus for r in older for h in r.holds if h.node == name)
        assert snapshot.in_service(name)
        assert held <= snapshot.usage(name, reservations=False).gpu.free


async def test_leased_ips_are_free_in_every_view_once_handed_over(clusters, answerer):
    server, terms = (
        Server(clusters, answerer, fed=True),
        {"leased_ip": {"allocatable": {"string": "3"}}},
    )
    empty, detail = machine("a")
    await server.feed.replace(Inventory(cluster(empty), [detail], ClusterTerms(**terms)))
    for key in "rs":
        demand = {"units": [{"gpu": 1}], "leased_ips": 1}
        await answerer.reservations.reserve(
            pb.ReserveRequest(reservation_id=key, demand=demand), None
        )
    await server.update(machine("a", 1, pod("p", 1)))
    assert (server.state("r"), server.state("s")) == ("HANDED_OVER", "HELD")
    state = clusters.get("default")
    shown = storage_table(
        Snapshot(cluster(), reservations=state.reservations.current, info=state.info)
    )
    assert shown[-1].endswith(" 2/3")
    assert state.supply_without("r").terms == state.supply.terms


async def test_a_new_taint_breaks_the_holds_that_do_not_tolerate_it(tmp_path):
    def tainted(key, effect="NoSchedule"):
        return machine("a", taints=[{"key": key, "effect": effect}])

    async with running(data=tmp_path) as server:
        await server.put(machine("a"))
        await server.reserve(gpu=1)
        await server.reserve("tolerant", gpu=1, tolerations=[{"key": "k", "operator": "Exists"}])
        for given, states in [
            (tainted("k", "PreferNoSchedule"), ("HELD", "HELD")),
            (tainted("other"), ("BROKEN", "BROKEN")),
            (tainted(GPU), ("HELD", "HELD")),
            (tainted("k"), ("BROKEN", "HELD")),
        ]:
            await server.update(given)
            assert (server.state(), server.state("tolerant")) == states
        assert (
            server.reservations.current["r"].broken_cause == "node a now has the taint k:NoSchedule"
        )
        await server.update(machine("b"))
        assert [each.node for each in (await server.reserve(gpu=1)).reservation.holds] == ["b"]


def on_nodes(*terms):
    either = [{"matchExpressions": [term]} for term in terms]
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": either}}}


IN_EAST = {"key": "zone", "operator": "In", "values": ["east"]}
OLD = {"key": "age", "operator": "Gt", "values": ["5"]}


@pytest.mark.parametrize(
    ("ask", "keys"),
    [
        ({"demand": {"units": [{"selector": "zone=east"}]}}, "zone"),
        ({"kubernetes": text_of(deployment(nodeSelector={"zone": "east"}))}, "zone"),
        ({"kubernetes": text_of(deployment(affinity=on_nodes(IN_EAST, OLD)))}, "age and zone"),
    ],
)
async def test_a_node_that_loses_a_needed_label_breaks_the_hold(server, answerer, ask, keys):
    request, east = pb.ReserveRequest(reservation_id="r", **ask), {"zone": "east"}
    await server.put(machine("a", labels=east))
    await answerer.reservations.reserve(request, None)
    await server.reserve("any", gpu=1)
    for labels, state in [({}, "BROKEN"), (east | {"x": "y"}, "HELD"), ({"zone": "w"}, "BROKEN")]:
        await server.update(machine("a", labels=labels))
        assert (server.state(), server.state("any")) == (state, "HELD")
    cause = server.reservations.current["r"].broken_cause
    assert cause == f"node a no longer meets its rule on {keys}"
    await server.update(machine("b", labels=east))
    assert (await answerer.reservations.reserve(request, None)).reservation.holds[0].node == "b"
    await server.update(machine("b"))
    await server.call("confirm")
    assert server.state() == "CONFIRMED"
