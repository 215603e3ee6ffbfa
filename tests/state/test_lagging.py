"""Replicas that share a store, and whose sources show a workload at different times."""

import time
from collections import Counter
from contextlib import ExitStack, closing

import pytest

from rackfit_common import limits
from rackfit_proto.rackfit.store.v1.records_pb2 import Progress
from rackfit_server.answers.answerer import Answerer
from rackfit_server.state.clusters import Clusters
from rackfit_server.state.holds import rehearsal
from rackfit_server.store.contract import Commit
from tests.state.test_holding import Server, machine, pod, running


class SharedStore:
    """Every replica gets each commit at once."""

    error, shared = "", True

    def __init__(self):
        self.values, self._replicas, self._versions = {}, [], Counter()

    async def open(self, apply, prepare):
        self._replicas.append((apply, prepare))
        apply(Commit("default", dict(self.values), whole=True))

    def version(self, cluster):
        return self._versions[cluster]

    async def commit(self, commit, expected):
        self.values = {k: v for k, v in {**self.values, **commit.values}.items() if v is not None}
        for apply, prepare in self._replicas:
            await prepare(commit)
            apply(commit)
        return True


@pytest.fixture
def replica():
    store = SharedStore()

    async def start(*machines):
        clusters = Clusters(store)
        await clusters.open()
        answerer = stack.enter_context(closing(Answerer(clusters, searches=1)))
        server = Server(clusters, answerer, fed=True)
        await server.put(*machines)
        return server

    with ExitStack() as stack:
        yield start


async def tell_others(server):
    """What its housekeeping would do."""

    async def plan(state):
        return state.reservations.owed()

    await server.clusters.write("default", plan)


@pytest.mark.parametrize("how", ["confirm", "pods"])
@pytest.mark.parametrize("until", ["it ends", "time is up"])
async def test_the_one_behind_holds_until_the_use_is_over_or_long_known(
    replica, monkeypatch, how, until
):
    ahead, behind = await replica(machine("a")), await replica(machine("a"))
    await ahead.reserve(cpu="1", ttl={"seconds": 9999})
    if how == "confirm":
        await ahead.call("confirm")
    pods = [pod("p", 8)] * (how == "pods")
    for cpus in 1, 2:
        await ahead.update(machine("a", 8, *pods, cpu_used=cpus))
        await tell_others(ahead)
        assert (ahead.state(), behind.free) == ("HANDED_OVER", 0)
    if until == "it ends":
        await ahead.update(machine("a"))
    else:
        real = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: real() + limits.LAG_SECONDS)
    await tell_others(ahead)
    assert behind.free == 8
    assert not ahead.reservations.owed()
    assert ("r" in behind.reservations.stored) == (how == "pods")


@pytest.mark.parametrize("wide", [1, 100])
async def test_use_that_the_one_behind_already_saw_is_not_the_new_workload(
    replica, monkeypatch, wide
):
    monkeypatch.setattr(rehearsal, "WIDE_HOLDS", wide)
    ahead = await replica(machine("a"), machine("b"))
    behind = await replica(machine("a", 8), machine("b", 8, pod("old", 8, of="s")))
    for key in "rs":
        await ahead.reserve(key)
    await ahead.call("confirm")
    await behind.update(machine("a", 8, cpu_used=1))
    await behind.put(machine("a"), machine("b"))
    assert behind.free == 0
    await behind.update(machine("a", 8))
    assert (behind.state(), behind.state("s")) == ("HANDED_OVER", "HELD")


async def test_two_that_gave_one_hold_to_different_pods_count_both(replica):
    one, other = [await replica(machine("a"), machine("b")) for _ in range(2)]
    await one.reserve(replicas=2)
    for server, name in (one, "p"), (other, "q"):
        await server.update(machine("elsewhere", 8, pod(name, 8)))
    for server in one, other:
        await server.update(remove=["elsewhere"])
        await tell_others(server)
    late = await replica(machine("a"), machine("b"))
    assert [server.state() for server in (one, other, late)] == ["HANDED_OVER"] * 3


async def test_a_step_of_an_earlier_reservation_of_the_id_takes_nothing(replica):
    server = await replica(machine("a"))
    await server.reserve()
    for claims in [pod("p", 8)], []:
        await server.update(machine("a", 8 * len(claims), *claims))
    await tell_others(server)
    store = server.clusters.store
    steps = {key: value for key, value in store.values.items() if key.startswith("progress/")}
    await server.call("release")
    await server.reserve()
    await store.commit(Commit("default", steps), 0)
    assert (len(steps), server.state()) == (1, "HELD")


async def from_another(server, name, step=None, **fields):
    """The store hands back a step of "r" that another server wrote or, with neither, removed."""
    if fields:
        step = Progress(create_time=server.reservations.stored["r"].create_time, **fields)
    values = {f"progress/r {name}": step and step.SerializeToString()}
    await server.clusters.store.commit(Commit("default", values), 0)


