"""Tokens, certificates and roles. Every listener here is on loopback."""

from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest

import rackfit
from rackfit_proto.akash.inventory.v1 import service_pb2 as inventory
from rackfit_proto.akash.provider.v1 import service_pb2 as provider
from rackfit_proto.rackfit.v1 import service_pb2 as ours
from rackfit_server.access.callers import Role
from rackfit_server.access.gate import role_for
from rackfit_server.app.addresses import Address
from rackfit_server.app.credentials import load_access, load_tls
from rackfit_server.app.settings import AccessSettings, TlsSettings
from rackfit_server.rpc.grpc_binding import GrpcCall
from rackfit_server.rpc.routing import Router
from rackfit_server.rpc.server import Listener
from tests.serve.common import health, inventory_file
from tests.support.certificates import issue
from tests.support.server import running_server

Code = grpc.StatusCode
SERVICES = [s for m in (inventory, provider, ours) for s in m.DESCRIPTOR.services_by_name.values()]
METHODS = [method for service in SERVICES for method in service.methods]
WRITES = {"PutCluster", "UpdateNodes", "DeleteCluster", "ReportNode"}
WRITES |= {"Reserve", "Renew", "Confirm", "Release"}
LOOPBACK, EVERYWHERE = Address("127.0.0.1", 0), Address("0.0.0.0", 0)
NO_TLS = TlsSettings()


@pytest.fixture(autouse=True)
def _no_tokens_from_the_shell(monkeypatch):
    monkeypatch.delenv("RACKFIT_READ_TOKEN", raising=False)
    monkeypatch.delenv("RACKFIT_WRITE_TOKEN", raising=False)


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pki")
    ca, other = issue(folder, "ca"), issue(folder, "other-ca")
    return SimpleNamespace(
        ca=ca,
        server=issue(folder, "server", "IP:127.0.0.1", authority=ca),
        reader=issue(folder, "reader", authority=ca),
        scheduler=issue(folder, "scheduler", authority=ca),
        workload=issue(folder, "workload", "URI:spiffe://lab/agent", authority=ca),
        stranger=issue(tmp_path_factory.mktemp("stranger"), "scheduler", authority=other),
    )


async def outcomes(access, authorization=None):
    """The statuses of every read, and of every write, under this access."""

    async def unary(request, context):
        return b""

    async def stream(request, context):
        yield b""

    router = Router(access)
    router.kernel_is_warm()
    listener = Listener("127.0.0.1:0", router)
    servicer = SimpleNamespace(**{m.name: stream if m.server_streaming else unary for m in METHODS})
    await listener.start([(service, servicer) for service in SERVICES])
    reads, writes = set(), set()
    metadata = [("authorization", authorization)] if authorization else []
    async with grpc.aio.insecure_channel(f"127.0.0.1:{listener.port}") as channel:
        for method in METHODS:
            path = f"/{method.containing_service.full_name}/{method.name}"
            call = channel.unary_stream(path)(b"", metadata=metadata)
            with suppress(grpc.aio.AioRpcError):
                assert [reply async for reply in call] == [b""]
            (writes if method.name in WRITES else reads).add(await call.code())
    await listener.stop()
    [read], [write] = reads, writes
    return read, write


@pytest.mark.parametrize(
    ("public", "operator", "token", "certificate", "sees"),
    [
        (False, False, None, False, True),
        (False, True, None, False, False),
        (True, False, None, False, False),
        (True, False, "wrong", False, False),
        (True, True, "reader", False, True),
        (True, False, None, True, True),
    ],
)
def test_who_sees_pods(monkeypatch, public, operator, token, certificate, sees):
    if public:
        monkeypatch.setenv("RACKFIT_READ_TOKEN", "reader")
    tls = TlsSettings(client_ca=Path("ca") if certificate else None)
    access = load_access(AccessSettings(public_reads=public), tls, LOOPBACK, operator=operator)
    context = SimpleNamespace(
        invocation_metadata=lambda: [("authorization", f"Bearer {token}")] if token else [],
        auth_context=lambda: {"x509_pem_cert": [b"pem"]} if certificate else {},
    )
    assert next(access.policy.callers(GrpcCall(context))).sees_pods is sees


