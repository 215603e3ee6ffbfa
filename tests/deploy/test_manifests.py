"""The manifests, applied to a real API server. It has no kubelet, so `Pod` plays that part."""

import base64
import json
import re
import subprocess
from contextlib import contextmanager

import pytest
import yaml

import rackfit
from rackfit_server.sources.kubernetes.digests import KINDS
from tests.http.common import get_path
from tests.serve.common import eventually, health
from tests.support.certificates import issue
from tests.support.etcd import running_etcd
from tests.support.kubernetes import node, pod, running_kubernetes, storage_class
from tests.support.outside import ROOT
from tests.support.seeds import only_in_ci
from tests.support.server import RACKFIT, running_server

DEPLOY = ROOT / "deploy"
SERVICE_NAME = "rackfit.rackfit.svc"
WATCHED = {".".join([path[-1], *path[1:-2]]) for path in (kind.path.split("/") for kind in KINDS)}
READS = {(resource, verb) for resource in WATCHED for verb in ("list", "watch")}
AKASH_LABELS = ",".join(
    f"app.kubernetes.io/{pair}"
    for pair in (
        "name=inventory",
        "instance=inventory-service",
        "component=operator",
        "part-of=provider",
    )
)


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return issue(tmp_path_factory.mktemp("pki"), "ca")


@pytest.fixture(scope="module")
def kube(authority):
    gpus = {"labels": {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}, "nvidia.com/gpu": 8}
    identity = issue(authority.cert.parent, "server", f"DNS:{SERVICE_NAME}", authority=authority)
    with running_kubernetes() as cluster:
        cluster.create(node("gpu-1", **gpus), pod("busy", "gpu-1", cpu=3), storage_class("fast"))
        apply(cluster, "server")
        secret = ["create", "secret", "generic", "--namespace=rackfit"]
        files = {"tls.crt": identity.cert, "tls.key": identity.key, "ca.crt": authority.cert}
        cluster.kubectl(*secret, "rackfit-tls", *(f"--from-file={k}={v}" for k, v in files.items()))
        tokens = (f"--from-literal={role}-token={role}s" for role in ("read", "write", "report"))
        cluster.kubectl(*secret, "rackfit-tokens", *tokens)
        yield cluster


def apply(kube, folder):
    # A pod that breaks the "restricted" security level draws a warning.
    kube.kubectl("apply", "--warnings-as-errors", "--kustomize", DEPLOY / folder)


def get(kube, namespace, *what):
    return json.loads(kube.kubectl("get", "--namespace", namespace, "--output=json", *what))


def permissions(kube, namespace, account):
    """What an account may do beyond what any account may."""

    def allowed(name):
        user = f"--as=system:serviceaccount:{namespace}:{name}"
        table = kube.kubectl("auth", "can-i", "--list", "--namespace", namespace, user)
        rows = re.findall(r"^(\S+) .*\[(.*)\]$", table, re.MULTILINE)
        return {(resource, verb) for resource, verbs in rows for verb in verbs.split()}

    return allowed(account) - allowed("other")


