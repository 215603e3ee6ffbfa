"""One real server, set up by a config file, as its operator sees it."""

import json
import re
import shlex
import subprocess
import time
from urllib.request import ProxyHandler, build_opener

import grpc
import pytest
from prometheus_client.parser import text_string_to_metric_families

import rackfit
from rackfit_common import limits
from tests.serve.common import eventually, health, inventory_file, refused_start
from tests.support.outside import ROOT, program
from tests.support.seeds import only_in_ci
from tests.support.server import running_server

CONFIG = """
metrics: 127.0.0.1:0
log: {format: json}
clusters:
  lab:
    inventory: lab.json
    terms: {overcommit: {cpu: 2}}
  rack:
    agents: true
    terms: {overcommit: {memory: 3}}
"""
PING_SECONDS = 5.5
OPERATIONS = ROOT / "docs/operations.md"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("config")
    (folder / "rackfit.yaml").write_text(CONFIG)
    inventory_file(folder / "lab.json", "a", "b")
    other = inventory_file(folder / "other.json", "c")
    with running_server("--config", folder / "rackfit.yaml", "-i", f"other={other}") as running:
        yield running


@pytest.fixture(scope="module", autouse=True)
def idle_stream(server):
    """Opened first and looked at last, so that the other tests fill the wait."""
    options = {
        "grpc.keepalive_time_ms": int(PING_SECONDS * 1000),
        "grpc.http2.max_pings_without_data": 0,
        "grpc.use_local_subchannel_pool": 1,
    }
    with grpc.insecure_channel(server.address, list(options.items())) as channel:
        open_stream = channel.unary_stream("/akash.inventory.v1.ClusterRPC/StreamCluster")
        stream = open_stream(b"", metadata=[("rackfit-cluster", "other")])
        next(stream)
        yield stream, time.monotonic()


@pytest.fixture
def client(server):
    with rackfit.Client(server.address) as client:
        yield client


def grpcurl(server, *args, data=None):
    command = [program("grpcurl"), "-plaintext", *(["-d", json.dumps(data)] if data else [])]
    done = subprocess.run([*command, server.address, *args], capture_output=True, text=True)
    return done.stdout + done.stderr


