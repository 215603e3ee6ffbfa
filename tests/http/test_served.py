"""A real server's HTTP port, through curl, buf's Connect client and plain HTTP."""

import base64
import gzip
import json
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from subprocess import PIPE
from urllib.request import urlopen

import grpc
import pytest
from google.protobuf import json_format
from google.rpc.error_details_pb2 import BadRequest

import rackfit
from rackfit_common import limits
from rackfit_common.reading.messages import to_message
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Cluster
from rackfit_proto.rackfit.v1 import service_pb2 as pb
from rackfit_server.web import limits as web_limits
from tests.docs.test_docs import commands
from tests.http.common import (
    JSON,
    ONE_CPU,
    OURS,
    call,
    connect,
    curl,
    ending,
    envelope,
    get_path,
    send,
    stream,
)
from tests.serve.common import eventually
from tests.support import build
from tests.support.browser import chromium
from tests.support.outside import ROOT, npm_project, program
from tests.support.seeds import only_in_ci
from tests.support.server import running_server
from tests.wire import shapes

BUF = Path(sys.executable).with_name("buf")
METHODS = pb.DESCRIPTOR.services_by_name["InventoryService"].methods


@pytest.fixture(scope="module")
def server():
    flags = "--http", "127.0.0.1:0", "--http-host", "GPUs.example.com", "--metrics", "127.0.0.1:0"
    with running_server("--example", *flags) as running:
        yield running
        assert " ERROR " not in running.log()


@pytest.fixture(scope="module")
def client(server):
    with rackfit.Client(server.address) as connected:
        yield connected


def metric(server, name):
    address = server.wait_for(r"metrics port open address=(\S+)")[1]
    found = re.search(
        rf"^{re.escape(name)} (\S+)", urlopen(f"http://{address}").read().decode(), re.M
    )
    return float(found[1]) if found else 0


@pytest.mark.parametrize(
    ("page", "words"),
    [
        ("README.md", ["VERDICT_FITS"]),
        ("docs/http.md", ["VERDICT_FITS", '"clusters"', '"reset"', '"model_id"']),
    ],
)
def test_the_manuals_curl_commands(server, page, words):
    found = [line for line in commands(page, ("curl", "printf")) if "127.0.0.1:8080" in line]
    for command, expected in zip(found, words, strict=True):
        command = command.replace("http://", "").replace("127.0.0.1:8080", server.url)
        command = command.replace("curl", f"{program('curl')} --noproxy '*'")
        stop = " -H 'Connect-Timeout-Ms: 300'" if "Watch" in command else ""
        done = subprocess.run(command.split("#")[0] + stop, shell=True, capture_output=True)
        assert expected.encode() in done.stdout, done


def test_the_command_that_the_server_suggests(server):
    command = server.wait_for(r"^  curl (.*)")[1]
    done = subprocess.run(
        f"{program('curl')} --noproxy '*' {command}", shell=True, capture_output=True
    )
    assert json.loads(done.stdout)["groups"][0]["verdict"] == "VERDICT_FITS"


def test_curl_uploads_a_large_cluster_and_takes_it_back_gzipped(server, client, tmp_path):
    cluster = build.cluster(*(build.node(f"n-{index}", gpu=8) for index in range(1000)))
    file = tmp_path / "put.json"
    file.write_text(
        json_format.MessageToJson(pb.PutClusterRequest(cluster_name="big", cluster=cluster))
    )
    put = curl("-v", "--json", f"@{file}", server.url + OURS + "PutCluster")
    assert b"< HTTP/1.1 100 Continue" in put.stderr
    assert client.query_cluster(cluster_name="big") == cluster
    url = f"{server.url}/akash.inventory.v1.ClusterRPC/QueryCluster"
    got = curl("-v", "--compressed", "-H", "rackfit-cluster: big", "--json", "{}", url)
    assert b"< Content-Encoding: gzip" in got.stderr
    assert json_format.Parse(got.stdout, Cluster()) == cluster
    client.delete_cluster("big")


@pytest.mark.parametrize(
    "flags", [["--http2"], ["--http1.0"], ["-H", "Transfer-Encoding: chunked"]]
)
def test_other_ways_that_clients_send(server, flags):
    done = curl(*flags, "--json", json.dumps(ONE_CPU), server.url + OURS + "Fit")
    assert json.loads(done.stdout)["groups"][0]["verdict"] == "VERDICT_FITS"


