"""Watches: one change on its way to many watchers, and the first snapshot."""

import asyncio
import subprocess
import sys
import time
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from statistics import median

import grpc
import uvloop

from bench.harness import Row
from bench.support.clients import connected
from bench.support.served import (
    OWN_CONNECTION,
    WATCH,
    Raw,
    allow_many_sockets,
    changed_nodes,
    served,
    sizes,
)
from bench.support.workloads import busy_cluster
from rackfit_proto.rackfit.v1.service_pb2 import WatchRequest, WatchResponse


def run(options):
    nodes, watchers, rounds = (100, 50, 5) if options.quick else (5000, 1000, 15)
    allow_many_sockets()
    with served() as (server, raw), bare_server() as bare:
        header = raw.put_cluster(busy_cluster(nodes, options.seed)).header
        changed = changed_nodes(nodes, options.seed)
        changes = [next(changed) for _ in range(rounds)]
        deltas, ours, theirs = uvloop.run(fan_out(server.address, bare, header, watchers, changes))
    name = f"One node of {nodes:,} changes"
    yield Row(f"{name}, largest delta", max(deltas), "bytes", target="<= 2000")
    name += f", until {watchers:,} watchers have it"
    yield Row(f"{name}, median", median(ours), "ms", median(theirs), "bare fan-out", "<= 2x")
    yield Row(f"{name}, worst of {rounds}", max(ours), "ms", max(theirs), "bare fan-out")
    for nodes in sizes(options):
        with connected(options, busy_cluster(nodes, options.seed)) as clients:
            yield clients.row(f"Watch or mirror, first snapshot, {nodes:,} nodes", first_snapshot)


@contextmanager
def bare_server():
    command = [sys.executable, Path(__file__).parent / "support" / "bare_fanout.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not (address := process.stdout.readline().strip()):
                raise AssertionError("the bare server did not start")
            yield address
        finally:
            process.terminate()


async def fan_out(address, bare, header, watchers, changes):
    """Each watcher has its own connection. Our time includes the durable write of the change."""
    async with AsyncExitStack() as stack, asyncio.timeout(300):

        async def channel(to):
            return await stack.enter_async_context(grpc.aio.insecure_channel(to, OWN_CONNECTION))

        async def streams(to, method):
            opened = []
            for _ in range(watchers):
                opened.append((await channel(to)).unary_stream(method)(request))
                await opened[-1].read()
            return opened

        async def deliver(opened, send, message):
            reads = asyncio.gather(*(stream.read() for stream in opened))
            await asyncio.sleep(0.02)
            start = time.perf_counter()
            await send(message)
            received = await reads
            milliseconds = (time.perf_counter() - start) * 1e3
            [event] = set(received)
            if not WatchResponse.FromString(event).HasField("delta"):
                raise AssertionError("the watchers got something other than the change")
            return event, milliseconds

        request = WatchRequest(
            epoch=header.epoch, revision=header.revision, heartbeat={"seconds": 300}
        ).SerializeToString()
        update = Raw(await channel(address)).update_nodes
        post = (await channel(bare)).unary_unary("/Bare/Post")
        ours, theirs = await streams(address, WATCH), await streams(bare, "/Bare/Watch")
        results = []
        for node in changes:
            event, our_time = await deliver(ours, update, [node])
            results.append((len(event), our_time, (await deliver(theirs, post, event))[1]))
        return zip(*results, strict=True)


def first_snapshot(client, _):
    if isinstance(client, Raw):
        stream = client.stub.Watch(WatchRequest())
        next(event for event in stream if event.chunk.last)
        return stream.cancel()
    mirror = client.mirror()
    if hasattr(mirror, "__aenter__"):
        return enter(mirror)
    with mirror:
        return None


async def enter(mirror):
    async with mirror:
        pass
