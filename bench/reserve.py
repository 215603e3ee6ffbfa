"""Reservations a second on each store, beside commits of as many bytes with no server."""

import asyncio
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

import grpc
import uvloop

from bench.harness import Row
from rackfit_proto.rackfit.v1 import service_pb2 as api
from rackfit_proto.rackfit.v1.service_pb2_grpc import InventoryServiceStub
from rackfit_server.store.contract import Commit
from rackfit_server.store.opening import open_store
from tests.support import build
from tests.support.etcd import running_etcd
from tests.support.replicas import one_url_a_member, running_replicas

CALLERS = 16
SHAPES = {
    "1 caller": ["alone"],
    f"{CALLERS} callers, one cluster": ["shared"] * CALLERS,
    f"{CALLERS} callers, a cluster each": [f"own-{n}" for n in range(CALLERS)],
}


async def rate(clusters, count, act):
    """Calls of `act(caller, cluster, id)` a second, with a caller for each of `clusters`."""
    each = count // len(clusters)

    async def caller(number, cluster):
        for step in range(each):
            await act(number, cluster, f"{number}-{step}")

    start = time.perf_counter()
    await asyncio.gather(*(caller(*pair) for pair in enumerate(clusters)))
    return each * len(clusters) / (time.perf_counter() - start)


async def reservations(replicas, clusters, count, nodes):
    """The rate, and one of the reservations as bytes."""
    cluster = build.cluster(*(build.node(f"node-{n}", gpu=8) for n in range(nodes)))
    group, made = build.group(build.unit(gpu=1)), []

    async def reserve(caller, name, reservation_id):
        request = api.ReserveRequest(
            cluster_name=name, reservation_id=reservation_id, group_spec=group
        )
        reply = await stubs[caller % len(stubs)].Reserve(request, timeout=60)
        if not reply.HasField("reservation"):
            raise AssertionError(f"refused: {reply.fit}")
        made.append(reply.reservation)

    async with AsyncExitStack() as stack:
        channels = [grpc.aio.insecure_channel(replica.server.address) for replica in replicas]
        stubs = [InventoryServiceStub(await stack.enter_async_context(each)) for each in channels]
        for name in set(clusters):
            for stub in stubs:
                await stub.PutCluster(api.PutClusterRequest(cluster_name=name, cluster=cluster))
        return await rate(clusters, count, reserve), made[-1].SerializeToString()


async def bare_commits(url, clusters, count, value):
    """One store commits to a cluster in turn, so callers that share one count as one."""

    async def commit(_, cluster, key):
        if not await store.commit(Commit(cluster, {key: value}), store.version(cluster)):
            raise AssertionError("a lone writer lost a race")

    with tempfile.TemporaryDirectory(prefix="rackfit-") as folder:
        store = open_store(url, Path(folder))
        await store.open(lambda commit: None)
        try:
            return await rate(sorted(set(clusters)), count, commit)
        finally:
            await store.close()


def measure(name, urls, new_url, options):
    count, nodes = (160, 100) if options.quick else (3200, 1000)
    with running_replicas(*urls) as replicas:
        for shape, clusters in SHAPES.items():
            if len(clusters) >= len(replicas):
                ours, value = uvloop.run(reservations(replicas, clusters, count, nodes))
                bare = uvloop.run(bare_commits(new_url(), clusters, count, value))
                yield Row(f"Reserve, {name}, {shape}", ours, "/s", bare, "bare commits")


def run(options):
    yield from measure("SQLite", [None], lambda: None, options)
    with running_etcd(3) as etcd:
        yield from measure("etcd", [etcd.url()], etcd.url, options)
        yield from measure("etcd, 3 replicas", one_url_a_member(etcd, "three"), etcd.url, options)
