"""Each call to a real server, beside the health checks that alternate with it.

A figure is the mean, over a workload's items, of each one's median time. The value and the ratio
are raw gRPC's. The SDK clients' figures are in the row's name, in the same unit.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import rackfit
from bench.harness import Row
from bench.sdl import many_services
from bench.support import workloads
from bench.support.clients import beside_health, connected
from bench.support.peer import peer_mean
from bench.support.served import by_verdict, changed_nodes, sizes
from rackfit_proto.rackfit.v1.service_pb2 import FitRequest

USUAL_NODES, USUAL_FLEET = 5000, 2000


def run(options):
    groups = workloads.queries(40 if options.quick else 300, options.seed)
    yield from without_a_cluster(options)
    for nodes in sizes(options):
        cluster = workloads.busy_cluster(nodes, options.seed)
        with connected(options, cluster) as clients:
            yield from questions(clients, nodes, groups, options)
            yield from changes(clients, cluster, groups, options)
    yield from generated_fleets(options, groups)
    if options.corpus:
        yield from corpus(options)


def fit(client, group):
    return client.fit(group)


def fit_target(nodes):
    return "<= 1.5x" if nodes == USUAL_NODES else ""


def without_a_cluster(options):
    with connected(options) as clients:
        times, health = clients.times(lambda raw, _: raw.health(), clients=[clients.async_raw])
        yield Row("Health check, async channel", times.mean(), "µs", health.mean(), "sync channel")
        for services in 1, 20, 200:
            yield clients.row(
                f"CompileSdl, {services} service{'s' * (services > 1)}",
                lambda client, text: client.compile_sdl(text),
                [many_services(services)],
            )


def questions(clients, nodes, groups, options):
    on, target = f"{nodes:,} nodes", fit_target(nodes)
    fitting, refused = by_verdict(clients.raw, groups)
    yield clients.row(f"Fit that fits, {on}", fit, fitting, target=target)
    yield clients.row(f"Fit refused, with reasons, {on}", fit, refused, target=target)
    yield clients.row(f"Fit, RDMA groups, {on}", fit, workloads.rdma_queries(20, options.seed))
    yield clients.row(f"Fit, 20 services, {on}", fit, workloads.wide_queries(10, options.seed))
    yield clients.row(f"Advise, {on}", lambda client, group: client.advise(group), refused[:20])
    if nodes == USUAL_NODES or options.quick:
        requests = [FitRequest(group_spec=group) for group in groups]

        def either(client, batch):
            return client.fit_batch(requests) if batch else [fit(client, g) for g in groups]

        for label, client in ("raw", clients.raw), ("SDK", clients.sdk):
            times, _ = clients.times(either, [True, False], clients=[client])
            batch, unary = (1e6 * len(groups) / each for each in times.each())
            name = f"FitBatch of {len(groups)}, {label}, {on}"
            yield Row(name, batch, "fits/s", unary, "unary calls", ">= 5x")


def changes(clients, cluster, groups, options):
    raw, nodes = clients.raw, len(cluster.nodes)
    on, changed = f"{nodes:,} nodes", changed_nodes(nodes, options.seed)
    waiting = []

    def reserve(client, group):
        return client.reserve("held", group)

    def change_one():
        raw.update_nodes([next(changed)])

    def delete_copy():
        with suppress(rackfit.NotFoundError):
            clients.sdk.delete_cluster("copy")

    fitting = by_verdict(raw, groups[:50])[0]
    yield clients.row(f"Reserve, {on}", reserve, fitting, lambda: raw.release("held"))
    raw.release("held")
    yield clients.row(
        f"UpdateNodes, one of {on}",
        lambda client, _: client.update_nodes([waiting.pop()]),
        before=lambda: waiting.append(next(changed)),
    )
    name = f"Fit, each after a node changes, {on}"
    yield clients.row(name, fit, groups[:100], change_one, fit_target(nodes))
    yield clients.row(f"QueryCluster, {on}", lambda client, _: client.query_cluster())
    turns = cycle([change_one, lambda: None])
    times, _ = clients.times(
        lambda client, _: client.query_cluster(),
        ["changed", "unchanged"],
        lambda: next(turns)(),
        [raw],
    )
    after, unchanged = times.each()
    yield Row(f"QueryCluster after a node changes, {on}", after, "µs", unchanged, "unchanged")
    yield clients.row(
        f"PutCluster, {on}",
        lambda client, _: client.put_cluster(cluster, cluster_name="copy"),
        before=delete_copy,
    )


def generated_fleets(options, groups):
    for size in (70,) if options.quick else (70, USUAL_FLEET):
        fleet, theirs = workloads.fleet(size, options.seed), None
        if options.peer:
            with tempfile.TemporaryDirectory() as folder:
                workloads.write_workload(path := Path(folder, "fleet.json.gz"), fleet, groups)
                theirs = peer_mean(options, path)
        yield from screen(options, f"{size:,} clusters", fleet, groups, theirs)
    if not options.quick:
        name = f"{10 * USUAL_FLEET:,} clusters, ten of each"
        yield from screen(options, name, 10 * fleet, groups[:40], None)


def screen(options, name, fleet, groups, theirs):
    with connected(options) as clients:
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(clients.raw.put_cluster, fleet, map("c-{}".format, range(len(fleet)))))
        clients.raw.screen(groups[0])
        times = clients.times(lambda client, group: client.screen(group), groups)
    yield beside_health(f"Screen, {name}", times)
    if theirs:
        # The peer's figure is of each query's best round, so this one is too.
        target = "<= 0.5x" if len(fleet) == USUAL_FLEET else ""
        yield Row(f"Screen, {name}, best", times[0].mean(min), "µs", theirs, "Console", target)


def corpus(options):
    def size(path):
        return int(path.name.split("-")[1].split(".")[0])

    for kind in "cluster", "fleet":
        for path in sorted(options.corpus.glob(f"speed/{kind}-*.json.gz"), key=size):
            if options.quick and size(path) > 100:
                continue
            name = f"corpus {kind}-{size(path)}"
            clusters, groups = workloads.read_workload(path)
            if kind == "fleet":
                yield from screen(options, name, clusters, groups, peer_mean(options, path))
            else:
                with connected(options, clusters[0]) as clients:
                    yield clients.row(f"Fit, {name}", fit, groups, target=fit_target(size(path)))
