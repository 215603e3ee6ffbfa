"""A server's resident memory with a large cluster, beside the same server when empty."""

import tempfile

from bench.harness import Row, resident_megabytes
from bench.support import workloads
from bench.support.served import by_verdict, served
from rackfit_proto.rackfit.v1.service_pb2 import WatchRequest


def run(options):
    nodes = 500 if options.quick else 50_000
    groups = workloads.queries(100, options.seed)

    def row(when):
        used = resident_megabytes(server.process.pid)
        return Row(f"Memory, {nodes:,} nodes, {when}", used, "MB", empty, "empty", "<= 600")

    with tempfile.TemporaryDirectory(prefix="rackfit-") as data:
        with served(data=data) as (server, raw):
            empty = resident_megabytes(server.process.pid)
            raw.put_cluster(workloads.busy_cluster(nodes, options.seed))
            yield row("just put")
            for refused in by_verdict(raw, groups)[1][:5]:
                raw.advise(refused)
            raw.screen(groups[0])
            raw.query_cluster()
            next(event for event in raw.stub.Watch(WatchRequest()) if event.chunk.last)
            yield row("after fits, advice, a screen, a query and a watch")
        with served(data=data) as (server, _):
            yield row("after a restart")
