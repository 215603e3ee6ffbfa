"""Both clients, against a real server and in this process."""

import subprocess
import sys
from pathlib import Path

import pytest

import rackfit
from tests.sdk.rigs import Proxy, eventually, hang, scripted_server
from tests.support.build import cluster, group, node, pool, unit
from tests.support.seeds import only_in_ci
from tests.support.server import running_server

EXAMPLES = Path(__file__).parents[2] / "examples"
FITS, NO_FIT = rackfit.VERDICT_FITS, rackfit.VERDICT_NO_FIT


def verdict(response):
    return response.groups[0].verdict


def test_every_way_of_asking(client):
    lab = cluster(node("a", gpu=8), node("b", gpu=(8, 5)), beta3="1Ti")
    lab.nodes[0].capabilities.storage_classes.append("beta3")
    client.put_cluster(lab)
    sdl = (EXAMPLES / "web.yaml").read_text()
    for ask in (sdl, group(unit(gpu=8)), client.compile_sdl(sdl).group_specs[0]):
        assert verdict(client.fit(ask)) == FITS
    assert verdict(client.fit(gpu=8, gpu_model="h100", drain="a")) == NO_FIT
    assert verdict(client.fit(gpu=8, devices=rackfit.DeviceFilter(deny_types="H100"))) == NO_FIT
    assert verdict(client.fit(gpu=1, cluster=rackfit.Cluster())) == NO_FIT

    advice = client.advise(gpu=4, replicas=3).groups[0]
    assert (advice.fit.verdict, advice.headroom[0].replicas.most) == (NO_FIT, 2)
    assert {verdict(client.fit(each.group_spec)) for each in advice.suggestions} == {FITS}

    screened = client.screen(gpu=8, explain=client.cluster_name).groups[0]
    assert client.cluster_name in screened.fitting
    assert screened.explained[client.cluster_name].placements[0].node == "a"

    good, bad = client.fit_batch([rackfit.fit_request(gpu=8), rackfit.fit_request(cpu="lots")])
    assert verdict(good) == FITS
    assert isinstance(bad, rackfit.InvalidRequestError)


def test_a_reservation_from_start_to_end(client):
    client.put_cluster(cluster(node("a", gpu=8)))
    made = client.reserve("job", gpu=2, replicas=3, ttl=60).reservation
    assert client.reserve("more", gpu=3).fit.verdict == NO_FIT
    with pytest.raises(rackfit.AlreadyExistsError):
        client.reserve("job", gpu=1)
    assert client.list_reservations() == [client.get_reservation("job")] == [made]

    snapshot = client.get_cluster()
    assert (snapshot.free().gpus, snapshot.free(reservations=False).gpus) == (2, 8)
    assert rackfit.node_usage(client.query_node()).gpu.free == 2
    assert client.get_status().cluster.inventory.cluster == client.query_cluster()
    assert client.put_cluster(snapshot) == snapshot.header
    summaries = {each.header.cluster_name: each for each in client.list_clusters().clusters}
    assert summaries[client.cluster_name].free == snapshot.free()

    assert client.renew("job", ttl=600).expire_time.seconds > made.expire_time.seconds + 500
    assert client.confirm("job").state == rackfit.ReservationState.RESERVATION_STATE_CONFIRMED
    assert (client.release("job"), client.release("job")) == (True, False)


def test_a_bad_put_names_its_field(client):
    with pytest.raises(rackfit.InvalidRequestError) as caught:
        client.put_cluster(cluster(node("a"), node("b", cpu="many")))
    assert "nodes[1]" in caught.value.violations[0].field
    with pytest.raises(rackfit.NotFoundError):
        client.get_cluster()


def test_a_size_that_lost_its_unit_is_refused_and_a_count_of_bytes_is_not(client):
    client.put_cluster(cluster(node("a", memory="16Gi")))
    for slip in "16", 16, 0.5, " 65536 ", "1e3", 2**20 - 1:
        with pytest.raises(rackfit.InvalidRequestError, match="give a unit") as caught:
            client.reserve("job", memory=slip)
        assert caught.value.violations[0].field == "demand.units[0].memory"
    with pytest.raises(rackfit.InvalidRequestError, match="hugepages"):
        client.fit(resources={"hugepages-2Mi": 4})
    for size in 0, "16B", "1k", 2**20, 2**34:
        assert verdict(client.fit(memory=size)) == FITS
    assert verdict(client.fit(memory=2**34 + 1)) == NO_FIT
    assert verdict(client.fit(resources={"example.com/widget": 4})) == NO_FIT


def test_an_agent_report(client):
    assert client.report_node(node("a")) > 0
    assert list(client.get_cluster().nodes) == ["a"]


