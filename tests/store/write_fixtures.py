"""Has real servers write the fixtures of the current format: python -m tests.store.write_fixtures

Run it once, when a format or a kind of record is new. A fixture that exists is never written again.
"""

import asyncio
import json
import shutil
import tempfile
from contextlib import aclosing, closing
from pathlib import Path

import grpc

from rackfit_proto.akash.inventory.v1.inventory_pb2 import Cluster
from rackfit_proto.rackfit.v1 import service_pb2 as api
from rackfit_proto.rackfit.v1.service_pb2_grpc import InventoryServiceStub
from rackfit_server.access.callers import CALLER, Caller, Role
from rackfit_server.answers.answerer import Answerer
from rackfit_server.app.backups import back_up, restore
from rackfit_server.store.contract import FORMAT_VERSION
from rackfit_server.store.opening import open_vault
from tests.devices.builders import MEM, card, hami
from tests.manifests.helpers import GPU, deployment, inventory, node, text_of, thing
from tests.manifests.test_policies import quota
from tests.manifests.test_volumes import MADE, STATIC, claim, csi_node, disk, stateful, user
from tests.state.test_held_shares import granted, of_capacity
from tests.state.test_held_shares import machine as shared_cards
from tests.state.test_holding import running
from tests.state.test_pinning import gated, seats
from tests.state.test_surroundings import beside, of_app, spread
from tests.support import build
from tests.support.etcd import running_etcd
from tests.support.kubernetes import pod
from tests.support.objects import kubernetes_cluster
from tests.support.server import running_server
from tests.support.stores import noise
from tests.topology.test_manifests import volcano

UNKNOWN_FIELD = b"\xba\x3e\x05later"
CLUSTERS = ["eu/west", "empty"]


def west():
    nodes = [
        build.node("zürich-1", gpu=(8, 1), fabric="infiniband", classes=["beta3"]),
        build.node("leaves"),
        build.node("a100", gpu=2, cards=build.A100, storage=None, cpu=(-1, "500m")),
    ]
    nodes[0].MergeFromString(UNKNOWN_FIELD)
    nodes[2].resources.volumes_attached.allocatable.SetInParent()
    cluster = build.cluster(*nodes, beta3=("2Ti", "100Gi"))
    cluster.MergeFromString(UNKNOWN_FIELD)
    attributes = [{"key": "region", "value": "eu-west"}]
    request = api.PutClusterRequest(
        cluster_name="eu/west",
        cluster=cluster,
        details=[
            {
                "node": "a100",
                "taints": [{"key": "team", "value": "ml", "effect": "NoSchedule"}],
                "devices": [{"id": f"GPU-{n}", "info": build.A100} for n in range(2)],
                "pool": "gpus",
            }
        ],
        terms={
            "provider": {
                "attributes": attributes,
                "signed": [{"auditor": "auditor", "attributes": attributes}],
            },
            "leased_ip": {"allocatable": {"string": "4"}},
            "overcommit": {"cpu": 2},
        },
    )
    request.details[0].MergeFromString(UNKNOWN_FIELD)
    return request


