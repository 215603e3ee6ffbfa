"""Verdicts agree with a real kube-scheduler's: for one pod to the last millicore and byte, and for
files of several workloads under all its rules."""

import asyncio
import random
from collections import Counter
from contextlib import closing
from dataclasses import replace

from rackfit_common.free.amounts import node_usage
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Cluster
from rackfit_proto.rackfit.v1.cluster_pb2 import SOURCE_KIND_KUBERNETES
from rackfit_proto.rackfit.v1.fit_pb2 import VERDICT_FITS, VERDICT_NO_FIT
from rackfit_proto.rackfit.v1.service_pb2 import FitRequest
from rackfit_server.answers.answerer import Answerer
from rackfit_server.inventory.model import Inventory
from rackfit_server.sources.kubernetes.settings import KubernetesSettings
from rackfit_server.sources.kubernetes.source import KubernetesSource
from rackfit_server.state.clusters import Clusters
from rackfit_server.store.memory import MemoryStore
from tests.kubernetes.helpers import GPU, following, until
from tests.support.ask import ask_locally, codes, verdict
from tests.support.kubernetes import container, node, pod
from tests.support.scheduling.asking import (
    answer_to,
    is_fair_doubt,
    placement_in,
    request_for,
    warns,
)
from tests.support.scheduling.cases import Case, edge_cases
from tests.support.scheduling.stage import Stage
from tests.support.seeds import only_in_ci, seeds

pytestmark = only_in_ci

NODES = 40
OVERHEAD = {"cpu": "130m", "memory": "70Mi"}
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]
TOLERATIONS = [
    {"key": "team", "value": "ml"},
    {"key": "team", "value": "web"},
    {"key": "team", "operator": "Exists", "effect": "NoSchedule"},
    {"key": "team", "operator": "Exists"},
]


def any_requests(rng):
    requests = {
        "cpu": f"{rng.randrange(1, 900)}m",
        "memory": rng.choice([f"{rng.randrange(1, 900)}Mi", "1.5G", "1500m"]),
        "ephemeral-storage": f"{rng.randrange(1, 9)}Gi",
        GPU: 1,
    }
    return {name: amount for name, amount in requests.items() if rng.random() < 0.6}


def any_pod(rng, name, host):
    spec = {
        "containers": [container(f"c{i}", **any_requests(rng)) for i in range(rng.randint(1, 2))],
        "initContainers": [
            container(f"i{i}", sidecar=rng.random() < 0.5, **any_requests(rng))
            for i in range(rng.randint(0, 3))
        ],
    }
    status = {"phase": rng.choice(["Running", "Running", "Pending", "Succeeded", "Failed"])}
    if rng.random() < 0.25:
        spec |= {"runtimeClassName": "sandbox"}
    if rng.random() < 0.2:
        spec |= {"resources": {"requests": {"cpu": "4500m", "memory": "8Gi"}}}
    elif rng.random() < 0.4:
        held = {"cpu": f"{rng.randrange(1, 1500)}m"}
        status["containerStatuses"] = [{"name": "c0", "resources": {"requests": held}}]
        reason = rng.choice(["Infeasible", "Deferred"])
        status["conditions"] = [{"type": "PodResizePending", "status": "True", "reason": reason}]
    return pod(name, host, spec=spec, status=status)


def any_node(rng, name):
    taints = [
        {"key": key, "value": "ml", "effect": rng.choice(EFFECTS)}
        for key in ("team", GPU)
        if rng.random() < 0.15
    ]
    spec = {"taints": taints, "unschedulable": rng.random() < 0.05}
    amounts = {"cpu": "15900m", "pods": rng.choice([3, 110, 110]), GPU: rng.choice([4, 16])}
    return node(name, labels={"name": name}, spec=spec, **amounts)


def probes(rng, found):
    """One more than is free of each amount in turn, and then all that is free."""
    free = node_usage(found)
    most = {
        "cpu": free.cpu.free,
        "memory": free.memory.free,
        "ephemeral-storage": free.ephemeral_storage.free,
        GPU: free.gpu.free * rng.choice([0, 1, 1]),
    }
    yield from ({name: most[name] + 1} for name in most if name != GPU)
    yield {GPU: free.gpu.free + 1}
    yield {name: amount for name, amount in most.items() if amount}


