"""Pods land where they were placed, under the real controllers and scheduler."""

import signal
import subprocess
from collections import Counter
from contextlib import ExitStack

import pytest
import yaml

import rackfit
from tests.kubernetes.helpers import GPU
from tests.manifests.helpers import HOST, text_of
from tests.manifests.test_volumes import bound, mounts, stateful
from tests.serve.common import eventually
from tests.support.etcd import running_etcd
from tests.support.kubernetes import node, pod
from tests.support.seeds import only_in_ci
from tests.support.server import RACKFIT, running_server

pytestmark = only_in_ci

JOB = """\
apiVersion: batch/v1
kind: Job
metadata: {{name: {name}}}
spec:
  parallelism: {pods}
  template:
    spec:
      restartPolicy: Never
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{{key: pool, operator: In, values: [gpu]}}]
      containers:
        - name: app
          image: app
          env: [{{name: TOKEN, value: "hunter2"}}]
          resources:
            requests: {{cpu: 100m}}
            limits: {{nvidia.com/gpu: {gpus}}}
"""
HANDED_OVER = rackfit.ReservationState.RESERVATION_STATE_HANDED_OVER


def job(name, gpus, pods=1):
    return JOB.format(name=name, gpus=gpus, pods=pods)


@pytest.fixture(scope="module")
def site(api_server, tmp_path_factory):
    """One plain server, and two replicas that release gates."""
    api_server.clear()
    config = tmp_path_factory.mktemp("landing") / "rackfit.yaml"
    settings = {"kubeconfig": str(api_server.kubeconfig), "release_gates": True}
    config.write_text(yaml.dump({"clusters": {"default": {"kubernetes": settings}}}))
    with ExitStack() as stack:
        stack.enter_context(api_server.scheduler())
        stack.enter_context(api_server.controller_manager("job"))
        api_server.config, api_server.store = config, stack.enter_context(running_etcd()).url()
        yield api_server


@pytest.fixture
def cluster(site):
    """The scheduler prefers `large`, which has more to spare of all that it scores."""
    site.clear("Job", "Pod", "Node")
    site.create(
        node("large", labels={"pool": "gpu", "kubernetes.io/hostname": "l"}, cpu=64, **{GPU: 8}),
        node("small", labels={"pool": "gpu"}, cpu=1, **{GPU: 4}),
    )
    return site


def printed(server, *args, stdin=None):
    command = [RACKFIT, "reserve", *args, "--print", "manifest", "--server", server.address]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


def landed(kube, name, count):
    def nodes():
        pods = kube.get("Pod")["items"]
        ours = [each["spec"] for each in pods if each["metadata"]["name"].startswith(name)]
        found = Counter(spec["nodeName"] for spec in ours if "nodeName" in spec)
        return found.total() == count and found

    return eventually(nodes)


def test_printed_manifests_and_patches_land_on_their_nodes(cluster, tmp_path):
    cluster.kubectl("apply", "-f", "-", stdin=job("unsteered", 4))
    assert landed(cluster, "unsteered", 1) == {"large": 1}
    cluster.clear("Job", "Pod")
    with (
        running_server("--kubeconfig", cluster.kubeconfig) as server,
        rackfit.Client(server.address) as client,
    ):
        large = printed(server, "eight", "-", stdin=job("eight", 8))
        (patch := tmp_path / "patch").write_text(printed(server, "four", "--gpu", "4"))
        patching = "patch", "--local", "-f", "-", "--patch-file", patch, "-o", "yaml"
        cluster.kubectl("apply", "-f", "-", stdin=cluster.kubectl(*patching, stdin=job("four", 4)))
        assert landed(cluster, "four", 1) == {"small": 1}
        cluster.kubectl("apply", "-f", "-", stdin=large)
        assert landed(cluster, "eight", 1) == {"large": 1}
        eventually(lambda: {each.state for each in client.list_reservations()} == {HANDED_OVER})

        # The id is used again while its old pod runs, and a launcher carries it too.
        cluster.create(node("new", labels={"pool": "gpu"}, **{GPU: 8}))
        client.release("eight")
        eventually(lambda: client.reserve("eight", gpu=8).HasField("reservation"))
        labels = {"rackfit/reservation": "eight", "rackfit/unit": "1"}
        cluster.create(pod("launcher", "new", labels=labels))
        eventually(lambda: client.get_cluster().details["new"].claims)
        assert client.get_reservation("eight").holds[0].replicas == 1
        cluster.patch("Node", "new", {"spec": {"unschedulable": True}})
        eventually(lambda: "cordoned" in client.get_reservation("eight").broken_cause)
        stored = b"".join(file.read_bytes() for file in server.data.iterdir())
        assert b"hunter2" not in stored + server.log().encode()