def owed_in_the_end(server, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(time, "monotonic", lambda: float("inf"))
        return [name for _, name in server.reservations.owed().progress]


async def test_a_step_that_the_store_has_lost_is_owed_again(replica, monkeypatch):
    server = await replica(machine("a"))
    await server.reserve(ttl={"seconds": 9999})
    await server.update(machine("a", 8, pod("p", 8)))
    await from_another(server, "pod 1 p", server.reservations.holdings["r"].steps["pod 1 p"])
    assert owed_in_the_end(server, monkeypatch) == []
    for name in "pod 1 never", "pod 1 p":
        await from_another(server, name)
    assert not server.reservations.owed(), "others may not have seen the pod yet"
    assert owed_in_the_end(server, monkeypatch) == ["pod 1 p"]


async def test_the_end_of_a_pod_is_owed_until_the_store_has_it(replica, monkeypatch):
    server, claim = await replica(machine("a")), {"unit_id": 1, "pod": "p", "node": "a"}
    await server.reserve()
    for claims in [pod("p", 8)], []:
        await server.update(machine("a", 8 * len(claims), *claims))
    for ended, owed in (False, ["pod 1 p"]), (True, []):
        await from_another(server, "pod 1 p", claim=claim, ended=ended)
        assert owed_in_the_end(server, monkeypatch) == owed


async def test_a_pod_that_a_lagging_replica_has_yet_to_see_has_not_ended(replica):
    server = await replica(machine("a"))
    await server.reserve()
    await from_another(server, "pod 1 p", claim={"unit_id": 1, "pod": "p", "node": "a"})
    assert (server.state(), list(server.reservations.current["r"].ended_claims)) == (
        "HANDED_OVER",
        [],
    )


@pytest.mark.parametrize(("fed", "ended"), [(True, []), (False, ["p"])])
async def test_a_stored_pod_has_ended_only_if_the_nodes_are_in_view(tmp_path, fed, ended):
    async with running(data=tmp_path, fed=fed) as server:
        await server.put(machine("a"))
        await server.reserve()
        store, made = server.clusters.store, server.reservations.stored["r"].create_time
        step = Progress(create_time=made, claim={"unit_id": 1, "pod": "p", "node": "a"})
        values = {"progress/r pod 1 p": step.SerializeToString()}
        await store.commit(Commit("default", values), store.version("default"))
    async with running(data=tmp_path, fed=fed) as server:
        assert [each.pod for each in server.reservations.current["r"].ended_claims] == ended


async def test_a_step_that_fits_no_hold_changes_nothing(replica):
    server = await replica(machine("a"))
    made = (await server.reserve()).reservation
    await from_another(server, "hold 1", hold=1, risen=["pods"])
    for hold in 0, 1:
        other_unit = {"unit_id": 2, "pod": f"p{hold}", "node": "a"}
        await from_another(
            server, f"pod 2 p{hold}", hold=hold, claim=other_unit, amounts={"GPUs": 8}
        )
    assert server.reservations.current["r"] == made


async def test_what_has_risen_here_and_what_has_elsewhere_add_up(replica):
    server = await replica(machine("a"))
    await server.reserve(cpu="1")
    await server.call("confirm")
    await server.update(machine("a", 8))
    await from_another(server, "hold 0", risen=["cpu"])
    (hold,) = server.reservations.current["r"].holds
    assert (hold.each.gpus, hold.each.cpu_millis) == (0, 0)


async def test_a_pod_bound_since_a_reservation_was_made_takes_over_where_it_is_seen_first(replica):
    later = pod("p", 8, bind_time={"seconds": int(time.time()) + 3600})
    ahead, behind = await replica(machine("a", 8, later)), await replica(machine("a"))
    await behind.reserve()
    assert (ahead.state(), behind.state()) == ("HANDED_OVER", "HELD")


async def test_earlier_use_that_ends_before_the_confirmation_is_no_longer_discounted(replica):
    ahead, behind = await replica(machine("a")), await replica(machine("a", 8))
    await ahead.reserve()
    await behind.update(machine("a"))
    await behind.update(machine("a", 8))
    await ahead.call("confirm")
    assert behind.state() == "HANDED_OVER"


async def test_others_are_told_of_a_rise_only_once_all_of_it_is_over(replica):
    server = await replica(machine("a"))
    await server.reserve(cpu="1")
    await server.call("confirm")
    for gpus, cpus, owed in (8, 1, False), (8, 0, False), (0, 0, True):
        await server.update(machine("a", gpus, cpu_used=cpus))
        assert bool(server.reservations.owed()) == owed


async def test_a_pod_that_has_ended_is_told_of_before_an_earlier_one_that_runs(replica):
    server = await replica(machine("a"))
    await server.reserve(gpu=4, replicas=2)
    for names in "p", "pq", "p":
        await server.update(machine("a", 4 * len(names), *(pod(name, 4) for name in names)))
    assert list(server.reservations.owed().progress) == [("r", "pod 1 q")]


async def test_one_made_again_on_the_same_nodes_starts_with_no_steps(replica):
    server = await replica(machine("a"))
    again = (await server.reserve()).reservation
    for claims in [pod("p", 8)], []:
        await server.update(machine("a", 8 * len(claims), *claims))
    again.create_time.seconds += 1
    values = {"reservation/r": again.SerializeToString()}
    await server.clusters.store.commit(Commit("default", values), 0)
    assert server.state() == "HELD"