def fill(stub):
    """Returns the small clusters as the server gives them, before the reservation that expires."""
    stub.PutCluster(west())
    stub.PutCluster(api.PutClusterRequest(cluster_name="empty", cluster=Cluster()))
    stub.PutCluster(api.PutClusterRequest(cluster_name="deleted", cluster=west().cluster))
    stub.DeleteCluster(api.DeleteClusterRequest(cluster_name="deleted"))
    staged = build.node("staged")
    staged.resources.cpu.info.add(id=noise(62_000).hex())
    stub.PutCluster(api.PutClusterRequest(cluster_name="large", cluster=build.cluster(staged)))
    here = {"cluster_name": "eu/west"}
    stub.UpdateNodes(api.UpdateNodesRequest(**here, nodes=[build.node("last")], remove=["leaves"]))
    groups = {
        "job/1": build.group(build.unit(2, gpu=2, rdma="true", volumes=[("beta3", "10Gi")])),
        "job/2": build.group(build.unit(gpu=1, models=["nvidia/model/a100"])),
    }
    for name, group in groups.items():
        tolerations = [{"key": "team", "operator": "Exists"}]
        stub.Reserve(
            api.ReserveRequest(
                **here, reservation_id=name, group_spec=group, tolerations=tolerations
            )
        )
        stub.Confirm(api.ConfirmRequest(**here, reservation_id=name))
    answers = [stub.GetCluster(api.GetClusterRequest(cluster_name=name)) for name in CLUSTERS]
    group = build.group(build.unit(gpu=3))
    held = api.ReserveRequest(**here, reservation_id="held", group_spec=group, ttl={"seconds": 10})
    assert stub.Reserve(held).HasField("reservation")
    return answers


def fill_kubernetes(stub):
    stub.PutCluster(kubernetes_cluster("k8s"))
    gone = [{"kind": "Namespace", "key": "leaves"}]
    stub.UpdateNodes(api.UpdateNodesRequest(cluster_name="k8s", remove_objects=gone))
    return [stub.GetCluster(api.GetClusterRequest(cluster_name="k8s"))]


def fill_steps(stub):
    """Steps that the nodes no longer show: a pod that has ended, and a rise that has fallen."""
    here = {"cluster_name": "steps"}

    def put(used, claims=()):
        nodes = [build.node(name, gpu=(8, used)) for name in "ab"]
        details = [{"node": "a", "claims": claims}]
        stub.PutCluster(api.PutClusterRequest(**here, cluster={"nodes": nodes}, details=details))

    put(0)
    for name, replicas, gpus in (("pods", 2, 4), ("rise", 1, 8)):
        demand = {"units": [{"replicas": replicas, "gpu": gpus, "cpu": "1"}]}
        stub.Reserve(api.ReserveRequest(**here, reservation_id=name, demand=demand))
        stub.Confirm(api.ConfirmRequest(**here, reservation_id=name))
    pod = {"reservation_id": "pods", "unit_id": 1, "pod": "p", "requests": {"nvidia.com/gpu": 4}}
    put(4, [pod])
    nodes = [build.node("a", gpu=8), build.node("b", gpu=(8, 8))]
    stub.UpdateNodes(api.UpdateNodesRequest(**here, nodes=nodes))
    put(0)
    return [stub.GetCluster(api.GetClusterRequest(**here))]


def fill_rules(stub):
    """Holds with tolerations and node rules, and a share that a named pod has partly taken."""
    here, east = {"cluster_name": "rules"}, {"zone": "east"}

    def put(*users, claims=(), allocations=()):
        node, detail = shared_cards(users, claims=claims, allocations=allocations)
        detail.labels.update(east)
        stub.PutCluster(api.PutClusterRequest(**here, cluster={"nodes": [node]}, details=[detail]))

    put()
    asks = {
        "tolerant": {
            "demand": {"units": [{}]},
            "tolerations": [{"key": "k", "operator": "Exists"}],
        },
        "selective": {"kubernetes": text_of(deployment(nodeSelector=east))},
        "r": {"demand": {"units": [{"gpu_memory": "60Gi"}]}},
    }
    for name, ask in asks.items():
        stub.Reserve(api.ReserveRequest(**here, reservation_id=name, **ask))
    claim, allocation = granted("p", 10)
    put(10, claims=[claim], allocations=[allocation])
    stub.Renew(api.RenewRequest(**here, reservation_id="r"))
    return [stub.GetCluster(api.GetClusterRequest(**here))]


