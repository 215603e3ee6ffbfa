"""Named callers, their limits, the log of writes and reloading, on real servers on loopback."""

import json
import re
import signal
import urllib.request
from contextlib import ExitStack
from types import SimpleNamespace

import grpc
import pytest

import rackfit
from rackfit_proto.rackfit.v1 import service_pb2 as pb
from rackfit_proto.rackfit.v1.service_pb2_grpc import InventoryServiceStub
from rackfit_server.app.addresses import Address
from rackfit_server.app.config_file import read_config
from rackfit_server.app.credentials import load_access
from rackfit_server.app.settings import Settings
from tests.serve.common import eventually, inventory_file
from tests.support import build
from tests.support.certificates import issue
from tests.support.server import running_server

Code = grpc.StatusCode
CONFIG = """\
log: {format: json}
access:
  write_token_file: admin
  callers:
    team: {role: reserve, token_file: team, clusters: ours, namespaces: [lab]}
    wide: {role: reserve, token_file: wide, max_gpus: 2}
    agents: {role: report, token_file: agents, clusters: [edge]}
    pusher: {role: write, token_file: pusher, clusters: [ours, spare]}
    viewer: {role: read, token_file: viewer}
"""
NAMES = ["admin", "team", "wide", "agents", "pusher", "viewer"]
ONE_GPU = {"units": [{"gpu": 1}]}


def configure(folder, text=CONFIG):
    for name in NAMES:
        (folder / name).write_text(f"{name}-secret\n")
    (folder / "rackfit.yaml").write_text(text)
    return folder / "rackfit.yaml"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    config = configure(tmp_path_factory.mktemp("site"))
    with (
        running_server("--config", config, "--no-host", "--metrics", "127.0.0.1:0") as server,
        grpc.insecure_channel(server.address) as channel,
    ):

        def call(who, method, **fields):
            request = getattr(pb, f"{method}Request")(**fields)
            send = getattr(InventoryServiceStub(channel), method)
            return send(request, metadata=[("authorization", f"Bearer {who}-secret")], timeout=60)

        def code(who, method, **fields):
            try:
                reply = call(who, method, **fields)
                if method in ("Watch", "StreamFit"):
                    next(reply)
                    reply.cancel()
            except grpc.RpcError as error:
                return error.code()
            return Code.OK

        def records(message):
            lines = [json.loads(line) for line in server.log().splitlines() if line[:1] == "{"]
            return [line for line in lines if line["message"].startswith(message)]

        for name in ("ours", "default"):
            cluster = build.cluster(build.node(f"{name}-1", gpu=8))
            call("admin", "PutCluster", cluster_name=name, cluster=cluster)
        yield SimpleNamespace(**locals())


@pytest.mark.parametrize(
    ("method", "fields", "allowed"),
    [
        ("GetCluster", {"cluster_name": "ours"}, "admin team wide pusher viewer"),
        ("GetCluster", {"cluster_name": "default"}, "admin wide viewer"),
        ("Watch", {"cluster_name": "default"}, "admin wide viewer"),
        ("ListReservations", {"cluster_name": "default"}, "admin wide viewer"),
        ("Fit", {"cluster": {}, "demand": ONE_GPU}, "admin team wide pusher viewer"),
        ("Fit", {"cluster": {}, "demand": ONE_GPU, "namespace": "x"}, "admin wide pusher viewer"),
        ("FitBatch", {"requests": [{"cluster_name": "default"}]}, "admin wide viewer"),
        ("Advise", {"fit": {"cluster_name": "default", "demand": ONE_GPU}}, "admin wide viewer"),
        ("StreamFit", {"fit": {"cluster_name": "default", "demand": ONE_GPU}}, "admin wide viewer"),
        ("Screen", {"demand": ONE_GPU, "explain": ["default"]}, "admin wide viewer"),
        ("Release", {"cluster_name": "ours", "reservation_id": "x"}, "admin team wide pusher"),
        ("Release", {"cluster_name": "default", "reservation_id": "x"}, "admin wide"),
        ("UpdateNodes", {"cluster_name": "ours"}, "admin pusher"),
        ("UpdateNodes", {}, "admin"),
        ("ReportNode", {"cluster_name": "edge", "node": build.node("e")}, "admin agents"),
        ("ReportNode", {"cluster_name": "other", "node": build.node("e")}, "admin"),
    ],
)
def test_roles_and_limits(site, method, fields, allowed):
    expected = {n: Code.OK if n in allowed.split() else Code.PERMISSION_DENIED for n in NAMES}
    assert {name: site.code(name, method, **fields) for name in NAMES} == expected


