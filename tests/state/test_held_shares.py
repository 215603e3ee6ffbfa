"""Reservations of shares of cards, and of claimed devices."""

import json

import pytest

from rackfit import LimitError
from rackfit_common.copies import clone
from rackfit_common.free.cards import held_shares
from rackfit_proto.rackfit.v1 import service_pb2 as pb
from rackfit_proto.rackfit.v1.cluster_pb2 import NodeDetail
from rackfit_server.access.callers import CALLER, Caller, Role
from tests.claims import builders
from tests.devices import builders as hami
from tests.kubernetes.helpers import dump
from tests.manifests.helpers import deployment
from tests.state.test_holding import Server, pod
from tests.state.test_holding import machine as whole_cards
from tests.support import kubernetes
from tests.support.ask import verdict
from tests.support.build import H100, node

GI = 2**30


def machine(*cards, claims=(), allocations=()):
    """Cards of 80Gi that are shared by memory, each given as its users' gibibytes."""
    usual = {"info": H100, "slots": 10, "shared_memory_bytes": 80 * GI}
    devices = [
        usual | {"id": str(n), "used_slots": len(users), "used_memory_bytes": sum(users) * GI}
        for n, users in enumerate(cards)
    ]
    counts = 10 * len(cards), sum(map(len, cards))
    described = NodeDetail(node="a", devices=devices, claims=claims, allocations=allocations)
    return node("a", gpu=counts, cards=[H100] * len(cards)), described


@pytest.fixture
async def server(clusters, answerer):
    made = Server(clusters, answerer, fed=False)
    await made.put(machine([]))

    async def share(key, size, replicas=1):
        demand = {"units": [{"gpu_memory": f"{size}Gi", "replicas": replicas}]}
        await answerer.reservations.reserve(
            pb.ReserveRequest(reservation_id=key, demand=demand), None
        )

    async def has_room_for_just(size):
        requests = (
            pb.FitRequest(demand={"units": [{"gpu_memory": f"{n}Gi"}]}) for n in (size, size + 1)
        )
        return [verdict((await answerer.fit(each, None)).groups[0]) for each in list(requests)] == [
            "FITS",
            "NO_FIT",
        ]

    made.share, made.has_room_for_just = share, has_room_for_just
    return made


async def test_pods_with_a_gpu_take_shares_over_and_launchers_do_not(server):
    await server.share("r", 30, replicas=2)
    for users, pods, state in [
        ([], [pod("launcher", 0)], "HELD"),
        ([30], [pod("p", 1)], "HELD"),
        ([30, 30], [pod("p", 1), pod("q", 1)], "HANDED_OVER"),
    ]:
        await server.update(machine(users, claims=pods))
        assert (server.state(), await server.has_room_for_just(20)) == (state, True)


def granted(name, size):
    """A pod's claim, and its allocation."""
    claim, share = pod(name, 1), {"device_id": "0", "takes": {"slots": 1, "memory": size * GI}}
    claim.name = name
    return claim, {"name": name, "shares": [share]}


@pytest.mark.parametrize("listed", [True, False])
async def test_a_small_share_takes_over_only_its_own_size(server, listed):
    await server.put(machine([15]))
    await server.share("r", 60)
    for sizes, state in [([10], "HELD"), ([10, 20], "HELD"), ([10, 20, 30], "HANDED_OVER")]:
        claims, pods = zip(*(granted(f"p{size}", size) for size in sizes), strict=True)
        await server.update(machine([15, *sizes], claims=claims, allocations=pods * listed))
        assert (server.state(), await server.has_room_for_just(5)) == (state, True)


async def test_a_share_that_another_pod_gets_is_not_credited_to_the_claiming_one(server):
    await server.share("r", 60)
    claim, listed = granted("p", 10)
    await server.update(machine([10, 15], claims=[claim], allocations=[listed]))
    assert (server.state(), await server.has_room_for_just(5)) == ("HELD", True)


async def test_a_pod_with_a_whole_card_takes_over_a_share(server):
    await server.share("r", 60)
    await server.update(whole_cards("b", 1, pod("p", 1)))
    assert server.state() == "HANDED_OVER"


async def test_a_pod_takes_over_only_as_many_devices_as_it_has_claimed(clusters, answerer):
    labels = {"rackfit/reservation": "r", "rackfit/unit": "1"}
    usual = kubernetes.node("a"), builders.resource_slice("a", builders.cards(4))
    objects = [*usual, builders.device_class(), kubernetes.pod("idle", "a")]
    await clusters.push("default", dump(*objects, builders.claim("unused", builders.wish())))
    manifest = json.dumps(builders.each_with(1, builders.wish(count=2)))
    request = pb.ReserveRequest(reservation_id="r", kubernetes=manifest)
    (hold,) = (await answerer.reservations.reserve(request, None)).reservation.holds
    for n, share in enumerate(hold.shares):
        assert clusters.get("").reservations.current["r"].holds[0].replicas == 1
        spec = {"resourceClaims": [{"name": "gpu", "resourceClaimName": f"c{n}"}]}
        objects.append(kubernetes.pod(f"p{n}", "a", labels=labels, spec=spec))
        objects.append(builders.allocated(f"c{n}", "a", share.device_id.rpartition("/")[2]))
        await clusters.push("default", dump(*objects))
    assert (n, clusters.get("").reservations.handed_over) == (1, {"r"})


