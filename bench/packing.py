"""How much of a cluster a trace of tasks can use, as reservations and by plain first-fit.

Tasks arrive one by one and never leave, and one that is refused is dropped. A GroupSpec counts
whole GPUs, so a task that asks for a fraction of one takes all of it, on both sides. The trace is
OpenB (Weng et al., "Beware of Fragmentation", USENIX ATC 2023) if given, else a generated one.
"""

import asyncio
import csv
import random
from typing import NamedTuple

from bench.harness import Row
from rackfit_proto.akash.inventory.v1.inventory_pb2 import GPUInfo
from rackfit_proto.rackfit.v1.service_pb2 import ReserveRequest
from rackfit_server.answers.desk import Desk
from rackfit_server.fit.warmup import warm_up
from rackfit_server.inventory.model import Inventory
from rackfit_server.state.clusters import Clusters
from rackfit_server.store.memory import MemoryStore
from tests.support import build


class Shape(NamedTuple):
    """A node with its GPU model, or a task with those that it takes. None listed means any."""

    millicores: int
    mebibytes: int
    gpus: int
    models: tuple[str, ...]


def run(options):
    warm_up(lambda: None)
    rng = random.Random(f"packing {options.seed}")
    name = "OpenB" if options.corpus else "generated"
    nodes, tasks = openb(options.corpus / "openb") if options.corpus else generated(rng)
    if options.quick:
        nodes, tasks = nodes[::10], tasks[::10]
    installed = sum(node.gpus for node in nodes)
    for order, trace in ("in order", tasks), ("shuffled", rng.sample(tasks, len(tasks))):
        both = asyncio.run(reserved(nodes, trace)), first_fit(nodes, trace)
        ours, theirs = (100 * sum(task.gpus for task in placed) / installed for placed in both)
        yield Row(f"GPUs allocated, {name} trace {order}", ours, "%", theirs, "first-fit")
        ours, theirs = (100 * len(placed) / len(trace) for placed in both)
        yield Row(f"Tasks placed, {name} trace {order}", ours, "%", theirs, "first-fit")


def openb(folder):
    def shapes(file, gpus, models):
        return [
            Shape(
                *(int(row[column]) for column in ("cpu_milli", "memory_mib", gpus)),
                tuple(sorted(set(row[models].lower().split("|")) - {""})),
            )
            for row in csv.DictReader((folder / file).read_text().splitlines())
        ]

    return (
        shapes("openb_node_list_all_node.csv", "gpu", "model"),
        shapes("openb_pod_list_gpuspec33.csv", "num_gpu", "gpu_spec"),
    )


def generated(rng):
    """Tasks that together ask for about as many GPUs as there are."""
    machines = [
        Shape(64_000, 256 << 10, 0, ()),
        Shape(48_000, 192 << 10, 2, ("t4",)),
        Shape(96_000, 768 << 10, 4, ("l40s",)),
        Shape(128_000, 1024 << 10, 8, ("a100",)),
    ]

    def task():
        gpus = rng.choice([0, 0, 1, 1, 1, 1, 1, 2, 4, 8])
        models = rng.choice(machines[1:]).models if 0 < gpus <= 2 and rng.random() < 0.3 else ()
        scale = max(gpus, 1)
        return Shape(
            rng.randint(2, 16) * 1000 * scale, rng.randint(4, 96) * scale << 10, gpus, models
        )

    return rng.choices(machines, k=1000), [task() for _ in range(1900)]


def first_fit(nodes, tasks):
    free, placed = [list(node) for node in nodes], []
    for task in tasks:
        cpu, memory, gpus, models = task
        for node in free:
            roomy = node[0] >= cpu and node[1] >= memory and node[2] >= gpus
            if roomy and (not gpus or not models or node[3][0] in models):
                node[:3] = node[0] - cpu, node[1] - memory, node[2] - gpus
                placed.append(task)
                break
    return placed


async def reserved(nodes, tasks):
    def node(index, shape):
        cpu, memory, gpus, models = shape
        cards = [GPUInfo(vendor="nvidia", name=model) for model in models] * gpus
        return build.node(f"node-{index:05}", f"{cpu}m", f"{memory}Mi", gpu=gpus, cards=cards)

    def request(index, shape):
        cpu, memory, gpus, models = shape
        keys = [f"nvidia/model/{model}" for model in models or ["*"] if gpus]
        group = build.group(build.unit(1, f"{cpu}m", f"{memory}Mi", gpus, keys))
        return ReserveRequest(reservation_id=str(index), group_spec=group, ttl={"seconds": 86400})

    clusters = Clusters(MemoryStore())
    await clusters.open()
    await clusters.push("default", Inventory(build.cluster(*map(node, range(len(nodes)), nodes))))
    desk = Desk(clusters, searches=1)
    try:
        return [
            task
            for index, task in enumerate(tasks)
            if (await desk.reservations.reserve(request(index, task), None)).HasField("reservation")
        ]
    finally:
        desk.close()
