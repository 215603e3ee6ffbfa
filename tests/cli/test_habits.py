"""What people who use kubectl expect: a plugin, filters, formats, folders and completion."""

import gzip
import json
import os
import re
import subprocess
import threading

import pytest
import yaml

from tests.plans.clusters import gpu_node, owned
from tests.support import build, kubernetes
from tests.support.outside import ROOT, program
from tests.support.server import RACKFIT

ZONE = "topology.kubernetes.io/zone"
NODES = [
    gpu_node("a", labels={ZONE: "east", "team": "010"}),
    gpu_node("b", labels={ZONE: "west"}),
    gpu_node("c", 2, labels={ZONE: "west", "nvidia.com/gpu.product": "Tesla-T4"}),
    kubernetes.node("d"),
]
PODS = [owned("web", "a", 3), owned("db", "b", 1)]


def listing(*items):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items})


@pytest.fixture
def dump(save):
    return save(listing(*NODES, *PODS), "dump.json")


@pytest.mark.parametrize(
    ("args", "names"),
    [
        ("c a a", "c a"),
        ("nodes", "a b c d"),
        ("no node/b", "b"),
        (f"-l {ZONE}=west", "b c"),
        (f"-l {ZONE}!=west -l !team", "d"),
        ("--gpu-model h100", "a b"),
        ("--model t4,nvidia/h100/80Gi", "a b c"),
        (f"a b -l {ZONE}=west --model H100", "b"),
        ("--model b200", ""),
    ],
)
def test_get_chooses_nodes(run, dump, args, names):
    result = run("get", "-i", dump, "-o", "name", *args.split())
    assert (result.exit_code, result.stdout.split()) == (0, names.split())
    assert ("no node matches" in result.stderr) == (not names)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("a z", "there is no node 'z'"),
        ("-l =x", "'--selector' / '-l'"),
        ("--model a/b/c/d", "'--gpu-model'"),
        ("--json -o yaml", "not both"),
        ("--full -o wide", "not both"),
    ],
)
def test_get_refuses(run, dump, args, words):
    result = run("get", "-i", dump, *args.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr


def test_labels_that_are_unknown_are_not_absent(run, save):
    result = run("get", "-i", save(build.cluster(build.node("a"))), "-l", "!spot")
    assert (result.exit_code, "gives no node labels" in result.stderr) == (2, True)


def test_formats(run, save, dump):
    wide = run("get", "a", "-i", dump, "-o", "wide").stdout
    assert re.search(r"1 node\. .* 5 GPU", wide)
    assert re.search(r"DISK FREE .* PODS FREE .*ZONE\na .* 5/8 .* 109/110 .*east\n", wide)
    as_json = run("get", "b", "-i", dump, "-ojson").stdout
    assert as_json == run("get", "b", "-i", dump, "--json").stdout
    assert yaml.safe_load(run("get", "b", "-i", dump, "-o", "yaml").stdout) == json.loads(as_json)
    saved = save(run("get", "a", "-i", dump, "--full", "-o", "yaml").stdout, "a.yaml")
    again, first = (json.loads(run("get", "a", "-i", f, "--full").stdout) for f in (saved, dump))
    assert (again["cluster"], again["details"]) == (first["cluster"], first["details"])


def test_kubectls_flags_are_taken(run, dump):
    job = ROOT / "examples/job.yaml"
    for usual, as_kubectl in (["fit", job], ["fit", "-f", job]), (["why"], ["why", "-A"]):
        first, second = (run(*args, "-i", dump) for args in (usual, as_kubectl))
        assert (second.exit_code, second.stdout) == (first.exit_code, first.stdout or None)
    for args in (["fit", job, "-f", job], ["fit", "-f", job, "-f", job]):
        assert "give one file" in run(*args, "-i", dump).stderr
    assert "not both" in run("labels", "--kubernetes", "-i", dump).stderr


def test_ctrl_c_is_no_crash_even_where_a_lock_then_fails(run, dump, monkeypatch):
    def interrupted(*_):
        with (lock := threading.Lock()):
            lock.release()
            raise KeyboardInterrupt

    monkeypatch.setattr("rackfit_server.cli.get.read_snapshot", interrupted)
    assert run("get", "-i", dump).exit_code == 130


def fill(folder, files):
    for name, text in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return folder


def free_gpus(run, folder):
    result = run("clusters", "--json", "-i", folder)
    assert result.exit_code == 0, result.stderr
    found = json.loads(result.stdout)["clusters"]
    return {each["header"]["clusterName"]: int(each["free"]["gpus"]) for each in found}


def test_a_folder_of_parts_is_one_cluster(run, tmp_path):
    parts = {
        "nodes.json": listing(*NODES),
        "all-pods.JSON": listing(*PODS),
        # It repeats part of another list, and is no later version of it.
        "default/pods.json.gz": listing(PODS[0]),
        "default/web/logs.txt": "{",
        "job.yaml": (ROOT / "examples/job.yaml").read_text(),
        ".git/x.json": "{",
    }
    assert free_gpus(run, fill(tmp_path / "1", parts)) == {"default": 14}
    singly = {f"{n}.yaml": yaml.safe_dump(each) for n, each in enumerate(NODES + PODS)}
    assert free_gpus(run, fill(tmp_path / "2", singly)) == {"default": 14}


def test_a_folder_of_inventories_is_a_cluster_for_each(run, tmp_path):
    fleet = {
        "my lab.yaml": (ROOT / "examples/cluster.yaml").read_text(),
        "prod.json": listing(*NODES, *PODS),
        "test/nodes.json": listing(NODES[0]),
        "test/pods.json": listing(PODS[0]),
    }
    assert free_gpus(run, fill(tmp_path, fleet)) == {"my-lab": 22, "prod": 14, "test": 5}


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"notes.txt": ""}, "has no .json or .yaml file"),
        (
            {"a.json": listing(NODES[0]), "b.json": listing(NODES[1]), "p.json": listing(*PODS)},
            "=/",
        ),
        ({"a.json": listing(*NODES), "a.yaml": listing(*NODES)}, "a cluster of the same name"),
        ({"nodes.json": listing(*NODES), "pods.json": ""}, "pods.json: this holds no Kubernetes"),
        ({"n.json": listing(*NODES), "p.json": listing({"kind": "Pod"})}, "p.json: document 1"),
    ],
)
def test_a_folder_that_is_unclear(run, tmp_path, files, words):
    result = run("get", "-i", fill(tmp_path, files))
    assert (result.exit_code, words in result.stderr) == (2, True), result.stderr


def shell(script, **env):
    path = [RACKFIT.parent, os.path.dirname(program("kubectl")), os.environ["PATH"]]  # noqa: PTH120
    env = {**os.environ, "PATH": os.pathsep.join(map(str, path)), "RACKFIT_SERVER": "", **env}
    return subprocess.run(
        ["bash", "-c", script], env=env, cwd=ROOT, capture_output=True, text=True, timeout=120
    )


def test_kubectl_runs_it_on_its_own_cluster_unless_told_otherwise(dump, tmp_path):
    named = shell(f"kubectl rackfit get -i {dump} --model t4 -o name && kubectl rackfit get -h")
    assert named.stdout.startswith("c\nUsage: kubectl rackfit get ")
    (config := tmp_path / "config").write_text("current-context: lost")
    unnamed = shell("kubectl rackfit get", KUBECONFIG=str(config))
    assert (unnamed.returncode, "'lost'" in unnamed.stderr) == (2, True), unnamed.stderr


def test_kubectl_completes_it():
    assert shell("kubectl __complete rackfit get -o y").stdout.split() == ["yaml", ":4"]
    assert shell("kubectl __complete rackfit get -i ''").stdout.split() == [":0"]