OURS = {"rackfit/reservation": "r", "rackfit/unit": "1"}


def of_cores():
    def running(n, size):
        return [hami.user("a", "x", 1000 * (n == 0), size, f"p{n}", labels=OURS)]

    def asking(size):
        return deployment(1, {hami.MEM: 1000, hami.CORES: size})

    return [hami.hami("a", hami.card("x"))], running, asking


def of_capacity():
    def running(n, size):
        spec = {"resourceClaims": [{"name": "nic", "resourceClaimName": f"c{n}"}]}
        claim = builders.allocated(f"c{n}", "a", "nic", consumedCapacity={"speed": str(size)})
        return [kubernetes.pod(f"p{n}", "a", labels=OURS, spec=spec), claim]

    def asking(size):
        return builders.each_with(1, builders.wish(capacity={"requests": {"speed": str(size)}}))

    nic = builders.device("nic", capacity={"speed": "100"}, more={"allowMultipleAllocations": True})
    usual = [kubernetes.node("a"), builders.resource_slice("a", [nic]), builders.device_class()]
    return [*usual, builders.claim("unused", builders.wish())], running, asking


@pytest.mark.parametrize("case", [of_cores, of_capacity])
async def test_a_pod_takes_over_only_the_cores_or_capacity_that_it_has(server, answerer, case):
    objects, running, asking = case()
    objects.append(kubernetes.pod("idle", "a"))
    await server.clusters.push("default", dump(*objects))
    request = pb.ReserveRequest(reservation_id="r", kubernetes=json.dumps(asking(60)))
    await answerer.reservations.reserve(request, None)
    for n, (size, state) in enumerate([(10, "HELD"), (20, "HELD"), (30, "HANDED_OVER")]):
        objects += running(n, size)
        await server.clusters.push("default", dump(*objects))
        asks = [pb.FitRequest(kubernetes=json.dumps(asking(each))) for each in (40, 41)]
        verdicts = [verdict((await answerer.fit(each, None)).groups[0]) for each in asks]
        assert (server.state(), verdicts) == (state, ["FITS", "NO_FIT"])


async def test_a_confirmed_share_lasts_until_its_cores_are_in_use_too(server):
    objects = [*of_cores()[0], kubernetes.pod("idle", "a")]
    await server.clusters.push("default", dump(*objects))
    manifest = json.dumps(deployment(1, {hami.MEM: 1000, hami.CORES: 60}))
    await server.calls.reserve(pb.ReserveRequest(reservation_id="r", kubernetes=manifest), None)
    await server.call("confirm")
    for cores, state in (10, "CONFIRMED"), (60, None):
        await server.clusters.push("default", dump(*objects, hami.user("a", "x", 1000, cores)))
        assert server.state() == state


async def test_what_a_small_share_leaves_is_split_between_the_replicas(server):
    await server.share("r", 30, replicas=2)
    claim, listed = granted("p", 10)
    await server.update(machine([10], claims=[claim], allocations=[listed]))
    assert await server.has_room_for_just(20)


async def test_a_confirmed_share_lasts_until_its_memory_is_in_use(server):
    await server.share("r", 40)
    await server.call("confirm")
    for users, state, room in [
        ([], "CONFIRMED", 40),
        ([10], "CONFIRMED", 30),
        ([10, 40], None, 30),
    ]:
        await server.update(machine(users))
        assert (server.state(), await server.has_room_for_just(room)) == (state, True)


async def test_a_share_moves_to_an_equal_card_and_breaks_when_none_has_room(server):
    await server.put(machine([], []))
    await server.share("r", 60)
    state = server.clusters.get("")
    for cards, named, word, room in [
        (([], []), "0", "HELD", 80),
        (([70], []), "1", "HELD", 20),
        (([70], [30]), "0", "BROKEN", 50),
        (([30], [10]), "1", "HELD", 50),
        (([10], [30]), "0", "HELD", 50),
    ]:
        shown = clone(server.reservations.current["r"])
        await server.update(machine(*cards))
        assert (server.state(), await server.has_room_for_just(room)) == (word, True)
        (hold,) = server.reservations.current["r"].holds
        assert [hold.shares[0].device_id, hold.shares[0].card_id, *hold.device_ids] == [named] * 3
        assert (("r", 0) in state.history.last(1).parts) == (hold != shown.holds[0])
    assert server.reservations.stored["r"].holds[0].shares[0].device_id == "0"