def test_a_limited_caller_sees_only_its_clusters(site):
    assert site.call("team", "GetCluster").header.cluster_name == "ours"
    listed = site.call("team", "ListClusters")
    assert [each.header.cluster_name for each in listed.clusters] == ["ours"]
    assert sum(each.installed for each in listed.gpus) == 8
    with pytest.raises(grpc.RpcError, match='this server has ours"'):
        site.call("pusher", "GetCluster", cluster_name="spare")
    assert site.call("team", "Screen", demand=ONE_GPU).groups[0].fitting == ["ours"]
    (ranked,) = site.call("team", "Screen", demand=ONE_GPU, top=9).groups
    assert [each.cluster_name for each in ranked.candidates] == ["ours"]
    assert site.call("wide", "Screen", demand=ONE_GPU).groups[0].fitting == ["default", "ours"]
    query = site.channel.unary_unary("/akash.inventory.v1.ClusterRPC/QueryCluster")
    token = ("authorization", "Bearer team-secret")
    assert b"ours-1" in query(b"", metadata=[token, ("rackfit-cluster", "ours")])
    for metadata in ([token], [token, ("rackfit-cluster", "default")]):
        assert query.future(b"", metadata=metadata).code() == Code.PERMISSION_DENIED


def test_each_write_is_logged_with_its_caller(site):
    before = len(site.records("write"))
    site.call("team", "Reserve", reservation_id="job\\1", demand={"units": [{"gpu": 3}]})
    site.code("viewer", "Release", cluster_name="ours", reservation_id="job\\1")
    site.code("stranger", "Release", cluster_name="ours", reservation_id="job\\1")
    site.code("team", "Renew", reservation_id="none")
    site.call("admin", "Release", cluster_name="ours", reservation_id="job\\1")
    for _ in range(2):
        site.call("agents", "ReportNode", node=build.node("new"))
    site.call("viewer", "ListClusters")
    keys = "method", "caller", "code", "cluster", "reservation", "gpus", "released", "node"
    assert [[r[key] for key in keys if key in r] for r in site.records("write")[before:]] == [
        ["Reserve", "team", "OK", "ours", "job\\1", 3],
        ["Release", "viewer", "PERMISSION_DENIED"],
        ["Renew", "team", "NOT_FOUND", "ours", "none"],
        ["Release", "admin:1", "OK", "ours", "job\\1", True],
        ["ReportNode", "agents", "OK", "edge", "new"],
    ]
    assert "secret" not in site.server.log()


def metric(site, name):
    address = site.records("metrics port open")[0]["address"]
    with urllib.request.urlopen(f"http://{address}/metrics", timeout=30) as page:
        return float(re.search(rf"^rackfit_{name} (.*)", page.read().decode(), re.M)[1])


def test_a_reservation_has_an_owner_and_a_cap(site):
    ours = {"cluster_name": "ours", "reservation_id": "owned"}
    assert site.call("wide", "Reserve", demand=ONE_GPU, **ours).reservation.owner == "wide"
    assert site.code("team", "Release", **ours) == Code.PERMISSION_DENIED
    more = {"cluster_name": "ours", "reservation_id": "more", "demand": {"units": [{"gpu": 2}]}}
    assert site.code("wide", "Reserve", **more) == Code.RESOURCE_EXHAUSTED
    for used in (8, 0):
        nodes = [build.node("ours-1", gpu=(8, used))]
        site.call("pusher", "UpdateNodes", cluster_name="ours", nodes=nodes)
        assert metric(site, "reservations_broken") == bool(used)
    assert site.call("pusher", "Release", **ours).released


def test_sources_reload_and_their_reservations_stay(site):
    def serve(clusters):
        before = len(site.records("reloaded"))
        site.config.write_text(f"{CONFIG}clusters: {{{clusters}}}")
        site.server.process.send_signal(signal.SIGHUP)
        eventually(lambda: site.records("reloaded")[before:])

    def free_cpus():
        summary = site.call("admin", "GetCluster", cluster_name="lab").summary
        return not summary.info.source.stale and summary.free.cpu_millis // 1000

    inventory_file(site.config.with_name("one.json"), "a")
    inventory_file(site.config.with_name("two.json"), "a", "b")
    serve("lab: {inventory: one.json}")
    assert eventually(free_cpus) == 8
    site.call(
        "admin", "Reserve", cluster_name="lab", reservation_id="r", demand={"units": [{"cpu": "3"}]}
    )
    serve("lab: {inventory: two.json}")
    assert eventually(free_cpus) == 13
    serve("")
    assert site.code("admin", "GetCluster", cluster_name="lab") == Code.NOT_FOUND
    serve("lab: {inventory: one.json}")
    assert eventually(free_cpus) == 5
    for bad in ("lab: {inventory: absent.json}", "ours: {inventory: one.json}"):
        site.config.write_text(f"{CONFIG}clusters: {{{bad}}}")
        site.server.process.send_signal(signal.SIGHUP)
        eventually(lambda: metric(site, "reload_failed"))
        assert free_cpus() == 5
        serve("lab: {inventory: one.json}")
    serve("")