class Pod:
    """A workload's container, with its projected volume in a folder and its ports on loopback."""

    def __init__(self, kube, namespace, workload, folder):
        self._kube, self._namespace, self._folder = kube, namespace, folder
        self.spec = get(kube, namespace, workload)["spec"]["template"]["spec"]
        [self.container] = self.spec["containers"]
        self.args = [arg.replace("/etc/rackfit", str(folder)) for arg in self.container["args"]]
        folder.mkdir()
        [mounted] = self._mounted("/etc/rackfit") or [{"projected": {"sources": []}}]
        for source in mounted["projected"]["sources"]:
            self._project(*source.popitem())

    def _mounted(self, path):
        names = [m["name"] for m in self.container["volumeMounts"] if m["mountPath"] == path]
        return [volume for volume in self.spec["volumes"] if volume["name"] in names]

    def _project(self, kind, source):
        data = get(self._kube, self._namespace, kind, source["name"])["data"]
        for item in source.get("items") or [{"key": key, "path": key} for key in data]:
            value = data[item["key"]]
            content = base64.b64decode(value) if kind == "secret" else value.encode()
            (self._folder / item["path"]).write_bytes(content)

    @contextmanager
    def serving(self, *flags):
        account = self._kube.account_kubeconfig(self.spec["serviceAccountName"], self._namespace)
        loopback = [f"{flag}=127.0.0.1:0" for flag in ("--listen", "--health-listen", "--metrics")]
        assert self.args[0] == "serve"
        env = {"KUBECONFIG": str(account)}
        for each in self.container.get("env", ()):
            if secret := each.get("valueFrom", {}).get("secretKeyRef"):
                data = get(self._kube, self._namespace, "secret", secret["name"])["data"]
                env[each["name"]] = base64.b64decode(data[secret["key"]]).decode()
        with running_server(*self.args[1:], *loopback, *flags, env=env) as server:
            yield server

    def check_probes(self, port, address):
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            target = self.container[probe]["grpc"]
            assert target["port"] == port
            assert health(address, target.get("service", "")) == "SERVING"


def use_as_a_scheduler(pod, server, authority, folder):
    config = yaml.safe_load((folder / "config.yaml").read_text())
    probes = server.wait_for(r'"health port open".*"address": "(.*?)"')[1]
    pod.check_probes(int(config["health_listen"].split(":")[1]), probes)
    tls = rackfit.Tls(authority.cert, server_name=SERVICE_NAME)
    with rackfit.Client(server.address, tls=tls, token="writes") as client:
        info = client.get_cluster().info
        assert not info.source.last_error
        assert not any("cannot be listed" in note for note in info.notes)
        assert client.fit(cpu=6).groups[0].verdict == rackfit.VERDICT_NO_FIT
        assert client.reserve("job", cpu=5, gpu=8, gpu_model="h100").HasField("reservation")


@only_in_ci
def test_one_server_and_its_agents(kube, authority, tmp_path):
    assert permissions(kube, "rackfit", "rackfit") == READS
    apply(kube, "agent")
    agent = Pod(kube, "rackfit", "daemonset/rackfit-agent", tmp_path / "agent")
    assert agent.spec["automountServiceAccountToken"] is False
    assert not (tmp_path / "agent/tls.key").exists()
    env = {each["name"]: each.get("value") for each in agent.container["env"]}
    assert env.keys() == {"RACKFIT_SERVER", "RACKFIT_NODE_NAME"}
    service = get(kube, "rackfit", "statefulset/rackfit")["spec"]["serviceName"]
    assert env["RACKFIT_SERVER"] == f"rackfit-0.{service}.rackfit.svc:8081"

    pod = Pod(kube, "rackfit", "statefulset/rackfit", tmp_path / "server")
    with pod.serving() as server:
        use_as_a_scheduler(pod, server, authority, tmp_path / "server")
        env = {"RACKFIT_SERVER": server.address, "RACKFIT_NODE_NAME": "gpu-1"}
        subprocess.run([RACKFIT, *agent.args, "--once"], env=env, check=True)
        tls = rackfit.Tls(authority.cert, server_name=SERVICE_NAME)
        with rackfit.Client(server.address, tls=tls, token="reads") as client:
            eventually(lambda: client.query_node().resources.cpu.info)
        token = (tmp_path / "agent/token").read_text()
        with (
            rackfit.Client(server.address, tls=tls, token=token) as client,
            pytest.raises(rackfit.PermissionDeniedError),
        ):
            client.release("job")
    assert "akash.network" not in kube.get("Node", "gpu-1")["metadata"]["labels"]


@only_in_ci
def test_replicas_on_etcd(kube, authority, tmp_path):
    # Kubernetes cannot take a volume claim away from a StatefulSet that exists.
    kube.kubectl("delete", "--namespace=rackfit", "statefulset/rackfit")
    apply(kube, "replicas")
    spec = get(kube, "rackfit", "statefulset/rackfit")["spec"]
    assert (spec["replicas"], spec.get("volumeClaimTemplates")) == (3, None)
    pod = Pod(kube, "rackfit", "statefulset/rackfit", tmp_path / "server")
    assert yaml.safe_load((tmp_path / "server/config.yaml").read_text())["store"]
    with running_etcd() as etcd, pod.serving("--store", etcd.url("deployed")) as server:
        use_as_a_scheduler(pod, server, authority, tmp_path / "server")
        assert etcd.keys("/deployed/")