async def test_a_copy_of_the_cluster_holds_the_cards_that_the_server_does(server):
    await server.put(machine([], [], []))
    await server.share("r", 60, replicas=2)
    state, ours = server.clusters.get(""), [pod("p", 1)]
    for cards in ([], [60], []), ([], [], [60]), ([70], [], [60]), ([70], [60], []):
        await server.update(machine(*cards, claims=ours))
        (hold,), (node,) = server.reservations.current["r"].holds, state.supply.nodes
        (shown,) = held_shares(hold, state.nodes["a"].supply.gpus.cards)
        assert node.held[0].grants == (shown,)
        assert not cards[int(shown.device)]
    await server.call("release")
    assert not server.reservations.totals.gpus_by_owner


async def test_of_two_shares_on_a_card_that_has_filled_the_younger_moves(server):
    await server.put(machine([], [80]))
    for key in "rs":
        await server.share(key, 30)
    for cards, devices, broken in (([30], [50]), "01", set()), (([30], [51]), "00", {"s"}):
        await server.update(machine(*cards))
        held = [server.reservations.current[key].holds[0].shares[0].device_id for key in "rs"]
        assert ("".join(held), server.reservations.broken) == (devices, broken)


async def test_a_moved_share_that_is_partly_taken_over_goes_back_to_its_card(server):
    await server.put(machine([], []))
    await server.share("r", 60)
    claim, allocation = granted("p", 10)
    ours = {"claims": [claim], "allocations": [allocation]}
    for users, pods, device in ([70], {}, "1"), ([70, 10], ours, "1"), ([10], ours, "0"):
        await server.update(machine(users, [20], **pods))
        (hold,) = server.reservations.current["r"].holds
        (grant,) = server.clusters.get("").supply.nodes[0].held[0].grants
        assert (server.state(), hold.shares[0].device_id, grant.device) == ("HELD", device, device)


async def test_only_the_share_whose_card_is_taken_moves(server):
    await server.put(machine([], [], [80], [80]))
    await server.share("r", 60, replicas=2)
    await server.update(machine([], [70], [], []))
    assert server.reservations.current["r"].holds[0].device_ids == ["0", "2"]


async def test_shares_count_towards_a_cap(server):
    CALLER.set(Caller("ours", Role.RESERVE, max_gpus=1))
    await server.share("r", 10, replicas=2)
    with pytest.raises(LimitError):
        await server.share("s", 10)


async def test_a_pod_may_claim_the_device_that_was_held_for_the_next(clusters, answerer):
    labels = {"rackfit/reservation": "r", "rackfit/unit": "1"}
    claims = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "c"}]}
    launcher = kubernetes.pod("launcher", "a", labels=labels, cpu=1)
    worker = kubernetes.pod("worker", "a", labels=labels, spec=claims)
    usual = kubernetes.node("a"), builders.resource_slice("a", builders.cards(3)), launcher

    async def put(*more):
        await clusters.push("default", dump(*usual, builders.device_class(), *more))

    def pods(count):
        return json.dumps(builders.each_with(count, builders.wish()))

    async def standing():
        fits = [await answerer.fit(pb.FitRequest(kubernetes=pods(n)), None) for n in (1, 2)]
        (hold,) = (reservation := clusters.get("").reservations.current["r"]).holds
        return reservation.broken_cause, hold.replicas, [verdict(each.groups[0]) for each in fits]

    unused = builders.claim("unused", builders.wish())
    await clusters.push(
        "default", dump(*usual[:2], kubernetes.pod("idle", "a"), builders.device_class(), unused)
    )
    request = pb.ReserveRequest(reservation_id="r", kubernetes=pods(2))
    (hold,) = (await answerer.reservations.reserve(request, None)).reservation.holds
    await put(unused)
    assert await standing() == ("", 2, ["FITS", "NO_FIT"])
    await put(worker, builders.allocated("c", "a", hold.shares[-1].device_id.rpartition("/")[2]))
    assert await standing() == ("", 1, ["FITS", "NO_FIT"])


async def test_a_claim_moves_to_a_device_of_the_same_model(clusters, answerer):
    async def put(*taken):
        nics = [builders.device(f"nic-{n}", speed=speed) for n, speed in enumerate([9, 1, 9])]
        usual = (
            builders.resource_slice("a", nics, driver="n.io"),
            builders.device_class("gpu", "n.io"),
        )
        claims = [builders.allocated(name, "a", name, driver="n.io") for name in taken]
        unused, idle = builders.claim("unused", builders.wish()), kubernetes.pod("idle", "a")
        await clusters.push("default", dump(kubernetes.node("a"), idle, unused, *usual, *claims))

    await put()
    asking = json.dumps(builders.each_with(1, builders.wish()))
    await answerer.reservations.reserve(
        pb.ReserveRequest(reservation_id="r", kubernetes=asking), None
    )
    await put("nic-0")
    (hold,) = clusters.get("").reservations.current["r"].holds
    assert (hold.broken, hold.shares[0].device_id, hold.shares[0].card_id) == (
        0,
        "n.io/a/nic-2",
        "",
    )