def test_connects_go_client(server, client):
    def buf(method, request):
        flags = ["--schema", ROOT, "--data", json.dumps(request), "--timeout", "60s"]
        command = [BUF, "curl", *flags, server.url + OURS + method]
        return subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True)

    assert json.loads(buf("Fit", ONE_CPU).communicate()[0]) == call(server, "Fit", ONE_CPU).json
    refused = json.loads(buf("Fit", {"demand": {"units": [{"cpu": "lots"}]}}).communicate()[1])
    assert refused["code"] == "invalid_argument"
    assert refused["details"][0]["type"] == "google.rpc.BadRequest"
    client.put_cluster(build.cluster(build.node("seen")), cluster_name="watched")
    watch = buf("Watch", {"clusterName": "watched"})
    assert any('"name": "seen"' in line for line in watch.stdout)
    client.delete_cluster("watched")
    assert json.loads(watch.communicate()[1])["code"] == "not_found"


@only_in_ci
def test_connects_javascript_client(server, client, tmp_path):
    subprocess.run([BUF, "build", ROOT, "--output", schema := tmp_path / "api.binpb"], check=True)
    printed = subprocess.check_output(
        [program("node"), "--input-type=module", "-", server.url, schema],
        input=Path(__file__).with_name("connect_client.mjs").read_bytes(),
        cwd=npm_project(),
    )
    assert json.loads(printed) == {
        "replicas": 1,
        "nodes": len(client.get_cluster().nodes),
        "unary": "NotFound",
        "events": ["reset", "chunk", "heartbeat"],
        "stream": ["InvalidArgument", "google.rpc.BadRequest"],
    }


@pytest.mark.parametrize(
    "method", [m for m in METHODS if not m.server_streaming], ids=lambda m: m.name
)
def test_every_unary_method_answers_as_it_does_over_grpc(server, method):
    """An empty request changes nothing: it is a read, or it is refused."""
    path = OURS + method.name
    as_json = call(server, method.name)
    as_proto = send(server, "POST", path, b"", {"Content-Type": "application/proto"})
    with grpc.insecure_channel(server.address) as channel:
        answer = channel.unary_unary(path).future(b"")
        if answer.exception():
            expected = {"code": answer.code().name.lower(), "message": answer.details()}
            assert expected.items() <= as_json.json.items() == as_proto.json.items()
            assert as_json.status == as_proto.status != 200
        else:
            kind = getattr(pb, method.output_type.name)
            assert as_proto.headers["Content-Type"] == "application/proto"
            assert kind.FromString(as_proto.body) == kind.FromString(answer.result())
            assert json_format.Parse(as_json.body, kind()) == kind.FromString(answer.result())


def test_absent_empty_and_zero_survive_a_put_a_get_and_a_watch(server, client):
    cluster = Cluster.FromString(shapes.CLUSTER)
    printed = json_format.MessageToDict(cluster)
    assert call(server, "PutCluster", {"clusterName": "shapes", "cluster": printed}).status == 200
    assert client.query_cluster(cluster_name="shapes") == cluster
    assert call(server, "GetCluster", {"clusterName": "shapes"}).json["cluster"] == printed
    with stream(server, "Watch", {"clusterName": "shapes"}) as events:
        assert "reset" in next(events)[1]
        assert next(events)[1]["chunk"]["cluster"] == printed
        changed = {
            "name": printed["nodes"][0]["name"],
            "resources": {"cpu": {}, "rdma": {"allocated": {}}},
        }
        call(server, "UpdateNodes", {"clusterName": "shapes", "nodes": [changed]})
        assert next(events)[1]["delta"]["nodes"] == [changed]
        client.delete_cluster("shapes")
        assert ending(events)["code"] == "not_found"


