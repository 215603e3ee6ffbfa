"""The live source against a real API server."""

import asyncio
import json

import pytest
import yaml

from rackfit_common.reading.kubectl import FULL_DUMP
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Node
from rackfit_proto.rackfit.v1.cluster_pb2 import OUT_OF_SERVICE_CAUSE_CORDONED
from rackfit_server.inventory.notes import public_part
from rackfit_server.inventory.pool_marks import is_unsized
from rackfit_server.kubernetes.objects import KINDS
from rackfit_server.sources.kubernetes import api, kubeconfig
from rackfit_server.sources.kubernetes.dump import read_dump
from rackfit_server.sources.kubernetes.settings import KubernetesSettings
from tests.kubernetes.helpers import GPU, Proxy, by_name, figures, following, pools, skus, until
from tests.support.kubernetes import node, pod, storage_capacity, storage_class, volume
from tests.topology.helpers import topology

H100 = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3", "nvidia.com/gpu.count": "8"}
AKASH_H100 = "akash.network/capabilities.gpu.vendor.nvidia.model.h100"
GI = 2**30
TRACKED = {"storageCapacity": True}


def account(kube, name, *rules):
    rules = [{"apiGroups": [g], "resources": r.split(), "verbs": v.split()} for g, r, v in rules]
    metadata = {"name": name}
    kube.create(
        {"kind": "ServiceAccount", "metadata": metadata},
        {"kind": "ClusterRole", "metadata": metadata, "rules": rules},
        {
            "kind": "ClusterRoleBinding",
            "metadata": metadata,
            "roleRef": {"kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
        },
    )
    return kube.account_kubeconfig(name)


def akash_labels(kube, name):
    labels = kube.get("Node", name)["metadata"].get("labels", {})
    return {key: value for key, value in labels.items() if key.startswith("akash.network")}


async def test_a_pod_event_updates_its_node_alone(kube):
    kube.create(node("a"), node("b"))
    async with following(kube.kubeconfig) as seen:
        kube.create(pod("unbound", None, cpu=1))
        await until(lambda: "PendingPod/default/unbound" in seen.objects)
        kube.create(pod("p", "a", cpu="3720m"))
        await until(lambda: seen.cpu_used("a") == "3720m")
        kube.patch("Pod", "p/status", {"status": {"message": "pulling its image"}})
        beat = {"type": "Ready", "status": "True", "lastHeartbeatTime": "2030-01-01T00:00:00Z"}
        kube.patch("Node", "b/status", {"status": {"conditions": [beat]}})
        kube.patch("Pod", "p/status", {"status": {"phase": "Succeeded"}})
        await until(lambda: seen.cpu_used("a") == "0")
    assert [[each.name for each in update.nodes] for update in seen.updates] == [[], ["a"], ["a"]]


async def test_lists_come_in_pages_and_equal_what_kubectl_dumps(kube, monkeypatch):
    monkeypatch.setattr(api, "PAGE_SIZE", 2)
    kube.create(*(node(f"n{i}", labels=H100, **{GPU: 8}) for i in range(5)))
    kube.create(*(pod(f"p{i}", f"n{i % 3}", cpu="250m", **{GPU: 1}) for i in range(7)))
    kube.create(pod("done", "n0", cpu=4, status={"phase": "Failed"}))
    kube.create(storage_class("fast"), storage_capacity("all", "fast", "1Ti"))
    async with following(kube.kubeconfig) as seen:
        assert [seen.cpu_used(f"n{i}") for i in range(5)] == ["750m", "500m", "500m", "0", "0"]
    for form, load in (("json", json.loads), ("yaml", yaml.safe_load)):
        text = kube.kubectl(*FULL_DUMP.split()[1:-1], form)
        dumped = read_dump([load(text)], KubernetesSettings())
        assert by_name(dumped.objects) == seen.objects
        assert list(dumped.cluster.nodes) == list(seen.nodes.values())
        assert list(dumped.details) == list(seen.details.values())
        assert list(dumped.cluster.storage) == seen.storage


async def test_a_drained_node_returns_once_with_the_same_totals(kube):
    kube.create(node("a", labels=H100, **{GPU: 8}), pod("p", "a", cpu=1))
    async with following(kube.kubeconfig) as seen:
        before = dict(seen.nodes), dict(seen.details)
        kube.patch("Node", "a", {"spec": {"unschedulable": True}})
        await until(lambda: seen.details["a"].out_of_service.cause == OUT_OF_SERVICE_CAUSE_CORDONED)
        kube.delete("Node", "a")
        await until(lambda: not seen.nodes)
        kube.create(node("a", labels=H100, **{GPU: 8}))
        await until(lambda: seen.nodes)
        assert (seen.nodes, seen.details) == before


async def test_storage_follows_its_objects(kube):
    kube.create(node("a", labels={"zone": "1"}), node("b"), storage_class("fast"))
    async with following(kube.kubeconfig) as seen:
        assert pools(seen.storage) == {"fast": ("-1", "0")}
        kube.create({"kind": "CSIDriver", "metadata": {"name": "csi.example.com"}, "spec": TRACKED})
        await until(lambda: is_unsized(seen.storage[0].quantity))
        assert "storage class fast has no known size" in seen.notes[0]
        kube.create(storage_capacity("one", "fast", "90Gi", zone="1"), volume("v", "fast", "10Gi"))
        await until(lambda: pools(seen.storage) == {"fast": (str(100 * GI), str(10 * GI))})
        assert [each.capabilities.storage_classes for each in seen.nodes.values()] == [["fast"], []]
        assert not seen.notes
        kube.delete("CSIStorageCapacity", "one")
        await until(lambda: is_unsized(seen.storage[0].quantity))
        kube.delete("StorageClass", "fast")
        await until(lambda: not seen.storage)
        assert not seen.nodes["a"].capabilities.storage_classes


async def test_objects_and_nominated_pods_are_followed_one_at_a_time(kube):
    quota = {"kind": "ResourceQuota", "metadata": {"name": "q", "annotations": {"a": "hunter2"}}}
    kube.create(node("a"))
    async with following(kube.kubeconfig) as seen:
        # Kubeflow's kinds are not installed, so there are none of them.
        assert {"ResourceQuota", "TrainingRuntime"} < set(seen.kubernetes.listed_kinds)
        kube.create(quota | {"spec": {"hard": {"pods": "3"}}})
        await until(lambda: seen.updates)
        assert seen.objects["ResourceQuota/default/q"] == {
            "metadata": {"name": "q", "namespace": "default"},
            "spec": {"hard": {"pods": "3"}},
        }
        kube.patch("ResourceQuota", "q", {"metadata": {"annotations": {"a": "other"}}})
        kube.delete("ResourceQuota", "q")
        await until(lambda: "ResourceQuota/default/q" not in seen.objects)
        kube.create(pod("next", None, cpu=1))
        await until(lambda: "PendingPod/default/next" in seen.objects)
        kube.patch("Pod", "next/status", {"status": {"nominatedNodeName": "a"}})
        await until(lambda: seen.details["a"].allocations)
    assert (seen.details["a"].allocations[0].nominated, seen.cpu_used("a")) == (True, "0")
    sizes = [(len(u.objects), len(u.remove_objects), len(u.nodes)) for u in seen.updates]
    assert sizes == [(1, 0, 0), (0, 1, 0), (2, 0, 0), (1, 0, 1)]


async def test_a_kind_is_read_at_whichever_version_has_it(kube):
    def define(kind, plural, version):
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        served = {"name": version, "served": True, "storage": True}
        spec = {"group": "kueue.x-k8s.io", "scope": "Cluster"}
        spec["names"] = {"kind": kind, "plural": plural}
        spec["versions"] = [served | {"schema": {"openAPIV3Schema": schema}}]
        metadata = {"name": f"{plural}.kueue.x-k8s.io"}
        kube.create({"kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})

    def lists_topologies():
        return kube.http.get(path).is_success and "v1alpha1" in kube.http.get(group).text

    group = "apis/kueue.x-k8s.io"
    path = f"{group}/v1alpha1/topologies"
    config = account(kube, "kueue", ("", "nodes pods", "list watch"), ("*", "topologies", "*"))
    try:
        # As in Kueue 0.13, the group's best version is not one of this kind.
        define("Workload", "workloads", "v1beta1")
        define("Topology", "topologies", "v1alpha1")
        await until(lists_topologies)
        kube.http.post(path, json=topology("rack", name="a", version="kueue.x-k8s.io/v1alpha1"))
        async with following(config) as seen:
            assert seen.objects["Topology/a"]["spec"] == {"levels": [{"nodeLabel": "rack"}]}
            assert {"Topology", "KaiTopology"} <= set(seen.kubernetes.listed_kinds)
            kube.http.delete(f"{path}/a")
            await until(lambda: not seen.objects)
    finally:
        kube.clear("CustomResourceDefinition")


async def test_odd_objects_do_not_take_the_source_down(kube):
    async with following(kube.kubeconfig) as seen:
        kube.create(
            node("hami", annotations={"hami.io/node-nvidia-register": "[{"}, **{GPU: 10}),
            node("vast", labels=H100, cpu="9e30", **{GPU: 10**15}),
            pod("line", "hami", cpu=1, annotations={"note": "next\x85line\u2028here"}),
            pod("share", "hami", cpu=1, annotations={"hami.io/vgpu-devices-allocated": "x,,;:"}),
            pod("endless", "vast", memory="1e2000"),
        )
        await until(lambda: seen.cpu_used("hami") == "2" and len(seen.notes) == 3)
    assert not seen.errors
    (note,) = (note for note in seen.notes if "default/endless" in note)
    assert public_part(note) == "a Pod cannot be read, so its node counts as full"
    slots = seen.details["vast"].pods
    assert int(slots.allocated.string) >= int(slots.allocatable.string)


async def test_a_silent_connection_is_noticed_and_a_deletion_in_the_gap_is_not_missed(kube):
    kube.create(node("a"), node("unchanged"), pod("old", "a", cpu=1))
    async with Proxy(kube.port) as proxy:
        config = kube.write_kubeconfig("proxied", port=proxy.port)
        async with following(config, watch_seconds=2) as seen:
            proxy.fall_silent()
            kube.delete("Pod", "old")
            kube.create(pod("new", "a", cpu=2))
            await until(lambda: not seen.in_contact)
            assert seen.cpu_used("a") == "1"
            proxy.recover()
            await until(lambda: seen.in_contact)
            assert seen.cpu_used("a") == "2"
    assert [each.name for update in seen.updates for each in update.nodes] == ["a"]


async def test_410_after_a_restart_lists_again(kube, monkeypatch):
    """The source is held between two watches while the API server forgets its history."""
    kube.create(node("a"), pod("old", "a", cpu=1), pod("kept", "a", cpu=4))
    watch, resume, held = api.Api.watch, asyncio.Event(), set()

    async def held_watch(self, kind, version):
        held.add(kind)
        await resume.wait()
        async for item in watch(self, kind, version):
            yield item

    monkeypatch.setattr(api.Api, "watch", held_watch)
    async with following(kube.kubeconfig) as seen:
        served = [kind for kind in KINDS if kube.http.get(kind.path).is_success]
        await until(lambda: len(held) == len(served))
        kube.delete("Pod", "old")
        kube.create(pod("new", "a", cpu=2))
        kube.stop_api_server()
        await asyncio.to_thread(kube.start_api_server)
        assert seen.cpu_used("a") == "5"
        resume.set()
        await until(lambda: seen.in_contact and seen.cpu_used("a") == "6")
        assert "the watch of pods fell behind; listing them again" in seen.errors
        kube.delete("Pod", "kept")
        await until(lambda: seen.cpu_used("a") == "2")


async def test_an_agent_enriches_a_node_whenever_it_appears(kube):
    report = Node(name="a", capabilities={"rdma_fabric": "roce", "nccl_hca_prefix": "mlx5"})
    report.resources.cpu.quantity.allocatable.string = "999"
    async with following(kube.kubeconfig) as seen:
        assert not seen.source.enrich(report, None)
        kube.create(node("a", **{"rdma/shared": 63, GPU: 1}))
        await until(lambda: seen.nodes)
        assert seen.nodes["a"].capabilities.rdma_fabric == "roce"
        assert figures(seen.nodes["a"].resources.cpu.quantity) == ("8", "8", "0")
        report.resources.gpu.info.add(vendor="nvidia", name="l4", memory_size="24Gi")
        assert seen.source.enrich(report, None)
        await until(lambda: skus(seen.nodes["a"]) == [("nvidia", "l4", "24Gi")])


async def test_labels_are_kept_with_the_documented_verbs(kube):
    config = account(
        kube,
        "operator",
        ("", "nodes pods persistentvolumes", "list watch"),
        ("storage.k8s.io", "storageclasses csistoragecapacities", "list watch"),
        ("", "nodes", "patch"),
    )
    stale = {"akash.network/capabilities.gpu.vendor.nvidia.model.t4": "1", "akash.network/own": "x"}
    kube.create(node("a", labels=H100 | stale, **{GPU: 8}), storage_class("beta3"))
    kube.create(node("private", labels={"akash.network": "true"}))
    wanted = {
        "akash.network": "true",
        "akash.network/own": "x",
        "akash.network/capabilities.storage.class.beta3": "1",
        AKASH_H100: "8",
        f"{AKASH_H100}.ram.80Gi": "8",
        f"{AKASH_H100}.interface.sxm": "8",
    }
    settings = {"pool_sizes": {"beta3": "1Ti"}, "exclude_nodes": ("^priv",)}
    async with following(config, write_labels=True, **settings) as seen:
        await until(lambda: akash_labels(kube, "a") == wanted and not akash_labels(kube, "private"))
        kube.patch("Node", "a", {"metadata": {"labels": {AKASH_H100: None}}})
        await until(lambda: akash_labels(kube, "a") == wanted)
        kube.patch("Node", "a", {"spec": {"unschedulable": True}})
        await until(lambda: "akash.network" not in akash_labels(kube, "a"))
        assert seen.notes[1].endswith("a question that needs them is undecided")
        unseen = [each.partition(":")[0] for each in (seen.notes[0], *seen.notes[2:])]
        assert unseen == ["resourceslices", "private"]
    allowed = {"CSIStorageCapacity", "PersistentVolume", "StorageClass"}
    # The group of the first is served, and the others' are not.
    unserved = {"DeviceTaintRule", "TrainingRuntime", "Topology"}
    assert allowed | unserved <= set(seen.kubernetes.listed_kinds)
    assert {"ResourceQuota", "ResourceSlice", "CSIDriver"} < set(seen.kubernetes.forbidden_kinds)
    assert not seen.errors


async def test_a_pod_uses_its_service_account(kube, tmp_path, monkeypatch):
    config = json.loads(account(kube, "inside", ("", "nodes pods", "list watch")).read_text())
    (tmp_path / "token").write_text(config["users"][0]["user"]["token"])
    (tmp_path / "namespace").write_text("default")
    (tmp_path / "ca.crt").symlink_to(config["clusters"][0]["cluster"]["certificate-authority"])
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(kube.port))
    kube.create(node("a"))
    async with following(None) as seen:
        assert (list(seen.nodes), seen.source.origin) == (["a"], kube.url)


async def test_a_token_from_an_exec_plugin(kube, tmp_path):
    config = json.loads(kube.kubeconfig.read_text())
    reply = json.dumps({"status": config["users"][0]["user"]})
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "echo", "args": [reply]}
    config["users"][0]["user"] = {"exec": plugin}
    (tmp_path / "config").write_text(json.dumps(config))
    kube.create(node("a"))
    async with following(tmp_path / "config") as seen:
        assert list(seen.nodes) == ["a"]


async def test_it_only_reads_unless_asked(kube):
    kube.create(node("a", labels=H100, **{GPU: 8}))
    version = kube.get("Node", "a")["metadata"]["resourceVersion"]
    async with following(kube.kubeconfig) as seen:
        kube.create(pod("p", "a", cpu=1))
        await until(lambda: seen.cpu_used("a") == "1")
    assert kube.get("Node", "a")["metadata"]["resourceVersion"] == version


async def test_missing_rights_to_storage_and_labels_are_noted(kube):
    config = account(kube, "narrow", ("", "nodes pods", "list watch"))
    kube.create(node("a"))
    async with following(config, write_labels=True, pool_sizes={"beta3": "1Gi"}) as seen:
        await until(lambda: len(seen.notes) == 4)
        assert "beta3 has no known room without persistentvolumes" in seen.notes[0]
        assert "needs the verb patch on nodes" in seen.notes[1]
        assert "StorageClass" in seen.kubernetes.forbidden_kinds
        assert pools(seen.storage) == {"beta3": ("", "0")}


@pytest.mark.parametrize("fault", ["no right to pods", "a bad token"])
async def test_a_cluster_whose_pods_cannot_be_seen_is_never_served_as_idle(kube, fault):
    kube.create(node("a"))
    if fault == "a bad token":
        config, said = kube.write_kubeconfig("wrong", token="not-the-token"), "401"
    else:
        config, said = account(kube, "blind", ("", "nodes", "list watch")), "pods is forbidden"
    async with following(config, wait=False) as seen:
        await until(lambda: any(said in error for error in seen.errors))
    assert not seen.nodes
    assert not any("not-the-token" in error or ":default:" in error for error in seen.errors)
