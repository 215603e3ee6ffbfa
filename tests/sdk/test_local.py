"""`Client.local`. test_end_to_end.py also runs its calls, reservations and mirrors on it."""

import asyncio
import gc
import gzip
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import pytest
import yaml

import rackfit
from rackfit_server.answers.answerer import Answerer
from rackfit_server.local import opening
from tests.sdk.rigs import eventually
from tests.support.build import cluster, node
from tests.support.outside import ROOT

CLUSTER = ROOT / "examples/cluster.yaml"
FITS = rackfit.VERDICT_FITS


def services():
    return sum(thread.name == "rackfit-local" for thread in threading.enumerate())


def test_it_answers_with_no_socket_and_no_file_and_lets_a_program_end(tmp_path):
    program = f"""
import os, pathlib, rackfit
client = rackfit.Client.local(inventory={str(CLUSTER)!r})
print(client.reserve("job", pathlib.Path({str(ROOT / "examples/job.yaml")!r})).fit.verdict)
next(client.watch())
print(any("socket" in str(fd.resolve()) for fd in pathlib.Path("/proc/self/fd").iterdir()))
if not os.fork():
    try:
        client.get_cluster()
    except rackfit.UnavailableError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
    done = subprocess.run(
        [sys.executable, "-uW", "ignore::DeprecationWarning", "-c", program],
        env={**os.environ, "XDG_DATA_HOME": str(tmp_path)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    assert (done.returncode, done.stderr) == (0, "")
    verdict, sockets, forked = done.stdout.splitlines()
    assert (verdict, sockets, list(tmp_path.iterdir())) == (str(FITS), "False", [])
    assert "fork" in forked


def test_every_form_of_inventory_gives_the_same_cluster():
    from rackfit_proto.dataclass.akash.inventory.v1 import Cluster

    with rackfit.Client.local(CLUSTER) as client:
        snapshot = client.get_cluster()
    forms = {
        "str": str(CLUSTER),
        "bytes": CLUSTER.read_bytes(),
        "gzip": gzip.compress(CLUSTER.read_bytes()),
        "dict": yaml.safe_load(CLUSTER.read_text()),
        "message": snapshot.cluster,
        "snapshot": snapshot,
        "dataclass": Cluster.parse(snapshot.cluster.SerializeToString()),
    }
    with rackfit.Client.local(clusters=forms) as client:
        assert all(client.get_cluster(name).cluster == snapshot.cluster for name in forms)
        assert client.screen(gpu=8).groups[0].fitting == sorted(forms)


def test_writes_reach_neither_the_file_nor_another_client():
    before = CLUSTER.read_bytes()
    with (
        rackfit.Client.local(CLUSTER, cluster_name="lab") as one,
        rackfit.Client.local(CLUSTER) as other,
    ):
        assert one.update_nodes(remove="h100-1").cluster_name == "lab"
        one.reserve("job", gpu=8)
        assert [each.get_cluster().free().gpus for each in (one, other)] == [6, 22]
    assert CLUSTER.read_bytes() == before


def test_a_dump_with_no_pods_is_idle_only_if_the_caller_says_so():
    dump = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}
    dump["status"] = {"allocatable": {"cpu": "8", "memory": "8Gi", "pods": "9"}}
    for idle, verdict in (False, rackfit.VERDICT_UNDECIDED), (True, FITS):
        with rackfit.Client.local(dump, assume_empty=idle) as client:
            assert client.fit(cpu=1).groups[0].verdict == verdict


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"inventory": "missing.yaml"}, "missing.yaml: cannot be read"),
        ({"inventory": "nodes:\n- name: a"}, "a str is a path"),
        ({"inventory": {"nodes": [{"name": "a"}, {"name": "a"}]}}, "inventory: .*nodes"),
        ({"inventory": 7}, "inventory: .* int"),
        ({"clusters": {"a b": CLUSTER}}, "cluster_name"),
        ({"inventory": CLUSTER, "clusters": {"default": CLUSTER}}, "both give"),
    ],
)
def test_a_bad_inventory_is_refused_and_leaves_no_thread(given, words):
    before = services()
    with pytest.raises(rackfit.InvalidRequestError, match=words):
        rackfit.Client.local(**given)
    assert services() <= before


async def test_both_kinds_work_inside_a_running_loop():
    with rackfit.Client.local(CLUSTER) as blocking:
        expected = blocking.fit(gpu=8, replicas=2).groups
    async with (
        rackfit.AsyncClient.local(CLUSTER) as client,
        aclosing(client.watch_clusters()) as totals,
    ):
        assert (await client.fit(gpu=8, replicas=2)).groups == expected
        assert (await anext(totals)).clusters[0].free.gpus == 22
        replies = await asyncio.gather(*(client.reserve(f"job-{n}", gpu=8) for n in range(6)))
        assert [reply.fit.verdict for reply in replies].count(FITS) == 2
        async for event in totals:
            if event.clusters and event.clusters[0].free.gpus == 6:
                break


async def test_an_async_client_reads_while_the_loop_runs(tmp_path, monkeypatch):
    go_on, read = threading.Event(), opening.read_inventory
    monkeypatch.setattr(opening, "read_inventory", lambda *args: go_on.wait(60) and read(*args))
    client = rackfit.AsyncClient.local(CLUSTER, timeout=120)
    early = asyncio.ensure_future(client.get_cluster())
    await asyncio.sleep(0.01)
    assert not early.done()
    go_on.set()
    async with client:
        assert (await early).free().gpus == 22

    before = services()
    unentered = rackfit.AsyncClient.local(tmp_path / "missing.yaml")
    for _ in range(2):
        with pytest.raises(rackfit.InvalidRequestError, match="missing"):
            await unentered.list_clusters()
    with pytest.raises(rackfit.InvalidRequestError, match="missing"):
        await unentered.__aenter__()
    await rackfit.AsyncClient.local(CLUSTER).close()
    assert services() <= before


def test_racing_threads_never_oversell_and_holds_expire():
    with rackfit.Client.local(cluster(node("a", gpu=8))) as client, ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda n: client.reserve(f"job-{n}", gpu=1), range(24)))
        assert [reply.fit.verdict for reply in replies].count(FITS) == 8
        with client.mirror() as mirror:
            client.renew(client.list_reservations()[0].reservation_id, ttl=1)
            mirror.wait(lambda: mirror.snapshot().free().gpus == 1)


def test_closing_ends_a_waiting_watch_and_later_calls(connect):
    client = connect.local(CLUSTER)
    with client.watch() as events, ThreadPoolExecutor(1) as pool:
        while not next(events).chunk.last:
            pass
        waiting = pool.submit(next, events)
        time.sleep(0.02)
        client.close()
        assert "the client is closed" in str(waiting.exception(4))
    with pytest.raises(rackfit.RackfitError, match="the client is closed"):
        client.fit(cpu=1)


def test_leaving_a_watch_ends_the_thread_that_reads_it():
    with rackfit.Client.local(CLUSTER) as client, ThreadPoolExecutor(1) as pool:
        with client.watch() as events:
            while not next(events).chunk.last:
                pass
            reading = pool.submit(list, events)
            time.sleep(0.02)
        assert not any(event.HasField("delta") for event in reading.result(60))


def test_closing_in_the_middle_of_calls_gives_each_the_same_error(caplog):
    def use(client):
        with pytest.raises(rackfit.RackfitError, match="the client is closed"):  # noqa: PT012
            while client.fit(gpu=1):
                with client.watch() as events:
                    next(events)

    with ThreadPoolExecutor(3) as pool:
        for round_ in range(15):
            with rackfit.Client.local(CLUSTER) as client:
                users = pool.map(use, [client] * 3, timeout=30)
                time.sleep(round_ / 2000)
            list(users)
    assert [each for each in caplog.records if each.levelname == "ERROR"] == []


def test_a_client_that_is_dropped_stops():
    gc.collect()
    before = services()
    rackfit.Client.local(CLUSTER).get_cluster()
    gc.collect()
    eventually(lambda: services() <= before)


def test_a_deadline_cancels_the_call_and_a_bug_shows_its_cause(connect, monkeypatch):
    cancelled = threading.Event()

    async def fit(answerer, request, deadline):
        try:
            await asyncio.sleep(60 / request.demand.units[0].gpu)
        except asyncio.CancelledError:
            cancelled.set()
            raise

    monkeypatch.setattr(Answerer, "fit", fit)
    client = connect.local(CLUSTER)
    with pytest.raises(rackfit.DeadlineExceededError):
        client.fit(gpu=1, timeout=0.3)
    assert cancelled.wait(10)
    with pytest.raises(rackfit.RackfitError) as caught:
        client.fit(gpu=0)
    assert (caught.value.code, type(caught.value.__cause__)) == ("INTERNAL", ZeroDivisionError)
