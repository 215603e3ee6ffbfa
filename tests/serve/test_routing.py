"""The wrapper round every call, over loopback, with servicers whose behaviour each test sets."""

import asyncio
import logging
from contextlib import asynccontextmanager
from types import SimpleNamespace

import grpc
import pytest
from google.rpc.error_details_pb2 import BadRequest
from google.rpc.status_pb2 import Status
from grpc_health.v1 import health_pb2, health_pb2_grpc
from hypothesis import given
from hypothesis import strategies as st

from rackfit_common import errors
from rackfit_common.errors import InvalidRequestError, Violation
from rackfit_proto.akash.inventory.v1.inventory_pb2 import NodeCapabilities
from rackfit_proto.rackfit.v1 import service_pb2 as pb
from rackfit_proto.rackfit.v1.service_pb2_grpc import InventoryServiceStub
from rackfit_server.access.callers import Role
from rackfit_server.access.policy import Access
from rackfit_server.rpc import health
from rackfit_server.rpc.routing import Router
from rackfit_server.rpc.server import Listener
from rackfit_server.rpc.statuses import refusal

SERVICE = pb.DESCRIPTOR.services_by_name["InventoryService"]
Code = grpc.StatusCode


@asynccontextmanager
async def serving(warm=True, **methods):
    recorded = []
    router = Router(Access(Role.WRITE), lambda m: lambda code, _: recorded.append((m.name, code)))
    if warm:
        router.kernel_is_warm()
    servicer = SimpleNamespace(**{m.name: methods.get(m.name) for m in SERVICE.methods})
    status = health.Health()
    status.cover([SERVICE.full_name])
    listener = Listener("127.0.0.1:0", router)
    await listener.start([(SERVICE, servicer), (health.SERVICE, status)])
    options = [("grpc.max_metadata_size", 8192), ("grpc.absolute_max_metadata_size", 8192)]
    async with grpc.aio.insecure_channel(f"127.0.0.1:{listener.port}", options) as channel:
        try:
            yield SimpleNamespace(
                stub=InventoryServiceStub(channel),
                channel=channel,
                listener=listener,
                router=router,
                health=status,
                recorded=recorded,
            )
        finally:
            await listener.stop()


def raising(error):
    async def method(request, context):
        raise error

    return method


async def failure(call):
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await call
    return caught.value


def violations(error):
    status = Status.FromString(error.trailing_metadata()["grpc-status-details-bin"])
    assert (status.code, status.message) == (error.code().value[0], error.details())
    details = BadRequest()
    assert status.details[0].Unpack(details)
    return [(each.field, each.description) for each in details.field_violations]


async def test_a_servicer_may_reply_with_a_message_or_with_bytes():
    async def fit(request, context):
        reply = pb.FitResponse(warnings=[request.cluster_name])
        return reply.SerializeToString() if request.cluster_name == "bytes" else reply

    async with serving(Fit=fit) as server:
        for name in ("bytes", "message"):
            assert (await server.stub.Fit(pb.FitRequest(cluster_name=name))).warnings == [name]
        assert server.recorded == [("Fit", "OK")] * 2


SDK_ERRORS = [
    kind for kind in errors.RackfitError.__subclasses__() if kind.__module__ == errors.__name__
]


@pytest.mark.parametrize("kind", SDK_ERRORS)
async def test_each_error_has_its_status_in_calls_and_in_streams(kind):
    async def watch(request, context):
        yield pb.WatchResponse()
        raise kind("why")

    async with serving(Fit=raising(kind("why")), Watch=watch) as server:
        stream = server.stub.Watch(pb.WatchRequest())
        await stream.read()
        for call in (stream.read(), server.stub.Fit(pb.FitRequest())):
            error = await failure(call)
            assert (error.code().name, error.details()) == (kind.code, "why")


async def test_violations_arrive_as_a_bad_request():
    faults = [Violation("nodes[0].name", "is empty"), Violation("nodes[1]", "größer als 100%")]
    async with serving(Fit=raising(InvalidRequestError.of(faults))) as server:
        assert violations(await failure(server.stub.Fit(pb.FitRequest()))) == faults


@pytest.mark.parametrize("letter", ["x", "%", "é", "鍵", "🙂", "\n", "\udc80"])
@pytest.mark.parametrize(("count", "length"), [(1, 100_000), (5000, 1), (300, 300)])
async def test_long_errors_fit_in_a_clients_metadata_limit(letter, count, length):
    faults = [Violation(f"f{n}{letter * length}", letter * length) for n in range(count)]
    async with serving(Fit=raising(InvalidRequestError.of(faults))) as server:
        error = await failure(server.stub.Fit(pb.FitRequest()))
    assert error.code() == Code.INVALID_ARGUMENT
    listed = violations(error)
    assert listed[0][0].startswith("f0")
    if count > 1:
        assert listed[-1][1].startswith(f"{count - len(listed) + 1} more faults")


@given(st.lists(st.tuples(st.text(), st.text(), st.integers(1, 400)), min_size=1, max_size=30))
def test_trailers_stay_under_8_kib_however_they_are_counted(parts):
    error = InvalidRequestError.of([Violation(a * n, b * n) for a, b, n in parts])
    _, message, [(_, details)] = refusal(error)
    escaped = sum(1 if 32 <= byte < 127 and byte != 37 else 3 for byte in message.encode())
    assert escaped + len(details) * 4 / 3 < 7800


async def test_a_bug_is_internal_and_its_log_does_not_quote_the_request(caplog):
    async def compile_sdl(request, context):
        return {}[request.sdl]

    async with serving(CompileSdl=compile_sdl) as server:
        error = await failure(server.stub.CompileSdl(pb.CompileSdlRequest(sdl="hunter2")))
    [record] = [each for each in caplog.records if each.levelno >= logging.ERROR]
    assert error.code() == Code.INTERNAL
    assert record.error == "KeyError"
    assert "compile_sdl" in record.stack
    assert "hunter2" not in f"{vars(record)} {error.details()}"


