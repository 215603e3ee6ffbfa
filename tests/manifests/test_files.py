"""Files as people write them, and what is refused."""

import json

import pytest
import yaml

from rackfit_common import limits
from rackfit_common.errors import InvalidRequestError
from rackfit_server.manifests import is_quick
from tests.manifests.helpers import (
    GI,
    GPU,
    REQUIRED,
    app,
    counts,
    deployment,
    near,
    read,
    requests,
    template,
    thing,
)
from tests.support.outside import ROOT

JOB = (ROOT / "examples/job.yaml").read_text()
WEB, DB = deployment(2), deployment(3, name="db")
MOUNTS = [{"persistentVolumeClaim": {"claimName": f"c{n}"}} for n in range(200)]
SERVICE = thing("Service", spec={"ports": [{"port": 80}]})


@pytest.mark.parametrize(
    "text",
    [
        yaml.safe_dump_all([WEB, None, SERVICE, DB], explicit_start=True),
        f"---\n# Source: empty.yaml\n---\n{yaml.safe_dump(WEB)}---\n{yaml.safe_dump(DB)}...\n",
        yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [WEB, SERVICE, DB]}),
        json.dumps(WEB) + json.dumps(DB),
        json.dumps({"kind": "DeploymentList", "items": [WEB | {"kind": None}, DB]}),
        json.dumps([deployment(9), DB, WEB]),
        json.dumps(
            [
                WEB,
                DB,
                thing(
                    "Pod",
                    spec=template()["spec"],
                    metadata={"annotations": {"helm.sh/hook": "test"}},
                ),
            ]
        ),
        json.dumps(
            thing(
                "AppWrapper",
                spec={"components": [{"template": WEB}, {"template": DB}]},
                apiVersion="workload.codeflare.dev/v1beta2",
            )
        ),
    ],
)
def test_forms_of_a_file(text):
    assert counts(text) == {"Deployment/web": 2, "Deployment/db": 3}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("# Two", "\ufeff# Two"),
        ("parallelism: 2", 'parallelism: "2"'),
        ("128Gi", "128 GiB"),
        ("resources:", "Resources:"),
        ("kind: Job", "kind: job"),
        ("apiVersion: batch/v1\n", ""),
        ("operator: Exists", "operator: exists"),
        ("value: WARN", "value: hunter2"),
        ("name: train\n", "name: train\n  annotations: {note: hunter2}\n"),
    ],
)
def test_spellings_and_secrets_change_nothing(old, new):
    assert old in JOB
    typed = JOB.replace(old, new)
    assert requests(typed) == {"Job/train": {GPU: 8, "cpu": 16000, "memory": 128 * GI}}
    assert counts(typed) == {"Job/train": 2}
    assert "hunter2" not in repr(read(typed))
    assert read(typed).digest == read(JOB).digest or "GiB" in new


def test_the_digest_tells_requests_apart():
    texts = [JOB, JOB.replace("cpu: 16", "cpu: 17"), JOB.replace("app: train", "app: other")]
    assert len({read(text).digest for text in texts} | {read(JOB, "ml").digest}) == 4


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("resources:", "resource:", r"containers\[0\]: unknown key 'resource'.* mean 'resources'"),
        ("limits:", "limit:", "mean 'limits'"),
        ("limits:", "gpus:", "unknown key 'gpus'"),
        ("tolerations:", "tolerances:", "mean 'tolerations'"),
        ("parallelism:", "paralellism:", "mean 'parallelism'"),
        ("parallelism:", "replicas:", "spec: 'replicas' does not belong here"),
        ("resources:", "needs:", "'needs' is not a field"),
        (
            "  template:",
            "  nodeSelector: {a: b}\n  template:",
            "'nodeSelector' does not belong here",
        ),
        ("            limits:\n ", "          limits:\n ", "'limits' does not belong here"),
        ("IgnoredDuringExecution", "", "requiredDuringScheduling"),
        ("nvidia.com/gpu: 8", "nvidia.com/gpus: 8", "mean 'nvidia.com/gpu'"),
        ("nvidia.com/gpu: 8", "gpu: 8", "'gpu' is not a resource"),
        ("nvidia.com/gpu: 8", "nvidia.com/gpu: 0.5", "must be a whole number"),
        ("cpu: 16", "nvidia.com/gpu: 4", "needs a limit, and any request must equal it"),
        ("nvidia.com/gpu: 8", "cpu: 8", "requests.cpu: 16 is above the limit of 8"),
        ("nvidia.com/gpu: 8", "hugepages-2Mi: 3Mi", "whole number of pages"),
        ("128Gi", "lots", "requests.memory: expected a quantity"),
        ("cpu: 16", "cpu: -1", "negative"),
        ("parallelism: 2", "parallelism: -2", "spec.parallelism: expected a whole number"),
        ("operator: Exists", "operator: Exist", "one of Equal, Exists"),
        ("kubernetes.io/hostname", "node name", "not the key of a label"),
        ("kind: Job", "kind: Jbo", "`kind` is misspelt"),
        ("batch/v1", "apps/v1", "only in the API group 'batch'"),
        ("batch/v1", "example.com/v1", "only in the API group 'batch'"),
        ("kind: Job", "kind: Rollout", "spec.template.spec.containers, but rackfit does not know"),
        ("parallelism: 2", "parallelism: 0", "asks for no pods"),
        ("  name: train\n", "", "needs a name"),
        ("cpu: 16", "cpu: {{ .Values.cpu }}", "helm template"),
    ],
)
def test_a_slip_is_refused_with_its_place(old, new, message):
    assert old in JOB
    with pytest.raises(InvalidRequestError, match=message) as caught:
        read(JOB.replace(old, new).replace("WARN", "hunter2"))
    assert str(caught.value).startswith("kubernetes")
    assert "hunter2" not in str(caught.value)


