"""Screen gives each cluster the verdict that Fit would."""

import asyncio
import random
from datetime import timedelta

from bench.support.workloads import hard_case
from rackfit_proto.rackfit.v1 import service_pb2 as pb
from rackfit_proto.rackfit.v1.cluster_pb2 import SOURCE_KIND_PEER, ClusterTerms, NodeDetail
from rackfit_server.fit import fleet
from rackfit_server.inventory.model import Inventory, NodeUpdate
from tests.support.ask import codes, screened, verdict
from tests.support.build import H100, T4, cluster, group, node, unit
from tests.support.cases import random_case


def lists(screen):
    return {
        f.name: list(value)
        for f, value in screen.ListFields()
        if f.name not in ("name", "explained", "unchecked", "unchecked_requirements")
    }


async def test_outcomes_are_told_apart(clusters, answerer):
    idle, closed = cluster(node("a", gpu=8)), [NodeDetail(node="a", out_of_service={})]
    for name, inventory in {
        "fits": Inventory(idle),
        "busy": Inventory(cluster(node("a", gpu=(8, 1)))),
        "no-cpu": Inventory(cluster(node("a", gpu=8, cpu=2))),
        "split": Inventory(cluster(node("a", gpu=4), node("b", gpu=4))),
        "t4": Inventory(cluster(node("a", gpu=8, cards=T4))),
        "small": Inventory(cluster(node("a", gpu=8, cards=[H100] * 7 + [T4]))),
        "closed": Inventory(idle, closed),
        "half-closed": Inventory(cluster(node("a", gpu=4), node("b", gpu=4)), closed),
        "cpu-closed": Inventory(cluster(node("a", gpu=8), node("b", gpu=8, cpu=2)), closed),
        "elsewhere": Inventory(idle, terms=ClusterTerms(provider={})),
        "dump": Inventory(idle, usage_unknown=True),
    }.items():
        await clusters.push(name, inventory)
    feed = clusters.feed("lost", SOURCE_KIND_PEER, "peer")
    await feed.replace(Inventory(idle))
    feed.lost("connection refused")
    await asyncio.sleep(0.05)
    spec = group(unit(gpu=8, cpu=16, models=["nvidia/model/h100"]), requirements={"region": "us"})
    [screen] = (
        await screened(answerer, pb.ScreenRequest(group_spec=spec, explain=["split", "lost"]))
    ).groups
    assert lists(screen) == {
        "fitting": ["fits"],
        "full": ["busy", "closed", "cpu-closed", "half-closed", "no-cpu"],
        "fragmented": ["split"],
        "wrong_hardware": ["small", "t4"],
        "requirements_unmet": ["elsewhere"],
        "stale": ["lost"],
        "undecided": ["dump"],
    }
    assert {name: codes(fit) for name, fit in screen.explained.items()} == {
        "split": ["FRAGMENTED"],
        "lost": ["STALE"],
    }
    assert "connection refused" in screen.explained["lost"].reasons[0].message


async def test_agrees_with_fit_while_the_fleet_changes(clusters, answerer, monkeypatch):
    rng, fitted = random.Random(3), 0
    for turn in range(400):
        nodes, spec = random_case(rng, rng.choice([0, 2, 5, 9, 30]), rng.randint(1, 4), 4)
        name, action = f"c{rng.randrange(12) + turn // 4}", rng.random()
        for old in sorted(clusters.listed)[:-12]:
            await clusters.delete(old, force=True)
        if name not in clusters.listed or action < 0.3:
            terms = ClusterTerms(
                overcommit={"cpu": rng.choice([1, 1, 1.5]), "storage": rng.choice([1, 2])}
            )
            await clusters.push(name, Inventory(nodes, terms=terms))
        elif action < 0.7:
            await clusters.push(name, NodeUpdate(nodes.nodes[1:], remove=["n0"]))
        else:
            request = pb.ReserveRequest(
                cluster_name=name, reservation_id=f"r{turn}", group_spec=spec
            )
            await answerer.reservations.reserve(request, None)
        devices = {"deny_types": "t4"} if turn % 10 == 0 else None
        # Every third is too much for the event loop.
        monkeypatch.setattr(fleet, "_QUICK_WORK", 10**6 if turn % 3 else 0)
        [screen] = (
            await screened(answerer, pb.ScreenRequest(group_spec=spec, devices=devices))
        ).groups
        assert sorted(n for names in lists(screen).values() for n in names) == sorted(
            clusters.listed
        )
        for each in clusters.listed:
            answer = await answerer.fit(
                pb.FitRequest(cluster_name=each, group_spec=spec, devices=devices), None
            )
            assert verdict(answer.groups[0]) == (
                "FITS"
                if each in screen.fitting
                else "UNDECIDED"
                if each in screen.undecided
                else "NO_FIT"
            )
        fitted += len(screen.fitting)
    assert fitted > 500


async def test_a_long_screen_reads_no_cluster_again(clusters, answerer, monkeypatch):
    await clusters.push("a", Inventory(cluster(node("n"))))
    request = pb.ScreenRequest(group_spec=group(unit()))
    quick = await screened(answerer, request)
    monkeypatch.setattr(fleet, "_QUICK_WORK", 0)
    monkeypatch.delattr(fleet.Fleet, "put")
    assert await screened(answerer, request) == quick
    assert quick.groups[0].fitting == ["a"]


async def test_a_deleted_cluster_s_name_is_not_among_the_reply_s_bytes(clusters, answerer):
    # From 128 bytes, a name's length takes two bytes.
    kept = ["a" * 127, "b" * 128, "last"]
    for name in *kept, "deleted":
        await clusters.push(name, Inventory(cluster(node("n"))))
    request = pb.ScreenRequest(group_spec=group(unit()))
    await screened(answerer, request)
    await clusters.delete("deleted", False)
    reply = await answerer.screen(request, None)
    assert b"deleted" not in reply
    assert lists(pb.ScreenResponse.FromString(reply).groups[0]) == {"fitting": kept}


async def test_a_hard_cluster_is_undecided_and_the_rest_are_answered(clusters, answerer):
    nodes, spec = hard_case(1)
    await clusters.push("hard", Inventory(nodes))
    await clusters.push("roomy", Inventory(cluster(node("a", cpu=-1, memory=-1))))
    request = pb.ScreenRequest(group_spec=spec, budget=timedelta(milliseconds=1))
    assert lists((await screened(answerer, request)).groups[0]) == {
        "fitting": ["roomy"],
        "undecided": ["hard"],
    }