def scrape(server):
    address = server.wait_for(r'"metrics port open".*"address": "(.*?)"')[1]
    with build_opener(ProxyHandler({})).open(f"http://{address}/metrics") as page:
        families = text_string_to_metric_families(page.read().decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_ready_means_serving(server):
    assert health(server.address) == "SERVING"
    assert health(server.address, "akash.provider.v1.ProviderRPC") == "SERVING"


def test_clusters_come_from_the_file_and_the_flags_with_their_terms(client):
    names = [each.header.cluster_name for each in client.list_clusters().clusters]
    assert names == ["lab", "other", "rack"]
    verdicts = [client.fit(cluster_name=name, cpu=12).groups[0].verdict for name in names[:2]]
    assert verdicts == [rackfit.VERDICT_FITS, rackfit.VERDICT_NO_FIT]


def test_agents_feed_the_cluster_that_is_set_aside_for_them(client):
    assert client.get_cluster("rack").info.source.stale
    assert client.report_node(rackfit.Node(name="n1"), cluster_name="rack") == 30
    info = client.get_cluster("rack").info
    assert (info.source.stale, info.terms.overcommit.memory) == (False, 3)


def test_the_commands_that_it_suggests_work(server):
    suggested = [shlex.split(line) for line in re.findall(r"^  (\S.*)", server.log(), re.M)]
    assert len(suggested) >= 5
    for name, *args in suggested:
        if args[0] != "watch":
            command = [program(name) if name == "grpcurl" else name, *args]
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == (1 if "--gpu" in args else 0), done.stderr
            assert done.stdout


def test_grpcurl_lists_and_describes_every_service_and_method(server):
    services = grpcurl(server, "list").split()
    assert services == [
        "akash.inventory.v1.ClusterRPC",
        "akash.inventory.v1.NodeRPC",
        "akash.provider.v1.ProviderRPC",
        "grpc.health.v1.Health",
        "grpc.reflection.v1.ServerReflection",
        "grpc.reflection.v1alpha.ServerReflection",
        "rackfit.v1.InventoryService",
    ]
    for service in services:
        assert f"{service} is a service" in grpcurl(server, "describe", service)
        method = grpcurl(server, "list", service).split()[0]
        assert f"{method} is a method" in grpcurl(server, "describe", method)
    assert "is a field" in grpcurl(server, "describe", "rackfit.v1.FitRequest.sdl")
    assert "not found" in grpcurl(server, "describe", "rackfit.v1.InventoryService.Missing")
    assert "SERVING" in grpcurl(server, "grpc.health.v1.Health/Check")


def test_grpcurl_prints_the_field_at_fault(server):
    request = {"cluster_name": "lab", "demand": {"units": [{"cpu": "lots"}]}}
    printed = grpcurl(server, "rackfit.v1.InventoryService/Fit", data=request)
    assert "Code: InvalidArgument" in printed
    assert re.search(r'"field": ".*cpu"', printed)


def test_metrics_count_calls_and_state_and_hold_no_callers_text(server, client):
    fit = "rackfit.v1.InventoryService/Fit"
    before = scrape(server)
    client.fit(cluster_name="lab", cpu=1)
    with pytest.raises(rackfit.NotFoundError):
        client.fit(cluster_name="elsewhere", cpu=1)
    client.reserve("job", cluster_name="lab", memory="1Gi")
    after = scrape(server)

    def rise(*key):
        return after[key] - before.get(key, 0)

    assert rise("rackfit_calls_total", "OK", fit) == 1
    assert rise("rackfit_calls_total", "NOT_FOUND", fit) == 1
    assert rise("rackfit_call_seconds_count", fit) == 2
    assert rise("rackfit_reservations") == 1
    assert rise("rackfit_free", "memory_bytes") == -(2**30)
    assert after["rackfit_clusters", "file", "fresh"] == 2
    assert after["rackfit_serving",] == after["rackfit_watchers",] == 1
    assert not {"elsewhere", "job"} & {part for key in after for part in key}


def test_a_file_that_goes_bad_is_logged_and_counted(server, client):
    origin = client.get_cluster("lab").info.source.origin
    (ROOT / origin).write_text('{"nodes": [')
    eventually(lambda: scrape(server)["rackfit_clusters", "file", "error"] == 1)
    records = [json.loads(line) for line in server.log().splitlines() if line.startswith("{")]
    assert any(origin in each.get("error", "") for each in records if each["level"] == "warning")


def test_the_manual_states_every_limit():
    units = {"": 1, "s": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "days": 86400}
    rows = re.findall(r"\| ([\d,]+) ?(\w*) \| `([A-Z_]+)` \|$", OPERATIONS.read_text(), re.M)
    stated = {name: int(figure.replace(",", "")) * units[unit] for figure, unit, name in rows}
    assert stated == {name: value for name, value in vars(limits).items() if name.isupper()}


def test_a_busy_port_is_a_clear_error(server, tmp_path):
    for flag in ("--listen", "--metrics"):
        said = refused_start(tmp_path, flag, server.address)
        assert f"{flag}: cannot listen on {server.address}: Address already in use" in said


def test_a_second_server_cannot_share_the_data(server, tmp_path):
    assert str(server.data) in refused_start(tmp_path, "--data", server.data)


def test_a_bad_file_stops_the_start(tmp_path):
    (tmp_path / "bad.yaml").write_text("nodez: []")
    said = refused_start(tmp_path, "--inventory", tmp_path / "bad.yaml")
    assert re.search(r"bad.yaml.*nodez", said)
    assert not (tmp_path / "refused").exists()


@only_in_ci
def test_a_stream_stays_open_through_idle_pings(idle_stream):
    stream, opened = idle_stream
    # With gRPC's defaults, the server hangs up at the fourth.
    time.sleep(max(opened + 4.3 * PING_SECONDS - time.monotonic(), 0))
    assert stream.is_active()