def spread(**fields):
    usual = {"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [usual | fields]}


def on_nodes(*terms):
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"containers": []}, "a pod needs some"),
        ({"containers": "hunter2"}, "expected a list, found text"),
        ({"nodeSelector": {"gpu": "NVIDIA A100"}}, "not a value"),
        (on_nodes(), "nodeSelectorTerms: it needs 1"),
        (on_nodes({"matchExpressions": [{"key": "a", "operator": "In"}]}), "takes some values"),
        (on_nodes({"matchExpressions": [{"key": "a", "operator": "Gt"}]}), "takes one value"),
        (on_nodes({"matchFields": [{"key": "a", "values": ["b"]}]}), "takes metadata.name"),
        (spread(maxSkew=0), "maxSkew"),
        (spread(whenUnsatisfiable=None), "whenUnsatisfiable"),
        (spread(matchLabelKeys=["a"]), "needs a labelSelector"),
        (
            {"affinity": near("podAffinity", "", labelSelector=app("a"))},
            "topologyKey: it is needed",
        ),
        ({"affinity": near("podAffinity", labelSelector={"app": "a"})}, "unknown key 'app'"),
        ({"tolerations": [{"effect": "NoSchedule"}]}, "must be Exists"),
        ({"tolerations": [{"operator": "Exists"}] * 300}, "over the limit"),
        ({"resources": {"limits": {GPU: 1}}}, "a whole pod takes only"),
        ({"volumes": [{"name": "v", "persistentVolumeClaim": {}}]}, "needs a claimName"),
    ],
)
def test_what_the_api_server_would_reject(spec, message):
    with pytest.raises(
        InvalidRequestError, match=f"Deployment 'web': spec.template.spec.*{message}"
    ):
        read(deployment(**spec))


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ("", "asks for no pods"),
        ([SERVICE], "asks for no pods"),
        ("replicaCount: 3", "not a Kubernetes object"),
        ({"apiVersion": "v1", "items": [WEB]}, "cut short"),
        (deployment(limits.REPLICAS + 1), "over the limit of 100,000"),
        ([deployment(name=f"d{n}") for n in range(limits.UNITS + 1)], "128 pod templates"),
        ("#" * (limits.MANIFEST_CHARACTERS + 1), "over the limit"),
        ([deployment(name=name, volumes=MOUNTS) for name in "abc"], "limit of 512 claims"),
        ([WEB, thing("PersistentVolumeClaim", spec={})], "a claim needs a size"),
        (
            [WEB, thing("Model", spec={"resources": {"limits": {GPU: 1}}}, apiVersion="a.io/v1")],
            "Model 'x': it asks for pods or resources at spec.resources.limits",
        ),
    ],
    ids=range(10),
)
def test_a_file_that_cannot_be_judged(manifest, message):
    with pytest.raises(InvalidRequestError, match=message):
        read(manifest)


def test_unknown_kinds_that_ask_for_nothing_are_named():
    queue = thing("LocalQueue", spec={"clusterQueue": "q"}, apiVersion="kueue.x-k8s.io/v1beta2")
    assert read([WEB, SERVICE]).warnings == []
    assert read([WEB, queue]).warnings == [
        "kubernetes: skipped as holding no pod template: LocalQueue"
    ]


def test_an_objects_own_namespace_wins():
    own = thing("Pod", spec=template()["spec"], metadata={"namespace": "own"})
    assert [each.namespace for each in read([WEB, own], "ml").templates] == ["ml", "own"]


def test_aliases_keep_a_text_off_the_event_loop():
    assert is_quick(JOB + "# */5 * * * * && a")
    assert not is_quick("a: &a [1]\nb: *a")


def test_memory_in_thousandths_of_a_byte_gets_a_warning():
    assert "512Mi is mebibytes" in read(deployment(1, {"memory": "512m", "cpu": "1m"})).warnings[0]


def test_a_slip_for_the_api_version_is_refused():
    made = deployment()
    made["apiVersoin"] = made.pop("apiVersion")
    with pytest.raises(InvalidRequestError, match="did you mean 'apiVersion'"):
        read(made)