def test_a_reservation_is_logged_counted_and_seen_by_grpc(server, client):
    counter = f'rackfit_calls_total{{code="ALREADY_EXISTS",method="{OURS[1:]}Reserve"}}'
    held = call(server, "Reserve", {"reservationId": "by-curl", "ttl": "60s", **ONE_CPU}).json
    assert (
        client.get_reservation("by-curl").holds[0].node == held["reservation"]["holds"][0]["node"]
    )
    other = {"reservationId": "by-curl", "demand": {"units": [{"cpu": "2"}]}}
    assert call(server, "Reserve", other).refusal == (409, "already_exists")
    assert metric(server, counter) == 1
    assert call(server, "Release", {"reservationId": "by-curl"}).json["released"]
    server.wait_for(
        r"write method=Reserve caller=anonymous peer=ipv4:127.0.0.1:\d+ code=OK .*by-curl"
    )


def test_a_fleets_stream_is_counted_until_its_client_leaves(server):
    eventually(lambda: metric(server, "rackfit_watchers") == 0)
    with stream(server, "WatchClusters") as events:
        assert any("default" in json.dumps(event) for _, event in events)
        assert metric(server, "rackfit_watchers") == 1
    eventually(lambda: metric(server, "rackfit_watchers") == 0, 5)


def test_bad_json_has_details_that_name_the_place(server):
    reply = call(server, "Fit", {"demand": {"units": [{"gpu": "many"}]}})
    assert reply.refusal == (400, "invalid_argument")
    [detail] = reply.json["details"]
    assert (detail["type"], "=" in detail["value"]) == ("google.rpc.BadRequest", False)
    faults = BadRequest.FromString(base64.b64decode(detail["value"] + "=="))
    assert faults.field_violations[0].field == "demand.units[0].gpu"
    assert detail["debug"] == json_format.MessageToDict(faults)


@pytest.mark.parametrize(
    ("verb", "path", "headers", "status", "words"),
    [
        ("POST", "/fit", JSON, 404, f"did you mean {OURS}Fit?"),
        ("POST", f"{OURS}ListCluster/", JSON, 404, f"did you mean {OURS}ListClusters?"),
        ("GET", "/page/../limits.py", {}, 404, "no such path"),
        ("GET", OURS + "Fit", {}, 405, "with POST"),
        ("POST", "/v1/inventory", JSON, 405, "with GET"),
        ("POST", OURS + "Watch", JSON, 415, "application/connect+json"),
        (
            "POST",
            OURS + "Fit",
            {"Content-Type": "application/connect+json"},
            415,
            "application/json",
        ),
        ("POST", OURS + "Fit", JSON | {"Content-Encoding": "br"}, 501, "gzip or identity"),
        ("POST", OURS + "Fit", JSON | {"Content-Encoding": "gzip"}, 400, "not whole gzip data"),
        ("POST", OURS + "Fit", JSON | {"Connect-Timeout-Ms": "1s"}, 400, "Connect-Timeout-Ms"),
        ("POST", OURS + "Fit", JSON | {"Connect-Protocol-Version": "2"}, 400, "must be 1"),
        ("POST", OURS + "Fit", {"Content-Type": "application/proto"}, 400, "these bytes are not"),
        ("GET", "/v1/inventory", {"rackfit-cluster": "\xff"}, 404, "cluster"),
    ],
)
def test_a_slip_is_explained(server, verb, path, headers, status, words):
    reply = send(server, verb, path, b"{}" if verb == "POST" else None, headers)
    assert (reply.status, reply.headers["Content-Type"]) == (status, "application/json")
    assert words in reply.json["message"]


@pytest.mark.parametrize(
    "body", [b"{}", envelope(b"{}")[:-1], envelope(b"{}") * 2, envelope(b"{}", 1)]
)
def test_a_stream_takes_one_whole_envelope(server, body):
    with stream(server, "Watch", body) as events:
        assert "send one message" in ending(events)["message"]


def test_requests_may_be_gzipped(server):
    packed = gzip.compress(json.dumps(ONE_CPU).encode())
    assert call(server, "Fit", packed, {"Content-Encoding": "gzip"}).json["groups"]
    packed = envelope(gzip.compress(b"{}"), 1)
    with stream(server, "Watch", packed, {"Connect-Content-Encoding": "gzip"}) as events:
        assert "reset" in next(events)[1]
    assert call(server, "GetCluster", {}, {"Accept-Encoding": "br, gzip;q=0"}).json["cluster"]