def fill_ties(stub):
    """Holds that share a rack, one that names its node, and a pod's part of a claim's capacity."""
    here = {"cluster_name": "ties"}

    def push(*objects):
        given = inventory([*(node(n, labels={"rack": "x"}) for n in "bc"), *usual, *objects])
        described = {"cluster": given.cluster, "details": given.details, "objects": given.objects}
        stub.PutCluster(api.PutClusterRequest(**here, **described, kubernetes=given.kubernetes))

    usual, users, asking = of_capacity()
    push(idle := pod("idle", "a"))
    asks = {
        "within": {"demand": {"units": [{"cpu": "5", "replicas": 2, "within": "rack"}]}},
        "named": {"kubernetes": text_of(deployment(nodeName="b"))},
        "r": {"kubernetes": text_of(asking(60))},
    }
    for name, ask in asks.items():
        stub.Reserve(api.ReserveRequest(**here, reservation_id=name, **ask))
    push(idle, *users(0, 10))
    stub.Renew(api.RenewRequest(**here, reservation_id="r"))
    return [stub.GetCluster(api.GetClusterRequest(**here))]


def pod_rules_cluster(*pods, leaf="ab"):
    members = [{"type": "Node", "selector": {"exactMatch": {"name": name}}} for name in leaf]
    hyper_node = thing("HyperNode", "leaf", {"tier": 1, "members": members})
    hyper_node["apiVersion"] = "topology.volcano.sh/v1alpha1"
    nodes = [node(name, zone, **{GPU: 8}) for name, zone in (("a", "east"), ("b", "west"))]
    return inventory([*nodes, hyper_node, *pods])


def fill_pod_rules(stub):
    """Holds with pod affinity, a topology spread, and a tier of HyperNodes."""
    here, given = {"cluster_name": "pod-rules"}, pod_rules_cluster(of_app("db", "a"))
    described = {"cluster": given.cluster, "details": given.details, "objects": given.objects}
    stub.PutCluster(api.PutClusterRequest(**here, **described, kubernetes=given.kubernetes))
    manifests = {
        "affinity": deployment(name="cache", **beside("db")),
        "spread": deployment(2, **spread(nodeTaintsPolicy="Honor")),
        "tier": volcano(2, {"highestTierAllowed": 1}),
    }
    for name, manifest in manifests.items():
        stub.Reserve(api.ReserveRequest(**here, reservation_id=name, kubernetes=text_of(manifest)))
    return [stub.GetCluster(api.GetClusterRequest(**here))]


def attaching_cluster(limit=2, zone="east"):
    rdma = {GPU: 8, "rdma/ib": 8}
    nodes = [node("a", "east", **rdma), node("b", zone, **rdma)]
    limits = [csi_node(name, allocatable={"count": limit}) for name in "ab"]
    return inventory([*nodes, MADE, *limits])


def fill_attaching(stub):
    """Holds of every volume that the nodes can attach, and of an RDMA group."""
    here, given = {"cluster_name": "attaching"}, attaching_cluster()
    described = {"cluster": given.cluster, "details": given.details, "objects": given.objects}
    stub.PutCluster(api.PutClusterRequest(**here, **described, kubernetes=given.kubernetes))
    group = {"units": [{"gpu": 8, "replicas": 2, "rdma": True}], "rdma_fabric": "infiniband"}
    stub.Reserve(api.ReserveRequest(**here, reservation_id="rdma", demand=group))
    volumes = text_of(stateful(4))
    stub.Reserve(api.ReserveRequest(**here, reservation_id="volumes", kubernetes=volumes))
    return [stub.GetCluster(api.GetClusterRequest(**here))]


def fill_volumes(stub):
    """A hold of the larger of two volumes, which alone is a block device."""
    here, raw = {"cluster_name": "volumes"}, {"volumeMode": "Block"}
    given = inventory([node("a"), STATIC, disk("files", "a"), disk("raw", "a", "20Gi", **raw)])
    described = {"cluster": given.cluster, "details": given.details, "objects": given.objects}
    stub.PutCluster(api.PutClusterRequest(**here, **described, kubernetes=given.kubernetes))
    text = text_of([user(), claim(**raw)])
    stub.Reserve(api.ReserveRequest(**here, reservation_id="raw", kubernetes=text))
    return [stub.GetCluster(api.GetClusterRequest(**here))]