def test_a_method_that_is_not_listed_needs_write():
    added = SimpleNamespace(name="Drain", containing_service=SERVICES[-1])
    assert role_for(added) is Role.WRITE


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.0.1", "localhost", "[::1]"])
async def test_loopback_needs_no_credentials(host):
    access = load_access(AccessSettings(), NO_TLS, Address.parse(f"{host}:0", "listen"))
    assert await outcomes(access) == (Code.OK, Code.OK)


@pytest.mark.parametrize("host", ["", "0.0.0.0", "[::]", "192.0.2.1", "127.0.0.1.example"])
def test_other_addresses_need_credentials_even_with_tls(host, pki):
    for tls in (NO_TLS, TlsSettings(*pki.server)):
        with pytest.raises(rackfit.InvalidRequestError, match="--public-reads"):
            load_access(AccessSettings(), tls, Address.parse(f"{host}:8081", "listen"))


@pytest.mark.parametrize("address", [LOOPBACK, EVERYWHERE])
@pytest.mark.parametrize("authorization", [None, "Bearer anything"])
async def test_public_reads_never_allow_a_write(address, authorization):
    access = load_access(AccessSettings(public_reads=True), NO_TLS, address)
    assert await outcomes(access, authorization) == (Code.OK, Code.PERMISSION_DENIED)


@pytest.mark.parametrize("address", [LOOPBACK, EVERYWHERE])
@pytest.mark.parametrize(
    ("public", "authorization", "expected"),
    [
        (False, None, (Code.UNAUTHENTICATED, Code.UNAUTHENTICATED)),
        (False, "Bearer", (Code.UNAUTHENTICATED, Code.UNAUTHENTICATED)),
        (False, "Bearer writ", (Code.UNAUTHENTICATED, Code.UNAUTHENTICATED)),
        (False, "Basic write", (Code.UNAUTHENTICATED, Code.UNAUTHENTICATED)),
        (False, "Bearer old", (Code.OK, Code.PERMISSION_DENIED)),
        (False, "bearer  new", (Code.OK, Code.PERMISSION_DENIED)),
        (False, "Bearer write", (Code.OK, Code.OK)),
        (True, None, (Code.OK, Code.UNAUTHENTICATED)),
        (True, "Bearer write", (Code.OK, Code.OK)),
    ],
)
async def test_tokens_give_roles(address, public, authorization, expected, tmp_path, monkeypatch):
    file = tmp_path / "tokens"
    file.write_bytes(b"\xef\xbb\xbfold\r\n\r\n# for the dashboard\r\n  new \r\n")
    monkeypatch.setenv("RACKFIT_WRITE_TOKEN", "write\n")
    access = load_access(AccessSettings(read_token_file=file, public_reads=public), NO_TLS, address)
    assert await outcomes(access, authorization) == expected


def test_tokens_without_tls_draw_a_warning_off_loopback(monkeypatch, caplog):
    monkeypatch.setenv("RACKFIT_READ_TOKEN", "secret")
    load_access(AccessSettings(), NO_TLS, LOOPBACK)
    assert not caplog.text
    load_access(AccessSettings(), NO_TLS, EVERYWHERE)
    assert "in clear" in caplog.text


@pytest.mark.parametrize(
    ("text", "complaint"),
    [(b"", "no token"), (b"# none\n", "no token"), (b"a\nhunter2 x\n", "tokens:2"), (None, "read")],
)
def test_a_bad_token_file_stops_the_start_without_being_quoted(text, complaint, tmp_path):
    file = tmp_path / "tokens"
    if text is not None:
        file.write_bytes(text)
    with pytest.raises(rackfit.InvalidRequestError, match=complaint) as caught:
        load_access(AccessSettings(write_token_file=file), NO_TLS, LOOPBACK)
    assert "hunter2" not in str(caught.value)