def test_too_large_a_body_is_refused_before_it_is_sent(server):
    headers = {"Content-Length": str(limits.MESSAGE_BYTES + 1), "Expect": "100-continue"}
    reply = call(server, "PutCluster", b"", headers)
    assert (reply.refusal, reply.headers["Connection"]) == ((429, "resource_exhausted"), "close")


def test_json_that_would_swell_past_a_calls_memory_is_refused_unread(server):
    swelling = gzip.compress(b'{"tolerations": [' + b"{}," * 10_000_000 + b"{}]}", 1)
    reply = call(server, "Fit", swelling, {"Content-Encoding": "gzip"})
    assert (reply.status, "MiB of memory" in reply.json["message"]) == (429, True)


def test_a_connection_is_used_again_after_a_refusal(server):
    with closing(connect(server)) as connection:
        sockets = set()
        for body, status in (b"[", 400), (json.dumps(ONE_CPU).encode(), 200):
            connection.request("POST", OURS + "Fit", body, JSON)
            reply = connection.getresponse()
            assert (reply.status, bool(reply.read())) == (status, True)
            sockets.add(connection.sock)
    assert len(sockets) == 1


def test_malformed_http_is_refused_and_not_logged(server):
    with closing(connect(server)) as connection:
        connection.connect()
        connection.sock.sendall(b"POST / HTTP/1.1\r\nAuthorization: Bearer hunter2\0\r\n\r\n")
        assert b" 400 " in connection.sock.recv(100)
    assert "hunter2" not in server.log()