def our_verdict(seen, name, asked, tolerations):
    unit = {
        "cpu": f"{asked.get('cpu', 0)}m",
        "memory": str(asked.get("memory", 0)),
        "storage": str(asked.get("ephemeral-storage", 0)),
        "gpu": asked.get(GPU, 0),
    }
    inventory = Inventory(Cluster(nodes=[seen.nodes[name]]), [seen.details[name]])
    request = FitRequest(demand={"units": [unit]}, tolerations=tolerations)
    return ask_locally({"default": inventory}, request).groups[0].verdict


async def their_verdict(kube, name, asked, tolerations):
    if GPU in asked:
        # What the ExtendedResourceToleration admission plugin adds, for either effect.
        tolerations = [*tolerations, {"key": GPU, "operator": "Exists"}]
    requests = {key: f"{amount}m" if key == "cpu" else amount for key, amount in asked.items()}
    spec = {"nodeSelector": {"name": name}, "tolerations": tolerations}
    kube.create(pod(f"probe-{name}", None, spec=spec, **requests))
    await until(lambda: kube.get("Pod", f"probe-{name}")["status"].get("conditions"))
    if kube.get("Pod", f"probe-{name}")["spec"].get("nodeName"):
        return VERDICT_FITS
    kube.delete("Pod", f"probe-{name}")
    return VERDICT_NO_FIT


async def test_verdicts_agree(kube):
    rng = random.Random(1)
    sandbox = {"handler": "sandbox", "overhead": {"podFixed": OVERHEAD}}
    kube.create({"kind": "RuntimeClass", "metadata": {"name": "sandbox"}, **sandbox})
    names = [f"n{index}" for index in range(NODES)]
    kube.create(*(any_node(rng, name) for name in names))
    kube.create(*(any_pod(rng, f"{n}-{i}", n) for n in names for i in range(rng.randint(1, 4))))

    async with following(kube.kubeconfig) as seen:
        pass
    verdicts = Counter()
    with kube.scheduler():
        for name in names:
            tolerations = rng.sample(TOLERATIONS, rng.randint(0, 2))
            for asked in probes(rng, seen.nodes[name]):
                theirs = await their_verdict(kube, name, asked, tolerations)
                ours = await asyncio.to_thread(our_verdict, seen, name, asked, tolerations)
                assert ours == theirs, (name, asked)
                verdicts[theirs] += 1
    assert NODES / 2 < verdicts[VERDICT_FITS] < NODES


async def live_answer(kube, case):
    clusters = Clusters(MemoryStore())
    await clusters.open()
    feed = clusters.feed("default", SOURCE_KIND_KUBERNETES, "test")
    source = KubernetesSource(KubernetesSettings(kubeconfig=kube.kubeconfig))
    task = asyncio.create_task(source.run(feed))
    try:
        with closing(Answerer(clusters, searches=1)) as answerer:
            for _ in range(3000):
                (answer,) = (await answerer.fit(request_for(case), None)).groups
                if codes(answer) != ["STALE"]:
                    break
                await asyncio.sleep(0.02)
            return answer
    finally:
        task.cancel()
        await asyncio.wait([task])


def compare(kube, drawn):
    """Returns what came of the case."""
    stage = Stage(kube, drawn)
    case = replace(drawn, cluster=stage.dump())
    answer = asyncio.run(live_answer(kube, case))
    assert verdict(answer) == verdict(answer_to(case)), answer
    if verdict(answer) == "UNDECIDED":
        assert is_fair_doubt(answer, case), answer
        return "undecided"
    if verdict(answer) == "NO_FIT":
        assert not stage.run(patience=0.5), answer
        return "refused"
    order = case.orders.order_for(placement_in(answer))
    assert order, answer
    assert stage.follow(order) == [node for _, node in order], answer
    if Stage(kube, drawn).run(patience=0.5 if warns(answer) else 20):
        return "bound"
    assert warns(answer), answer
    return "missed"


def test_files_of_several_workloads_agree(kube):
    seen = Counter()
    for seed in seeds(20, 20):
        for case in edge_cases(seed):
            print("seed", seed, case)
            seen[compare(kube, case)] += 1
    assert seen["refused"]
    assert seen["bound"]


def test_a_placement_that_the_scheduler_misses_is_bound_and_noted(kube):
    """It sends the small pod to the emptier node, which is the only one for the large pod."""
    nodes = [node("n0", cpu=2), node("n1", cpu=8)]
    file = [pod("alpha", None, cpu=2), pod("beta", None, cpu=8)]
    for each in file:
        del each["spec"]["nodeName"]
    assert compare(kube, Case([*nodes, pod("idle", "n0")], file, "default")) == "missed"