def test_an_empty_variable_does_not_open_the_server(monkeypatch):
    monkeypatch.setenv("RACKFIT_WRITE_TOKEN", "")
    with pytest.raises(rackfit.InvalidRequestError, match="RACKFIT_WRITE_TOKEN: holds no token"):
        load_access(AccessSettings(), NO_TLS, LOOPBACK)


def test_bad_tls_settings_are_named(pki):
    for settings, complaint in [
        (TlsSettings(cert=pki.server.cert), "needs both"),
        (TlsSettings(client_ca=pki.ca.cert), "needs both"),
        (TlsSettings(pki.server.cert, pki.reader.key), "its own unencrypted key"),
        (TlsSettings(*pki.server, client_ca=pki.ca.key), "no certificate in PEM form"),
    ]:
        with pytest.raises(rackfit.InvalidRequestError, match=complaint):
            load_tls(settings)
    with pytest.raises(rackfit.InvalidRequestError, match="needs --tls-client-ca"):
        load_access(AccessSettings(writers=("a",)), TlsSettings(*pki.server), LOOPBACK)


def test_tls_and_tokens_end_to_end(pki, tmp_path):
    tokens = {"RACKFIT_READ_TOKEN": "reading-secret", "RACKFIT_WRITE_TOKEN": "writing-secret"}
    with running_server(
        *("--inventory", inventory_file(tmp_path / "lab.json", "a"), "--log-level", "debug"),
        *("--tls-cert", pki.server.cert, "--tls-key", pki.server.key),
        env=tokens,
    ) as server:

        def client(token):
            return rackfit.Client(server.address, tls=rackfit.Tls(pki.ca.cert), token=token)

        with client("wrong-secret") as stranger, pytest.raises(rackfit.UnauthenticatedError):
            stranger.get_cluster()
        with client("reading-secret") as reader, client("writing-secret") as writer:
            with pytest.raises(rackfit.PermissionDeniedError):
                reader.reserve("job", cpu=1)
            assert reader.list_reservations() == []
            writer.reserve("job", cpu=1)
            assert len(reader.list_reservations()) == 1

        trust = grpc.ssl_channel_credentials(pki.ca.cert.read_bytes())
        with grpc.secure_channel(server.address, trust) as channel:
            assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"
            reflect = channel.stream_stream(
                "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
            )
            assert reflect(iter([b""])).code() == Code.UNAUTHENTICATED
        assert "call refused" in server.log()
        assert "secret" not in server.log()


def test_mutual_tls_end_to_end(pki):
    with running_server(
        *("--no-host", "--health-listen", "127.0.0.1:0", "--tls-client-ca", pki.ca.cert),
        *("--tls-cert", pki.server.cert, "--tls-key", pki.server.key),
        *("--writer", "scheduler", "--writer", "spiffe://lab/agent"),
    ) as server:

        def put(*identity):
            tls = rackfit.Tls(pki.ca.cert, *identity)
            with rackfit.Client(server.address, tls=tls) as client:
                client.list_clusters(timeout=3)
                return client.put_cluster(rackfit.Cluster())

        with rackfit.Client(server.address, tls=rackfit.Tls(pki.ca.cert, *pki.reader)) as reader:
            assert reader.list_clusters().clusters == []
        # A token that the server does not know adds no role, and takes none away.
        tls = rackfit.Tls(pki.ca.cert, *pki.reader)
        with rackfit.Client(server.address, tls=tls, token="unknown") as reader:
            assert reader.list_clusters().clusters == []
            with pytest.raises(rackfit.PermissionDeniedError):
                reader.put_cluster(rackfit.Cluster())
        assert put(*pki.scheduler) == put(*pki.workload)
        with pytest.raises(rackfit.PermissionDeniedError, match="PutCluster"):
            put(*pki.reader)
        for identity in ((), pki.stranger):
            with pytest.raises(rackfit.UnavailableError):
                put(*identity)

        probes = server.wait_for(r"health port open address=(\S+)")[1]
        assert health(probes) == "SERVING"
        with grpc.insecure_channel(probes) as channel:
            call = channel.unary_unary("/rackfit.v1.InventoryService/ListClusters").future(b"")
            assert call.code() == Code.UNIMPLEMENTED