def test_tokens_and_the_config_reload(site):
    def reloaded(message="reloaded"):
        before = len(site.records(message))
        site.server.process.send_signal(signal.SIGHUP)
        return eventually(lambda: site.records(message)[before:])[0]

    revoked, kept = (site.call(who, "Watch", cluster_name="ours") for who in ("viewer", "wide"))
    for stream in (revoked, kept):
        next(stream)
    site.config.with_name("viewer").write_text("next-secret\n")
    eventually(lambda: site.code("next", "ListClusters") == Code.OK)
    assert site.code("viewer", "ListClusters") == Code.UNAUTHENTICATED
    with pytest.raises(grpc.RpcError, match="has changed: call again"):
        list(revoked)
    assert next(kept).HasField("chunk")
    site.call("wide", "Reserve", cluster_name="ours", reservation_id="seen", demand=ONE_GPU)
    assert next(kept).delta.reservations

    # A slip in the config does not keep a token alive.
    site.config.write_text(CONFIG + "acess: {}")
    site.config.with_name("viewer").write_text("# nobody\n")
    assert "acess" in reloaded("not reloaded")["error"]
    eventually(lambda: site.code("next", "ListClusters") == Code.UNAUTHENTICATED)

    site.config.write_text("log: {format: json}")
    assert "anyone could write" in reloaded("not reloaded")["error"]
    assert site.code("stranger", "UpdateNodes") == Code.UNAUTHENTICATED

    site.config.write_text(CONFIG.replace("clusters: ours", "clusters: default") + "searches: 2")
    assert reloaded("these settings")["keys"] == "searches"
    eventually(lambda: site.code("team", "GetCluster", cluster_name="default") == Code.OK)
    kept.cancel()
    configure(site.config.parent)
    reloaded()


def test_certificates_have_names_and_reload(tmp_path):
    old, new = issue(tmp_path, "old-ca"), issue(tmp_path, "new-ca")
    ours = issue(tmp_path, "server", "IP:127.0.0.1", authority=old)
    (tmp_path / "rackfit.yaml").write_text(
        "tls: {cert: server.crt, key: server.key, client_ca: trusted}\n"
        "access: {callers: {agents: {role: report, certificates: 'spiffe://lab/agent'}}}"
    )
    (tmp_path / "trusted").write_bytes(old.cert.read_bytes())
    with ExitStack() as stack:
        server = stack.enter_context(running_server("--config", tmp_path / "rackfit.yaml"))

        def agent(authority):
            identity = issue(tmp_path, "agent", "URI:spiffe://lab/agent", authority=authority)
            tls = rackfit.Tls(authority.cert, *identity)
            client = rackfit.Client(server.address, tls=tls, cluster_name="edge", timeout=1)
            return stack.enter_context(client)

        before = agent(old)
        before.report_node(build.node("a"))
        with pytest.raises(rackfit.PermissionDeniedError, match="agents has report"):
            before.list_clusters()
        assert issue(tmp_path, "server", "IP:127.0.0.1", authority=new) == ours
        (tmp_path / "trusted").write_bytes(new.cert.read_bytes())
        server.wait_for("INFO reloaded")
        agent(new).report_node(build.node("b"))
        with pytest.raises(rackfit.UnavailableError):
            agent(old).report_node(build.node("c"))


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("clusters: ours", "clusters: []", "empty list"),
        ("clusters: ours", "clusters: ", "empty list"),
        ("clusters: ours", "clusters: '*'", "not one whole name"),
        ("clusters: ours", "cluster: ours", "clusters"),
        ("role: read, ", "", "role is missing"),
        (", token_file: viewer", "", "token_file or certificates"),
        ("token_file: viewer", "certificates: a", "needs --tls-client-ca"),
        ("token_file: viewer", "token_file: admin", "viewer and admin:1 have the same token"),
        ("clusters: [edge]", "namespaces: a", "nodes have no namespace"),
        ("viewer: ", "'a b': ", "cannot name a caller"),
    ],
)
def test_slips_in_a_caller_are_refused(tmp_path, old, new, complaint):
    def load():
        settings = read_config(Settings, configure(tmp_path, CONFIG.replace(old, new)))
        load_access(settings.access, settings.tls, Address("127.0.0.1", 0))

    with pytest.raises(rackfit.InvalidRequestError, match=complaint):
        load()