def test_gated_pods_go_to_exactly_their_nodes_and_none_waits_for_ever(cluster):
    args = "--config", cluster.config, "--store", cluster.store
    with (
        running_server(*args) as first,
        running_server(*args) as second,
        rackfit.Client(second.address) as client,
    ):
        theirs = printed(first, "theirs", "-", stdin=job("theirs", 6))
        ours = printed(first, "ours", "-", stdin=job("ours", 1, pods=6))
        cluster.kubectl("apply", "-f", "-", stdin=ours)
        assert landed(cluster, "ours", 6) == {"small": 4, "large": 2}

        first.stop(signal.SIGKILL)
        cluster.kubectl("apply", "-f", "-", stdin=theirs)
        assert landed(cluster, "theirs", 1) == {"large": 1}
        eventually(lambda: {each.state for each in client.list_reservations()} == {HANDED_OVER})

        # Nothing is held for a replacement, nor for the pods of a reservation that has ended.
        # A new Job makes those, since the old one would wait minutes after losing six pods.
        cluster.clear("Job", "Pod")
        cluster.kubectl("apply", "-f", "-", stdin=ours)
        assert landed(cluster, "ours", 6)
        client.release("theirs")
        cluster.clear("Job", "Pod")
        cluster.kubectl("apply", "-f", "-", stdin=theirs)
        assert landed(cluster, "theirs", 1) == {"large": 1}

        # A pod that another gate keeps back holds its seat until it is deleted.
        eventually(lambda: client.reserve("last", gpu=4).HasField("reservation"))
        labels = {"rackfit/reservation": "last", "rackfit/unit": "1"}
        gates = {"schedulingGates": [{"name": "rackfit/reservation"}, {"name": "example.com/x"}]}

        def released(name):
            cluster.create(pod(name, None, labels=labels, spec=gates, **{GPU: 4}))
            eventually(lambda: len(cluster.get("Pod", name)["spec"]["schedulingGates"]) == 1)
            return "small" in str(cluster.get("Pod", name)["spec"].get("affinity"))

        assert [released("one"), released("two")] == [True, False]
        cluster.delete("Pod", "one")
        assert released("three")


def test_a_gated_pod_goes_where_its_own_volume_is(cluster):
    cluster.create(node("far", labels={HOST: "f"}))
    for name, host in ("c0-db-0", "l"), ("c0-db-1", "f"):
        volume, claim = bound(name, host)
        cluster.create(volume, claim | {"status": {"phase": "Bound"}})
    with running_server("--config", cluster.config) as server:
        printed(server, "db", "-", stdin=text_of(stateful(2)))
        gated = {"schedulingGates": [{"name": "rackfit/reservation"}]}
        for ordinal, held in (1, "far"), (0, "large"):
            spec = gated | {"volumes": mounts(f"c0-db-{ordinal}")}
            labels = {"rackfit/reservation": "db", "rackfit/unit": "1"}
            cluster.create(pod(name := f"db-{ordinal}", None, labels=labels, spec=spec))
            eventually(lambda n=name: not cluster.get("Pod", n)["spec"].get("schedulingGates"))
            assert held in str(cluster.get("Pod", name)["spec"]["affinity"])


def test_without_the_right_to_patch_pods_no_gate_is_printed(cluster, tmp_path):
    cluster.kubectl("create", "serviceaccount", "no-patch")
    cluster.kubectl(
        "create", "clusterrole", "no-patch", "--verb=list,watch", "--resource=nodes,pods"
    )
    binding = "--clusterrole=no-patch", "--serviceaccount=default:no-patch"
    cluster.kubectl("create", "clusterrolebinding", "no-patch", *binding)
    settings = {"kubeconfig": str(cluster.account_kubeconfig("no-patch")), "release_gates": True}
    config = tmp_path / "rackfit.yaml"
    config.write_text(yaml.dump({"clusters": {"default": {"kubernetes": settings}}}))
    with running_server("--config", config) as server, rackfit.Client(server.address) as client:
        server.wait_for("may not patch pods")
        eventually(lambda: not client.get_cluster().stale)
        patch = client.reserve("job", gpu=8, print_manifest=True).manifest
        assert ("nodeAffinity" in patch, "schedulingGates" in patch) == (True, False)
        with pytest.raises(rackfit.InvalidRequestError, match="goes in a label"):
            client.reserve("team/job", gpu=1, print_manifest=True)
        assert len(client.list_reservations()) == 1