@only_in_ci
def test_in_place_of_akashs_operator(kube, tmp_path):
    namespace = "akash-services"
    kube.kubectl("create", "namespace", namespace)
    kube.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/warn=restricted")
    apply(kube, "akash-operator")
    given = ["--namespace", namespace, "--from-literal"]
    config = "config.yaml=version: v1\nexclude: {nodes: [^kept-out$]}"
    kube.kubectl("create", "configmap", "operator-inventory", *given, config)
    kube.kubectl("create", "secret", "generic", "rackfit-agent", *given, "token=reports")
    kube.create(node("kept-out"))
    assert permissions(kube, namespace, "rackfit-inventory") == READS | {("nodes", "patch")}

    [service] = get(kube, namespace, "services", "--selector", AKASH_LABELS)["items"]
    assert [port["name"] for port in service["spec"]["ports"]] == ["rest", "grpc"]
    template = get(kube, namespace, "deployment/rackfit-inventory")["spec"]["template"]
    assert template["metadata"]["labels"] == service["spec"]["selector"]
    assert template["metadata"]["labels"] == service["metadata"]["labels"]

    pod = Pod(kube, namespace, "deployment/rackfit-inventory", tmp_path / "operator")
    assert pod.container["name"] == "operator-inventory"
    agent = Pod(kube, namespace, "daemonset/rackfit-agent-inventory", tmp_path / "agent")
    env = {each["name"]: each.get("value") for each in agent.container["env"]}
    assert env["RACKFIT_SERVER"] == f"{service['metadata']['name']}.{namespace}.svc:8081"
    assert not get(kube, namespace, "daemonsets", "--selector", AKASH_LABELS)["items"]
    assert "--http=0.0.0.0:8080" in pod.args
    assert {"name": "rest", "containerPort": 8080, "protocol": "TCP"} in pod.container["ports"]
    with pod.serving("--http=127.0.0.1:0") as server, rackfit.Client(server.address) as client:
        pod.check_probes(8081, server.address)
        assert [each["name"] for each in get_path(server, "/v1/inventory").json["nodes"]] == [
            "gpu-1"
        ]
        assert client.query_node().resources.volumes_mounted.capacity.string == "0"
        with pytest.raises(rackfit.PermissionDeniedError):
            client.reserve("job", cpu=1)
        label = "akash.network/capabilities.gpu.vendor.nvidia.model.h100"
        eventually(lambda: kube.get("Node", "gpu-1")["metadata"]["labels"].get(label) == "8")
        env = {"RACKFIT_SERVER": server.address, "RACKFIT_NODE_NAME": "gpu-1"}
        subprocess.run([RACKFIT, *agent.args, "--once"], env=env, check=True)
        eventually(lambda: client.query_node().resources.cpu.info)
    assert "akash.network" not in kube.get("Node", "kept-out")["metadata"].get("labels", {})
    kube.kubectl("label", "node", "gpu-1", "akash.network-")


def test_the_image_copies_only_what_exists_and_is_not_ignored():
    copies = re.findall(r"^COPY ([^-].*) \S+$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    sources = {source for copy in copies for source in copy.split()}
    kept = re.findall(r"^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    assert sources == set(kept)
    assert all((ROOT / source).exists() for source in sources)


def test_the_image_runs_with_the_settings_that_it_compiled_the_kernel_with():
    _, build, final = re.split(r"^FROM ", (DEPLOY / "Dockerfile").read_text(), flags=re.MULTILINE)
    assert "-m rackfit_server.fit.warmup" in build
    settings = [re.findall(r"NUMBA_\w+=\S+", stage) for stage in (build, final)]
    assert settings == [["NUMBA_CPU_NAME=generic"]] * 2
