"""Deadlines, failover and resume, against servers that misbehave on cue."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import rackfit
from rackfit_proto.rackfit.v1 import service_pb2 as api
from tests.sdk.rigs import Proxy, eventually, hang, refusing_address, scripted_server


def released(_request, _context):
    return api.ReleaseResponse(released=True)


def failing(code, calls):
    def method(request, context):
        calls.append(request)
        context.abort(code, "its store is cut off")

    return method


def event(revision, **body):
    header = {"cluster_name": "lab", "epoch": "e", "revision": revision}
    return api.WatchResponse(header=header, **body)


def chunk(revision, *names, last=True):
    return event(revision, chunk={"cluster": {"nodes": [{"name": n} for n in names]}, "last": last})


def watching(*scripts):
    """A Watch that plays one script for each call, and then stays silent. None ends a stream."""
    requests, waiting = [], list(scripts)

    def watch(request, context):
        requests.append(request)
        for step in waiting.pop(0) if waiting else ():
            if step is None:
                return
            if isinstance(step, threading.Event):
                step.wait(30)
            elif isinstance(step, grpc.StatusCode):
                context.abort(step, "gone")
            else:
                yield step
        hang(request, context)

    return watch, requests


def test_the_default_deadline_leaves_room_for_the_budget(connect):
    seen = []

    def fit(_request, context):
        seen.append(context.time_remaining())
        return api.FitResponse()

    with scripted_server(Fit=fit) as one, scripted_server(Fit=fit) as two:
        client = connect([one, two])
        client.fit(cpu=1)
        client.fit(cpu=1, budget=60)
        client.fit(cpu=1, budget=20, timeout=30)
        client.fit(cpu=1, budget=60, timeout=5)
    assert 2 < seen[0] < 8
    assert 60 < seen[1] < 70
    assert 19 < seen[2] < 21
    assert seen[3] < 5.5


def test_a_call_passes_dead_unavailable_and_hanging_replicas_then_stays(connect):
    calls = []
    with (
        refusing_address() as dead,
        scripted_server(Release=failing(grpc.StatusCode.UNAVAILABLE, calls)) as cut_off,
        scripted_server(Release=hang) as hanging,
        scripted_server(Release=released) as well,
    ):
        client = connect(f"{dead}, {cut_off},{hanging},{well}", timeout=2)
        assert client.release("job")
        assert client.release("job")
    assert len(calls) == 1


def test_a_refusal_is_not_sent_elsewhere(connect):
    calls = []
    refuse = failing(grpc.StatusCode.PERMISSION_DENIED, calls)
    with scripted_server(Release=refuse) as one, scripted_server(Release=refuse) as two:
        with pytest.raises(rackfit.PermissionDeniedError):
            connect([one, two]).release("job")
        assert len(calls) == 1


def test_when_all_fail_the_error_names_each(connect):
    with refusing_address() as dead, scripted_server(Release=hang) as hanging:
        with pytest.raises(rackfit.DeadlineExceededError, match=f"{dead}.*\n{hanging}"):
            connect([dead, hanging]).release("job", timeout=0.5)
        with pytest.raises(rackfit.UnavailableError, match=dead), connect(dead).mirror():
            pass


def test_a_dead_connection_is_replaced(connect):
    with scripted_server(Release=released) as address, Proxy(address) as proxy:
        client = connect(proxy.address)
        assert client.release("job")
        proxy.freeze()
        proxy.thaw()
        with pytest.raises(rackfit.DeadlineExceededError):
            client.release("job", timeout=0.6)
        assert client.release("job")


def test_closing_the_client_ends_its_calls_and_mirrors(connect):
    watch, _ = watching([event(1, reset={}), chunk(1, "a")])
    arrived = threading.Event()

    def release(request, context):
        arrived.set()
        hang(request, context)

    with scripted_server(Watch=watch, Release=release) as address, ThreadPoolExecutor() as pool:
        client = connect(address)
        with client.mirror() as mirror:
            call = pool.submit(client.release, "job")
            assert arrived.wait(10)
            client.close()
            assert "closed" in str(call.exception(10))
            with pytest.raises(rackfit.RackfitError, match="client is closed"):
                mirror.wait(lambda: False)
            assert not mirror.connected
            assert list(mirror.snapshot().nodes) == ["a"]


def test_half_a_snapshot_is_never_shown_or_resumed_from(connect):
    go_on = threading.Event()
    watch, requests = watching(
        [event(1, reset={}), chunk(1, "a"), event(5, reset={}), chunk(5, "b", last=False), None],
        [go_on, event(6, reset={}), chunk(6, "c", last=False), chunk(6, "d")],
    )
    with scripted_server(Watch=watch) as address, connect(address).mirror() as mirror:
        eventually(lambda: len(requests) == 2)
        assert (list(mirror.snapshot().nodes), mirror.connected) == (["a"], False)
        go_on.set()
        mirror.wait(event(6).header)
        assert (list(mirror.snapshot().nodes), mirror.connected) == (["c", "d"], True)
    assert (requests[1].cluster_name, requests[1].epoch) == ("lab", "")


def test_a_watch_waits_for_agents_to_find_a_restarted_server(connect):
    def fed_by(kind):
        return [
            event(1, reset={}),
            event(1, chunk={"info": {"source": {"kind": kind}}, "last": True}),
        ]

    gone, back = grpc.StatusCode.NOT_FOUND, [event(7, reset={})]
    agents, file = fed_by("SOURCE_KIND_AGENTS"), fed_by("SOURCE_KIND_FILE")

    def third_event(*scripts):
        with scripted_server(Watch=watching(*scripts)[0]) as at, connect(at).watch() as events:
            return [next(events) for _ in range(3)][-1]

    assert third_event([*agents, None], [gone], [gone], back) == back[0]
    with pytest.raises(rackfit.NotFoundError):
        third_event([*file, None], [gone], back)
    # On a stream that was running, it means that the cluster was deleted.
    with pytest.raises(rackfit.NotFoundError):
        third_event([*agents, gone], back)


def test_a_watch_resumes_on_another_replica_and_a_gap_forces_a_reset(connect):
    first, _ = watching(
        [event(1, reset={}), chunk(1, "a"), grpc.StatusCode.UNAVAILABLE],
        [event(9, reset={}), chunk(9, "z")],
    )
    second, requests = watching(
        [event(2, delta={"base_revision": 1}), event(4, delta={"base_revision": 3})]
    )
    lost = []
    with (
        scripted_server(Watch=first) as one,
        scripted_server(Watch=second) as two,
        connect([one, two]).watch(on_lost=lost.append) as events,
    ):
        assert [next(events).header.revision for _ in range(5)] == [1, 1, 2, 9, 9]
    assert (requests[0].epoch, requests[0].revision) == ("e", 1)
    assert "skipped" in str(lost[1])


def test_a_watch_passes_a_replica_that_says_nothing(connect):
    watch, _ = watching([event(1, reset={}), chunk(1, "a")])
    with scripted_server(Watch=watching()[0]) as silent, scripted_server(Watch=watch) as well:
        client = connect([silent, well], timeout=2)
        with client.mirror(heartbeat=0.1, wait=10) as mirror:
            assert list(mirror.snapshot().nodes) == ["a"]


def test_a_failing_callback_does_not_stop_the_mirror(connect, caplog):
    delta = event(2, delta={"base_revision": 1, "removed_nodes": ["a"]})
    watch, _ = watching([event(1, reset={}), chunk(1, "a"), delta])
    with (
        scripted_server(Watch=watch) as address,
        connect(address).mirror(on_change=lambda _: 1 / 0) as mirror,
    ):
        mirror.wait(delta.header)
        assert not mirror.snapshot().nodes
        with pytest.raises(rackfit.DeadlineExceededError):
            mirror.wait(event(3).header, timeout=0.05)
    assert "ZeroDivisionError" in caplog.text


def test_a_watch_carries_the_token_and_does_not_retry_a_wrong_one(connect):
    def watch(_request, context):
        sent = dict(context.invocation_metadata())["authorization"]
        context.abort(grpc.StatusCode.UNAUTHENTICATED, f"not {sent}")

    with scripted_server(Watch=watch) as address:
        events = connect(address, token="wrong").watch(wait=30)
        with pytest.raises(rackfit.UnauthenticatedError, match="not Bearer wrong"):
            next(events)