@pytest.mark.parametrize("method", ["Fit", "PutCluster", "Watch"])
@pytest.mark.parametrize("data", [b"\xff\xff\xff", b"\x0a\x02\xc3\x28"])
async def test_bytes_that_do_not_parse_are_an_invalid_argument(method, data):
    async with serving() as server:
        call = server.channel.unary_stream(f"/{SERVICE.full_name}/{method}")(data)
        error = await failure(call.read())
    assert error.code() == Code.INVALID_ARGUMENT
    assert f"{method}Request" in error.details()


def nested(*numbers, inner):
    for number in reversed(numbers):
        inner = bytes([number << 3 | 2, len(inner)]) + inner
    return inner


@pytest.mark.parametrize(
    ("method", "path", "node"),
    [
        ("PutCluster", (2, 1), lambda r: r.cluster.nodes[0]),
        ("UpdateNodes", (2,), lambda r: r.nodes[0]),
        ("ReportNode", (2,), lambda r: r.node),
        ("Fit", (2, 1), lambda r: r.cluster.nodes[0]),
        ("FitBatch", (1, 2, 1), lambda r: r.requests[0].cluster.nodes[0]),
        ("Advise", (1, 2, 1), lambda r: r.fit.cluster.nodes[0]),
    ],
)
async def test_repeated_hca_prefixes_are_joined_wherever_nodes_arrive(method, path, node):
    async def echo(request, context):
        return node(request).capabilities.nccl_hca_prefix.encode()

    prefixes = b"".join(
        NodeCapabilities(nccl_hca_prefix=each).SerializeToString() for each in ("mlx5", "irdma")
    )
    async with serving(**{method: echo}) as server:
        call = server.channel.unary_unary(f"/{SERVICE.full_name}/{method}")
        assert await call(nested(*path, 3, inner=prefixes)) == b"mlx5,irdma"


async def test_a_request_may_be_larger_than_grpcs_default_limit():
    async def compile_sdl(request, context):
        return pb.CompileSdlResponse(hash=str(len(request.sdl)))

    async with serving(CompileSdl=compile_sdl) as server:
        reply = await server.stub.CompileSdl(pb.CompileSdlRequest(sdl="x" * 9_000_000))
    assert reply.hash == "9000000"


async def test_fits_wait_for_the_kernel_while_other_calls_are_answered():
    async def empty(request, context):
        return b""

    async with serving(warm=False, Fit=empty, GetCluster=empty) as server:
        fit = asyncio.ensure_future(server.stub.Fit(pb.FitRequest()))
        while not server.router.unary_calls:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await server.stub.GetCluster(pb.GetClusterRequest())
        assert not fit.done()
        server.router.kernel_is_warm()
        assert await fit == pb.FitResponse()


async def test_a_client_that_leaves_closes_its_stream():
    closed = asyncio.Event()

    async def watch(request, context):
        try:
            while True:
                yield pb.WatchResponse()
        finally:
            closed.set()

    async with serving(Watch=watch) as server:
        stream = server.stub.Watch(pb.WatchRequest())
        await stream.read()
        stream.cancel()
        await closed.wait()
        assert server.recorded == [("Watch", "CANCELLED")]


async def test_stopping_ends_streams_at_once_and_lets_calls_finish():
    entered, release = asyncio.Event(), asyncio.Event()

    async def fit(request, context):
        entered.set()
        await release.wait()
        return pb.FitResponse(warnings=["finished"])

    async def watch(request, context):
        yield pb.WatchResponse()
        await asyncio.Event().wait()

    async with serving(Fit=fit, Watch=watch) as server:
        stream, call = server.stub.Watch(pb.WatchRequest()), server.stub.Fit(pb.FitRequest())
        await stream.read()
        await entered.wait()
        stopping = asyncio.create_task(server.listener.stop())
        error = await failure(stream.read())
        assert (error.code(), "stopping" in error.details()) == (Code.UNAVAILABLE, True)
        release.set()
        assert (await call).warnings == ["finished"]
        await stopping


async def test_a_stalled_reader_does_not_hold_up_stopping(caplog):
    blocked = asyncio.Event()

    async def watch(request, context):
        blocked.set()
        while True:
            yield bytes(30_000_000)

    async with serving(Watch=watch) as server:
        stream = server.stub.Watch(pb.WatchRequest())
        await blocked.wait()
        await asyncio.wait_for(server.listener.stop(), 30)
        stream.cancel()
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


async def test_health_is_checked_and_watched():
    reply = health_pb2.HealthCheckResponse

    def request(name=""):
        return health_pb2.HealthCheckRequest(service=name)

    async with serving() as server:
        stub = health_pb2_grpc.HealthStub(server.channel)
        stream = stub.Watch(request(SERVICE.full_name))
        assert (await stream.read()).status == reply.NOT_SERVING
        assert (await stub.Check(request("liveness"))).status == reply.SERVING
        assert (await failure(stub.Check(request("other")))).code() == Code.NOT_FOUND
        server.health.set(True)
        assert (await stream.read()).status == reply.SERVING
        assert (await stub.Check(request())).status == reply.SERVING
        listed = await stub.List(health_pb2.HealthListRequest())
        assert listed.statuses[SERVICE.full_name].status == reply.SERVING
        server.health.set(False)
        await server.listener.stop()
        assert (await stream.read()).status == reply.NOT_SERVING
        assert (await failure(stream.read())).code() == Code.UNAVAILABLE