def test_a_mirror_follows_every_kind_of_change_until_the_cluster_is_deleted(client):
    client.put_cluster(cluster(node("a", gpu=8), node("b"), fast="1Ti"))
    cordoned = rackfit.NodeDetail(node="c", out_of_service={})
    changes = []
    with client.mirror(on_change=changes.append) as mirror:
        for write in (
            lambda: client.update_nodes([node("c")], details=[cordoned], remove="b"),
            lambda: client.update_nodes([node("c", cpu=None)], storage=[pool("slow", 1)]),
            lambda: client.reserve("job", gpu=1).header,
            lambda: client.put_cluster(cluster(node("c"), node("a", gpu=8))),
        ):
            mirror.wait(write())
            assert mirror.snapshot() == client.get_cluster()
        assert list(mirror.snapshot("a").nodes) == ["a"]
        client.delete_cluster(client.cluster_name, force=True)
        with pytest.raises(rackfit.NotFoundError):
            mirror.wait(lambda: False)
    assert changes[0].reset
    assert (changes[1].nodes, changes[1].removed_nodes) == (("c",), ("b",))
    assert changes[2].pools
    assert changes[3].reservations == ("job",)


def test_a_mirror_notices_a_dead_stream_and_resumes(connect, remote, server):
    remote.put_cluster(cluster(node("a")))
    changes = []
    with Proxy(server.address) as proxy:
        far = connect(proxy.address, cluster_name=remote.cluster_name, timeout=2)
        with far.mirror(heartbeat=0.1, wait=20, on_change=changes.append) as mirror:
            proxy.freeze()
            header = remote.update_nodes([node("b")])
            eventually(lambda: not mirror.connected)
            assert "sent nothing" in str(mirror.error)
            assert list(mirror.snapshot().nodes) == ["a"]
            proxy.thaw()
            mirror.wait(header, timeout=20)
            assert mirror.snapshot() == remote.get_cluster()
    assert [change.reset for change in changes] == [True, False]


def test_a_hanging_replica_is_passed_for_a_real_one(connect, remote, server):
    remote.put_cluster(cluster(node("a")))
    with scripted_server(GetCluster=hang) as hanging:
        both = connect([hanging, server.address], cluster_name=remote.cluster_name, timeout=2)
        assert both.get_cluster() == remote.get_cluster()


def test_across_a_restart_a_pushed_cluster_resumes_and_a_file_resets(connect, tmp_path):
    file = tmp_path / "cluster.json"
    file.write_text('{"nodes": [{"name": "before"}]}')
    flags, data = ("--inventory", f"file={file}"), tmp_path / "data"
    of_pushed, of_file = [], []
    with running_server(*flags, data=data, ready=False) as first:
        client = connect(first.address)
        client.put_cluster(cluster(node("a")), cluster_name="pushed")
        with (
            client.mirror("pushed", on_change=of_pushed.append) as pushed,
            client.mirror("file", on_change=of_file.append) as filed,
        ):
            first.stop()
            eventually(lambda: not pushed.connected and not filed.connected)
            file.write_text('{"nodes": [{"name": "after"}]}')
            with running_server(*flags, "--listen", first.address, data=data, ready=False):
                eventually(lambda: pushed.connected)
                pushed.wait(client.update_nodes([node("b")], cluster_name="pushed"))
                assert pushed.snapshot() == client.get_cluster("pushed")
                eventually(lambda: list(filed.snapshot().nodes) == ["after"])
    assert [change.reset for change in of_pushed] == [True, False]
    assert of_file[1].reset


@only_in_ci
def test_fifty_thousand_nodes(server):
    large = cluster(*[node("", gpu=1)] * 50_000)
    for number, each in enumerate(large.nodes):
        each.name = f"node-{number}"
    assert large.ByteSize() > 4 * 2**20
    with rackfit.Client(server.address, cluster_name="large") as client:
        header = client.put_cluster(large)
        snapshot = client.get_cluster()
        same = snapshot.cluster == client.query_cluster() == large
        client.delete_cluster("large")
    assert same
    assert snapshot.header == header


def test_a_cluster_of_several_pages_is_read_whole(client):
    padding = "x" * 200
    paged = cluster(*(node(f"{padding}{n}", cpu=1) for n in range(5000)), fast="1Ti")
    client.put_cluster(paged, details=[rackfit.NodeDetail(node=paged.nodes[-1].name, pool="p")])
    header = client.reserve("job", cpu=1).header
    snapshot = client.get_cluster()
    client.delete_cluster(client.cluster_name, force=True)
    assert (snapshot.header, list(snapshot.reservations)) == (header, ["job"])
    assert [detail.pool for detail in snapshot.details.values()] == ["p"]
    same = snapshot.cluster == paged
    assert same


@pytest.mark.parametrize(
    ("name", "last_line"),
    [("ask", "  try: "), ("reserve", "with 2 reserved: 14"), ("push", "free GPUs: 5")],
)
def test_examples(server, name, last_line):
    with rackfit.Client(server.address) as client:
        client.put_cluster(cluster(node("a", gpu=8), node("b", gpu=8)))
    command = [sys.executable, EXAMPLES / f"{name}.py", server.address]
    assert subprocess.check_output(command, text=True).splitlines()[-1].startswith(last_line)
