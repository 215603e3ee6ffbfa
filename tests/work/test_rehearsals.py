"""A wide reservation leaves the same state whether or not it was rehearsed."""

import asyncio
import random
from contextlib import closing
from functools import partial

import pytest

from rackfit_proto.rackfit.v1 import service_pb2 as pb
from rackfit_proto.rackfit.v1.cluster_pb2 import SOURCE_KIND_FILE
from rackfit_server.answers.answerer import Answerer
from rackfit_server.inventory.model import Inventory, NodeUpdate
from rackfit_server.model.resources import CPU, GPUS
from rackfit_server.state.cluster import ClusterState
from rackfit_server.state.clusters import Clusters
from rackfit_server.state.holds import rehearsal
from rackfit_server.store.memory import MemoryStore
from tests.state.test_held_shares import machine as shared_cards
from tests.state.test_holding import Server, machine, pod, running
from tests.support import build
from tests.support.seeds import seeds

NAMES = [f"n{number}" for number in range(8)]


def ids_of(name):
    return [f"GPU-000000{name[1]}{n}-0000-0000-0000-000000000000" for n in range(8)]


class Overtaken(MemoryStore):
    """The source speaks between each rehearsal and its commit."""

    async def commit(self, commit, expected):
        if commit.values:
            await self.meanwhile()
        return await super().commit(commit, expected)


async def story(seed):
    rng, clusters, seen = random.Random(seed), Clusters(store := Overtaken()), []
    await clusters.open()
    feed = clusters.feed("default", SOURCE_KIND_FILE, "test")
    await feed.replace(Inventory(pb.PutClusterRequest().cluster))

    async def update(*machines, remove=()):
        await feed.update(NodeUpdate([n for n, _ in machines], [d for _, d in machines], remove))

    async def meanwhile():
        name, pods = rng.choice(NAMES), [pod(f"p{len(seen)}", 1, of=rng.choice("abc"))]
        if (chance := rng.random()) < 0.1:
            await update(remove=[name])
        elif chance < 0.2:
            await update(machine(name, taints=[{"key": "new", "effect": "NoSchedule"}]))
        elif chance < 0.3:
            await update(machine(f"renamed-{name}", ids=ids_of(name)))
        elif chance < 0.4:
            await update(machine(name, ids=ids_of(name)))
        elif chance < 0.7:
            await update(machine(name, rng.choice([0, 1, 8]), *pods * rng.randrange(2)))

    store.meanwhile = meanwhile
    await update(*(machine(name, ids=ids_of(name)) for name in NAMES))
    state = clusters.get("")
    with closing(Answerer(clusters, searches=1)) as answerer:
        for _ in range(40):
            key, calls = rng.choice("abc"), answerer.reservations
            if key in state.reservations.current and rng.random() < 0.3:
                await calls.confirm(pb.ConfirmRequest(reservation_id=key))
            elif key in state.reservations.stored:
                await calls.release(pb.ReleaseRequest(reservation_id=key))
            else:
                unit = {"gpu": rng.choice([1, 3]), "cpu": "1", "replicas": rng.randint(1, 6)}
                await calls.reserve(
                    pb.ReserveRequest(reservation_id=key, demand={"units": [unit, {"cpu": "2"}]}),
                    None,
                )
            supply, reservations = state.supply, state.reservations
            assert {node.name: node for node in supply.nodes} == {
                name: reservations.beside(entry.supply) for name, entry in state.nodes.items()
            }
            holds = {
                k: [(h.node, h.replicas, h.broken) for h in r.holds]
                for k, r in reservations.current.items()
            }
            figures = [supply.table.figures(name).tolist() for name in (CPU, GPUS)]
            free = {name: [each[at] for each in figures] for name, at in supply.index.items()}
            totals = list(reservations.totals.on_nodes), list(reservations.totals.taken_over)
            seen.append((holds, free, totals, dict(reservations.totals.gpus_by_owner)))
    return seen


@pytest.mark.parametrize("seed", seeds(3, 20))
async def test_rehearsed_or_not(seed, monkeypatch):
    plain, performed = await story(seed), []
    perform = rehearsal.Rehearsal.perform

    def counted(*args):
        performed.append(perform(*args))
        return performed[-1]

    monkeypatch.setattr(rehearsal, "WIDE_HOLDS", 1)
    monkeypatch.setattr(rehearsal.Rehearsal, "perform", counted)
    assert await story(seed) == plain
    assert sum(map(len, performed)) > 10