FROM_OTHER_SITES = [
    {"Origin": "https://other.example"},
    {"Origin": "null"},
    {"Origin": "http://127.0.0.1:1"},
    {"Origin": "http://localhost"},
    {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
    {"Host": "rebound.example:8080", "Origin": "http://rebound.example:8080"},
    {"Host": "rebound.example"},
    {"Host": "localhost.rebound.example"},
    {"Host": "127.0.0.1.rebound.example"},
    {"Host": "printer.local"},
]


@pytest.mark.parametrize("headers", FROM_OTHER_SITES, ids=str)
def test_another_sites_page_can_neither_read_nor_write(server, client, headers):
    replies = [
        call(server, "Reserve", {"reservationId": "theirs", **ONE_CPU}, headers),
        get_path(server, "/v1/inventory", headers),
        send(
            server,
            "OPTIONS",
            OURS + "Fit",
            None,
            headers | {"Access-Control-Request-Method": "POST"},
        ),
    ]
    assert [reply.refusal for reply in replies] == [(403, "permission_denied")] * 3
    assert not any("Access-Control" in str(reply.headers) for reply in replies)
    with pytest.raises(rackfit.NotFoundError):
        client.get_reservation("theirs")


@pytest.mark.parametrize(
    "kind",
    [
        "",
        "text/plain",
        "text/plain; application/json",
        "application/x-www-form-urlencoded",
        "multipart/form-data",
    ],
)
def test_what_a_form_can_send_is_refused(server, kind):
    reply = call(server, "Reserve", {"reservationId": "form", **ONE_CPU}, {"Content-Type": kind})
    assert (reply.status, "Content-Type: application/json" in reply.json["message"]) == (415, True)


@pytest.mark.parametrize(
    "headers",
    [
        {
            "Host": "localhost:9999",
            "Origin": "http://localhost:9999",
            "Sec-Fetch-Site": "same-origin",
        },
        {"Host": "[::1]:8080"},
        {"Host": "gpus.example.com.", "Content-Type": "Application/JSON; charset=utf-8"},
        {"Origin": "https://gpus.example.com"},
    ],
    ids=["port-forward", "IPv6", "named", "through a proxy"],
)
def test_its_own_page_and_names_are_let_in(server, headers):
    assert call(server, "ListClusters", {}, headers).status == 200


TRY_TO_RESERVE = """async ([url, body]) => {
  const json = { headers: { "Content-Type": "application/json" } };
  const ways = [json, { mode: "no-cors" }, { ...json, mode: "no-cors" }];
  const tries = ways.map((way) => fetch(url + "/rackfit.v1.InventoryService/Reserve", {
    method: "POST", body, ...way,
  }));
  tries.push(fetch(url + "/v1/inventory"));
  return (await Promise.allSettled(tries)).map((each) => each.value?.ok ?? false);
}"""


@only_in_ci
def test_in_a_browser_only_its_own_origin_gets_through(server, client):
    """Each page is one with no Content-Security-Policy, so only the server stands in the way."""
    port, body = server.url.rpartition(":")[2], json.dumps({"reservationId": "web", **ONE_CPU})
    rebound = f"http://rebound.test:{port}"
    elsewhere = "http://" + server.wait_for(r"metrics port open address=(\S+)")[1]
    rules = "--host-resolver-rules=MAP rebound.test 127.0.0.1"
    with chromium(rules, "--no-proxy-server") as browser, browser.new_page() as page:
        for site, target in (elsewhere, server.url), (rebound, rebound):
            page.goto(f"{site}/v1/inventory")
            assert page.evaluate(TRY_TO_RESERVE, [target, body]) == [False] * 4
        assert call(server, "GetReservation", {"reservationId": "web"}).status == 404
        page.goto(f"{server.url}/v1/inventory")
        assert page.evaluate(TRY_TO_RESERVE, [server.url, body]) == [True, False, False, True]
    client.release("web")


def test_the_page_may_be_linked_to_but_loads_nothing_from_elsewhere(server):
    page = get_path(server, "/", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
    assert page.body == (ROOT / "server/rackfit_server/page/index.html").read_bytes()
    policy = dict(
        part.split(" ", 1) for part in page.headers["Content-Security-Policy"].split("; ")
    )
    assert set(policy.values()) == {"'self'", "'none'"}
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    linked = re.findall(r'(?:src|href)="(page/[^"]+)"', page.body.decode())
    assert {get_path(server, f"/{path}").status for path in linked} == {200}


def test_the_operators_paths(server, client):
    node = build.node("a", cpu=(8, "1500m"), memory=None, storage=None, gpu=1)
    client.put_cluster(build.cluster(node, beta3="1Ti"), cluster_name="akash")
    unset = {"allocatable": None, "allocated": None, "capacity": None}
    card = {"vendor": "nvidia", "vendor_id": "", "name": "h100", "model_id": ""}
    resources = {
        "cpu": {"quantity": unset | {"allocatable": "8", "allocated": "1500m"}, "info": None},
        "memory": {"quantity": unset, "info": None},
        "gpu": {
            "quantity": unset | {"allocatable": "1", "allocated": "0"},
            "info": [card | {"interface": "SXM5", "memory_size": "80Gi"}],
        },
        **dict.fromkeys(["ephemeral_storage", "volumes_attached", "volumes_mounted"], unset),
    }
    pool = {"quantity": unset | {"allocatable": "1Ti", "allocated": "0"}}
    expected = {
        "nodes": [{"name": "a", "resources": resources, "capabilities": {"storage_classes": []}}],
        "storage": [pool | {"info": {"class": "beta3", "iops": ""}}],
    }
    plain, pretty = (
        get_path(server, f"/v1/inventory{q}", {"rackfit-cluster": "akash"}).body.decode()
        for q in ("", "?pretty")
    )
    assert plain == json.dumps(expected, separators=(",", ":"))
    assert pretty == json.dumps(expected, indent=2)
    client.delete_cluster("akash")
    assert to_message(Cluster, get_path(server, "/v1/inventory").json, "") == client.query_cluster()
    for path in "/metrics/health", "/metrics/ready":
        assert get_path(server, path, {"Host": "10.0.0.7:8080"})[::2] == (200, b"")


def test_the_manual_states_the_ports_limits():
    rows = re.findall(
        r"\| ([\d,]+) ?(\w*) \| `([A-Z_]+)` \|$", (ROOT / "docs/http.md").read_text(), re.M
    )
    stated = {
        name: int(n.replace(",", "")) * (1024 if unit == "KiB" else 1) for n, unit, name in rows
    }
    assert stated == {name: getattr(web_limits, name) for name in stated}
    assert {*stated, "WATCHERS"} == set(filter(str.isupper, vars(web_limits)))


def test_a_size_that_lost_its_unit_is_refused(server):
    reply = call(server, "Fit", {"demand": {"units": [{"memory": "16"}]}})
    assert reply.refusal == (400, "invalid_argument")
    assert "demand.units[0].memory: '16' is only 16 bytes" in reply.json["message"]
