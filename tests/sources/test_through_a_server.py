"""The sources, fed into real servers."""

import json
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

import grpc
import pytest

import rackfit
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Cluster
from rackfit_proto.rackfit.v1.cluster_pb2 import OUT_OF_SERVICE_CAUSE_STALE
from tests.sources.samples import CLUSTER, node
from tests.support.seeds import only_in_ci
from tests.support.server import RACKFIT, running_server


@pytest.fixture(scope="module")
def inventory(tmp_path_factory):
    path = tmp_path_factory.mktemp("inventory") / "cluster.json"
    path.write_text(json.dumps(CLUSTER))
    return path


@pytest.fixture(scope="module")
def server(inventory):
    flags = "--inventory", f"file={inventory}", "--stale-after", "3"
    with running_server(*flags, ready=False) as started:
        yield started


def snapshot_when(address, name, condition):
    deadline = time.monotonic() + 60
    with rackfit.Client(address, cluster_name=name) as client:
        while time.monotonic() < deadline:
            with suppress(rackfit.NotFoundError):
                if condition(snapshot := client.get_cluster()):
                    return snapshot
            time.sleep(0.05)
        raise AssertionError(f"it never happened: {client.get_cluster()}")


def akash_bytes(address, name):
    with grpc.insecure_channel(address) as channel:
        query = channel.unary_unary("/akash.inventory.v1.ClusterRPC/QueryCluster")
        return query(b"", timeout=10, metadata=[("rackfit-cluster", name)])


@contextmanager
def agent(*args):
    process = subprocess.Popen([RACKFIT, "agent", *args], stdout=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def test_a_follower_does_not_sell_what_its_source_may(server):
    with running_server("--follow", f"{server.address}?cluster=file") as follower:
        snapshot_when(follower.address, "default", lambda snapshot: not snapshot.stale)
        with (
            rackfit.Client(follower.address) as client,
            pytest.raises(rackfit.FailedPreconditionError, match=f"reserve at {server.address}"),
        ):
            client.reserve("job", cpu="1m")


def test_a_file_is_reloaded_and_a_bad_one_is_reported(server, inventory):
    inventory.write_text('{"nodes": [')
    kept = snapshot_when(server.address, "file", lambda seen: seen.info.source.last_error)
    assert (kept.cluster, kept.stale) == (Cluster(**CLUSTER), False)
    inventory.write_text(json.dumps({"nodes": [node("c")]}))
    fresh = snapshot_when(server.address, "file", lambda seen: list(seen.nodes) == ["c"])
    assert fresh.info.source.last_error == ""


def test_one_rackfit_follows_another_and_holds_the_same_bytes():
    odd = {"name": "odd", "resources": {"cpu": {}, "rdma": {"allocatable": {}}}}
    cluster = Cluster(nodes=[*CLUSTER["nodes"], odd], storage=CLUSTER["storage"])
    cluster.nodes[0].MergeFromString(b"\x7a\x03new")
    services = ("operator", "provider")
    with ExitStack() as stack:
        first = stack.enter_context(running_server(ready=False))
        follow = [f"--follow={s}={first.address}?cluster=eu&service={s}" for s in services]
        second = stack.enter_context(running_server(*follow, "--stale-after", "1", ready=False))
        client = stack.enter_context(rackfit.Client(first.address, cluster_name="eu"))
        for name in ("before", "after"):
            cluster.nodes[1].name = name
            client.put_cluster(cluster)
            for service in services:
                snapshot_when(second.address, service, lambda seen: seen.cluster == cluster)
                assert akash_bytes(second.address, service) == cluster.SerializeToString()
        first.stop()
        for service in services:
            lost = snapshot_when(second.address, service, lambda seen: seen.stale)
            assert lost.cluster == cluster
            assert "UNAVAILABLE" in lost.info.source.last_error


@only_in_ci
def test_agents_make_a_cluster_and_go_stale(server):
    def quiet(seen):
        details = seen.details.values()
        return [d.node for d in details if d.out_of_service.cause == OUT_OF_SERVICE_CAUSE_STALE]

    common = "--server", server.address, "--cluster", "racks"
    with agent(*common, "--name", "a") as a, agent(*common, "--name", "b") as b:
        both = snapshot_when(server.address, "racks", lambda seen: len(seen.nodes) == 2)
        assert both.usage("a").cpu.free >= 1000
        b.send_signal(signal.SIGTERM)
        assert b.wait(30) == 0
        snapshot_when(server.address, "racks", lambda seen: quiet(seen) == ["b"] and not seen.stale)
        a.kill()
        lost = snapshot_when(server.address, "racks", lambda seen: seen.stale)
        assert (sorted(lost.nodes), quiet(lost)) == (["a", "b"], ["b"])


@only_in_ci
def test_an_agent_reports_to_every_server_and_outlasts_one(server):
    with running_server(ready=False) as other:
        address = other.address
    with agent("--server", address, "--server", server.address, "--cluster", "two", "--name", "n"):
        snapshot_when(server.address, "two", lambda seen: "n" in seen.nodes)
        with running_server("--listen", address, ready=False):
            snapshot_when(address, "two", lambda seen: "n" in seen.nodes)


def test_an_agent_cannot_report_into_a_files_cluster(server):
    command = [RACKFIT, "agent", "--once", "--server", server.address, "--cluster"]
    refused = subprocess.run([*command, "file"], capture_output=True, text=True, check=False)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "has one source" in refused.stderr
    assert subprocess.run([*command, "once"], capture_output=True, check=False).returncode == 0


@only_in_ci
def test_clusters_come_and_go_with_a_folders_files(tmp_path):
    def save(name, text=None):
        (tmp_path / name).write_text(text or json.dumps(CLUSTER))

    def until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    def names():
        return [each.header.cluster_name for each in client.list_clusters().clusters]

    save("a.json"), save("b.json")
    with (
        running_server("--inventory", tmp_path, ready=False) as server,
        rackfit.Client(server.address) as client,
    ):
        save("c.json", '{"nodes": [')
        server.wait_for("not reloaded")
        assert names() == ["a", "b"]
        save("c.json")
        until(lambda: names() == ["a", "b", "c"])
        (tmp_path / "a.json").unlink()
        until(lambda: names() == ["b", "c"])
        with running_server("--follow", server.address, ready=False) as follower:
            lost = snapshot_when(follower.address, "default", lambda s: "NOT_FOUND" in str(s.info))
        assert "end the address with ?cluster=NAME" in lost.info.source.last_error