async def test_a_large_change_has_the_holds_of_when_it_is_applied(monkeypatch, tmp_path):
    hold_ahead, names = ClusterState.hold_ahead, [f"n{number}" for number in range(40)]

    async def overtaken(state, edit):
        await hold_ahead(state, edit)
        assert len(list(edit.ahead.supply.held())) == 5
        await server.call("release", "ended")
        await server.reserve("new", gpu=1, cpu="64")

    async with running(data=tmp_path) as server:
        await server.put(*map(machine, names))
        await server.reserve("kept", replicas=2)
        await server.reserve("ended", replicas=3)
        monkeypatch.setattr(ClusterState, "hold_ahead", overtaken)
        await server.put(*(machine(name, gpus=10) for name in names))
        free = server.clusters.get("").supply.table.figures(GPUS)
        assert sorted(free) == [2, 2, 9, *[10] * 37]


def renamed():
    return machine("n0", gpus=0), machine("moved", ids=ids_of("n0"))


@pytest.mark.parametrize(
    ("ending", "meanwhile", "free"),
    [
        (False, renamed(), 3),
        (False, [machine("n2", 8, pod("p", 1, of="other"))], 4),
        (True, [machine("n2", 1, pod("p", 1))], 22),
        (True, [machine("n2", 1, pod("p", 1, of="other"))], 23),
    ],
)
async def test_what_the_source_says_after_a_rehearsal_still_counts(
    monkeypatch, ending, meanwhile, free
):
    """Its news is of a node that the wide reservation has no hold on."""
    monkeypatch.setattr(rehearsal, "WIDE_HOLDS", 2)
    await (clusters := Clusters(store := Overtaken())).open()
    with closing(Answerer(clusters, searches=1)) as answerer:
        server, store.meanwhile = Server(clusters, answerer, fed=True), partial(asyncio.sleep, 0)
        await server.put(*(machine(name, ids=ids_of(name)) for name in NAMES[:2]))
        await server.reserve("other", gpu=1)
        if ending:
            await server.reserve(gpu=4, replicas=3)
        store.meanwhile = partial(server.update, *meanwhile)
        await (server.call("release") if ending else server.reserve(gpu=4, replicas=3))
        state = clusters.get("")
        reservations, nodes = state.reservations, state.nodes.values()
        assert all(state.supply.has(reservations.beside(each.supply)) for each in nodes)
        held = sum(h.replicas * h.each.gpus for r in reservations.current.values() for h in r.holds)
        assert reservations.totals.gpus_by_owner[""] == held
        assert server.free == free


async def test_a_confirmed_hold_still_ends_after_a_wide_one_has_come_to_its_node(
    monkeypatch, tmp_path
):
    monkeypatch.setattr(rehearsal, "WIDE_HOLDS", 2)
    async with running(data=tmp_path) as server:
        await server.put(machine("a"), machine("b"))
        await server.reserve("confirmed", gpu=2)
        await server.call("confirm", "confirmed")
        await server.reserve(gpu=6, replicas=2)
        await server.update(machine("a", 2))
        assert (server.state("confirmed"), server.state()) == (None, "HELD")


async def test_a_share_goes_back_to_its_card_when_a_wide_one_ends(monkeypatch, tmp_path):
    monkeypatch.setattr(rehearsal, "WIDE_HOLDS", 1)
    async with running(data=tmp_path) as server:
        await server.put(shared_cards([], [80]))
        for key in "rs":
            demand = {"units": [{"gpu_memory": "30Gi"}]}
            await server.calls.reserve(pb.ReserveRequest(reservation_id=key, demand=demand), None)
        await server.update(shared_cards([30], []))
        await server.call("release")
        assert server.reservations.current["s"].holds[0].device_ids == ["0"]


async def test_a_wide_one_holds_its_volumes(monkeypatch, tmp_path):
    monkeypatch.setattr(rehearsal, "WIDE_HOLDS", 1)
    async with running(data=tmp_path) as server:
        await server.feed.replace(Inventory(build.cluster(build.node("a", classes=["x"]), x="3Gi")))
        group = build.group(build.unit(volumes=[("x", "1Gi")]))
        await server.calls.reserve(pb.ReserveRequest(reservation_id="r", group_spec=group), None)
        assert server.clusters.get("").supply.terms.pools["x"] == 2**31