def write(fill, folder, *args, data=None):
    folder.mkdir(parents=True)
    with (
        running_server("--no-host", *args, data=data) as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        for number, answer in enumerate(fill(InventoryServiceStub(channel))):
            (folder / f"answer-{number}.pb").write_bytes(answer.SerializeToString())


def write_both(fill, root):
    with tempfile.TemporaryDirectory() as data:
        write(fill, root / "sqlite", data=data)
        shutil.copy(Path(data, "rackfit.db"), root / "sqlite")
    with running_etcd() as etcd:
        write(fill, root / "etcd", "--store", etcd.url("fixture"))
        write_keys(etcd, root)


def write_keys(etcd, root):
    found = json.loads(etcd.ctl("get", "--prefix", "/fixture/", "-w=json"))["kvs"]
    pairs = {pair["key"]: pair["value"] for pair in found}
    (root / "etcd/keys.json").write_text(json.dumps(pairs, indent=0) + "\n")


async def back_up_manifests(data, backup):
    """Holds of manifests, which leave 1 CPU and 10Gi of a quota, and 4,000 MiB of a card."""
    limited = [{"name": "c", "resources": {"requests": {"cpu": 0}, "limits": {"cpu": 2}}}]
    manifests = {
        "limited": deployment(2, containers=limited),
        "shared-claim": [user(2), claim()],
        "own-claims": stateful(2),
        "share": deployment(1, {MEM: 6000}),
    }
    cpus = quota({"limits.cpu": 5}, scopes=["NotBestEffort"])
    cpus["metadata"]["name"] = "cpus"
    limits = [quota({"requests.storage": "40Gi"}), cpus]
    CALLER.set(Caller("team", Role.WRITE))
    async with running(data=data, fed=False) as server:
        await server.clusters.push("default", inventory([hami("a", card("x")), MADE, *limits]))
        with closing(Answerer(server.clusters, searches=1)) as answerer:
            for name, manifest in manifests.items():
                request = api.ReserveRequest(reservation_id=name, kubernetes=text_of(manifest))
                assert (await answerer.reservations.reserve(request, None)).HasField("reservation")
    async with aclosing(open_vault(None, data)) as vault:
        await back_up(vault, backup, force=False)


async def write_restored(root, etcd, scratch):
    """A backup, the stores restored from it with a pin added, and their counts of writes."""
    root.mkdir()
    await back_up_manifests(scratch / "first", root / "backup.db")
    for kind, url in ("sqlite", None), ("etcd", etcd.url("fixture")):
        data, folder = scratch / kind, root / kind
        async with aclosing(open_vault(url, data)) as vault:
            await restore(vault, root / "backup.db", force=False)
        async with running(url, data, fed=False) as server:
            await seats(server, gated("p", of="share"))
        folder.mkdir()
        for file in data.glob("rackfit.[dc]*"):
            shutil.copy(file, folder)
    shutil.copy(*(scratch / "etcd").glob("*.seen"), root / "etcd/seen")
    write_keys(etcd, root)


if __name__ == "__main__":
    fillers = {"": fill, "-kubernetes": fill_kubernetes, "-steps": fill_steps, "-rules": fill_rules}
    fillers |= {"-ties": fill_ties, "-pod-rules": fill_pod_rules, "-attaching": fill_attaching}
    fillers |= {"-volumes": fill_volumes}
    for ending, filler in fillers.items():
        folder = Path(__file__).with_name("fixtures") / f"format-{FORMAT_VERSION}{ending}"
        if not folder.exists():
            write_both(filler, folder)
    if not (folder := folder.with_name(f"format-{FORMAT_VERSION}-restored")).exists():
        with running_etcd() as etcd, tempfile.TemporaryDirectory() as scratch:
            asyncio.run(write_restored(folder, etcd, Path(scratch)))
