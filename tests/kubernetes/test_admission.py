"""A manifest's defaults, validation and quotas, beside those of the real API server."""

import json
import os
import random
import time
from collections import Counter

import msgspec
from msgspec import inspect

from rackfit_common.errors import InvalidRequestError
from rackfit_server.kubernetes.loose import read_loosely
from rackfit_server.kubernetes.objects import CONTEXT_KINDS, Pod
from rackfit_server.kubernetes.requests import pod_requests
from rackfit_server.manifests.kinds import MAKERS
from rackfit_server.model.rules import Toleration
from tests.manifests.helpers import GPU, REQUIRED, cluster_of, node, outcome, read, thing

NAMESPACES, PODS = (150, 20) if os.environ.get("CI") else (25, 12)

FIGURES = {
    "cpu": ["0", "100m", "250m", "1", "1500m", "2", "4"],
    "memory": ["0", "64Mi", "500M", "1Gi", "2Gi", "4Gi", "8Gi"],
    "ephemeral-storage": ["0", "1Gi", "2Gi", "3Gi", "4Gi", "5Gi", "6Gi"],
}
SHARED = [
    thing("PriorityClass", "usual", value=10, globalDefault=True),
    thing("PriorityClass", "high", value=1000),
    thing(
        "RuntimeClass",
        "sandbox",
        handler="sandbox",
        overhead={"podFixed": {"cpu": "250m", "memory": "64Mi"}},
        scheduling={"nodeSelector": {"pool": "a"}, "tolerations": [{"key": "sandbox"}]},
    ),
]


def requirements(rng, names, chance, low=0):
    made = {"requests": {}, "limits": {}}
    for name in names:
        pair = sorted(rng.choices(range(low, 7), k=2), reverse=rng.random() < 0.02)
        for key, step in zip(made, pair, strict=True):
            if rng.random() < chance:
                made[key][name] = FIGURES[name][step]
    return made


def container(rng, name, chance):
    resources = requirements(rng, rng.choice([("cpu", "memory"), FIGURES]), chance)
    for device, values in ((GPU, ["1", "2"]), ("hugepages-2Mi", ["2Mi", "4Mi"])):
        if rng.random() < 0.15:
            resources["limits"][device] = value = rng.choice(values)
            if rng.random() < 0.5:
                resources["requests"][device] = value if rng.random() < 0.9 else values[0]
    return {"name": name, "image": "app", "resources": resources}


def random_pod(rng, namespace):
    chance = rng.choice([0, 0.5, 1])
    inits = [
        container(rng, f"i{n}", chance) | rng.choice([{}, {"restartPolicy": "Always"}])
        for n in range(rng.choice([0, 0, 1, 2]))
    ]
    containers = [container(rng, f"c{n}", chance) for n in range(rng.choice([1, 1, 2]))]
    term = {"topologyKey": "zone", "labelSelector": {}, "namespaces": ["other"]}
    preferred = {
        REQUIRED.replace("required", "preferred"): [{"weight": 1, "podAffinityTerm": term}]
    }
    sometimes = {
        "resources": requirements(rng, ("cpu", "memory"), 0.6, low=3),
        "priorityClassName": rng.choice(["high", "high", "high", "gone"]),
        "runtimeClassName": rng.choice(["sandbox"] * 5 + ["gone"]),
        "nodeSelector": {"pool": rng.choice("ab")},
        "activeDeadlineSeconds": 60,
        "affinity": {"podAntiAffinity": rng.choice([{REQUIRED: [term]}, preferred])},
        "tolerations": [{"key": "node.kubernetes.io/not-ready", "value": rng.choice(["", "x"])}],
    }
    spec = {key: value for key, value in sometimes.items() if rng.random() < 0.15}
    spec |= {"containers": containers, "initContainers": inits}
    return thing("Pod", "p", spec, metadata={"namespace": namespace})


def random_range(rng, namespace):
    limits = []
    for kind in rng.choice([["Container"], ["Container"], ["Pod"], ["Container", "Pod"]]):
        keys = ["min", "max"] if kind == "Pod" else ["min", "defaultRequest", "default", "max"]
        limit = {"type": kind}
        for name in rng.sample(list(FIGURES), rng.choice([1, 2])):
            steps = [1, *sorted(rng.choices(range(1, 6), k=len(keys) - 2)), rng.choice([5, 6])]
            for key, step in zip(keys, steps, strict=True):
                if rng.random() < 0.4:
                    limit.setdefault(key, {})[name] = FIGURES[name][step]
            if rng.random() < 0.1:
                limit["maxLimitRequestRatio"] = {name: rng.choice(["2", "2.5"])}
        limits.append(limit)
    return thing("LimitRange", spec={"limits": limits}, metadata={"namespace": namespace})


def random_quota(rng, namespace):
    hard = {"pods": rng.choice(["0", "5", "5", "5"])}
    options = {
        f"{prefix}{name}": values[3:]
        for name, values in FIGURES.items()
        for prefix in ("", "requests.", "limits.")
    }
    spec = {}
    scope = rng.choice(["Terminating", "NotTerminating", "BestEffort", "NotBestEffort", *[""] * 8])
    if scope:
        spec["scopes"] = [scope]
        options = {key: v for key, v in options.items() if "storage" not in key}
    elif rng.random() < 0.4:
        operator = rng.choice(["In", "NotIn", "Exists", "DoesNotExist"])
        values = [rng.choice(["high", "usual"])] if operator.endswith("In") else []
        expression = rng.choice(
            [
                {"scopeName": "PriorityClass", "operator": operator, "values": values},
                {"scopeName": "CrossNamespacePodAffinity", "operator": "Exists"},
            ]
        )
        spec["scopeSelector"] = {"matchExpressions": [expression]}
        options = {key: v for key, v in options.items() if "storage" not in key}
    else:
        options |= {
            f"requests.{GPU}": ["0", "2"],
            "hugepages-2Mi": ["0", "4Mi"],
            "count/pods": ["0", "2"],
        }
    for key in rng.sample(list(options), 0 if scope == "BestEffort" else rng.choice([1, 2, 3])):
        hard[key] = rng.choice(options[key])
    used = {key: rng.choice(["0", "0", "1"]) for key in hard}
    status = {"hard": hard, "used": used}
    return thing(
        "ResourceQuota",
        spec=spec | {"hard": hard},
        metadata={"namespace": namespace},
        status=status,
    )


def dry_run(kube, pod):
    path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods"
    return kube.http.post(path, params={"dryRun": "All"}, json=pod)


def wait_for_its_caches(kube):
    """Admission sees the objects of a kind in order, so it has seen all once it sees the last."""
    where, none = {"namespace": "last"}, {"pods": "0"}
    limits = [{"type": "Container", "default": {"cpu": "1"}}]
    kube.create(
        thing("Namespace", "last"),
        thing("LimitRange", spec={"limits": limits}, metadata=where),
        thing(
            "ResourceQuota",
            spec={"hard": none},
            metadata=where,
            status={"hard": none, "used": none},
        ),
    )
    pod = thing("Pod", spec={"containers": [{"name": "c", "image": "app"}]}, metadata=where)
    for _ in range(100):
        time.sleep(0.1)
        if "exceeded quota" in dry_run(kube, pod).text:
            return
    raise AssertionError("the quota never took effect")


def test_pods_are_admitted_and_filled_in_alike(kube):
    rng, cases = random.Random(11), {}
    kube.create(*SHARED)
    for name in (f"n{number}" for number in range(NAMESPACES)):
        policies = [make(rng, name) for make in (random_range, random_quota) if rng.random() < 0.65]
        cases[name] = [thing("Namespace", name), *policies]
        kube.create(*cases[name])
    wait_for_its_caches(kube)
    seen = Counter()
    for name, objects in cases.items():
        cluster = cluster_of([node("a"), *SHARED, *objects])
        for pod in (random_pod(rng, name) for _ in range(PODS)):
            real = dry_run(kube, pod)
            try:
                ours = read(pod).workload(cluster)
                faults = [each.message for each in (*ours.obstacles, *ours.doubts)]
            except InvalidRequestError as error:
                faults = [str(error)]
            case = json.dumps([faults, real.json().get("message"), pod, objects])
            assert real.is_success == (not faults), case
            seen["quota" if "quota" in real.text else real.status_code] += 1
            if not faults:
                stored, [pod_set] = msgspec.json.decode(real.content, type=Pod).spec, ours.pod_sets
                assert pod_set.requests == pod_requests(stored) | {"pods": 1}, case
                assert pod_set.priority == stored.priority
                assert len(pod_set.rules) == len(stored.node_selector) + 2
                assert set(pod_set.rules[-1].tolerations) == {
                    Toleration(t.key, None if t.operator == "Exists" else t.value, t.effect)
                    for t in stored.tolerations
                }
    assert min(seen[each] for each in (201, 403, 422, "quota")) > 10, seen


def test_a_full_quota_stops_only_a_config_map_that_is_new(kube):
    where, path = {"namespace": "full"}, "/api/v1/namespaces/full/configmaps"
    old, new = (thing("ConfigMap", name, metadata=where) for name in ("old", "new"))
    full = {"hard": {"configmaps": "1"}, "used": {"configmaps": "1"}}
    quota = thing("ResourceQuota", spec={"hard": full["hard"]}, metadata=where, status=full)
    kube.create(thing("Namespace", "full"), old, quota)
    wait_for_its_caches(kube)
    assert "exceeded quota" in kube.http.post(path, json=new).text
    assert kube.http.put(f"{path}/old", json=old | {"data": {"a": "b"}}).is_success
    reader = {"name": "c", "image": "app", "envFrom": [{"configMapRef": {"name": "new"}}]}
    pod = thing("Pod", spec={"containers": [reader]}, metadata=where)
    cluster = [node("a"), thing("Namespace", "full"), quota]
    assert outcome([new, pod], cluster) == "UNDECIDED: FACT_UNKNOWN"


def test_no_real_field_is_taken_for_a_slip(kube):
    schemas = {}
    for path in (
        "api/v1",
        *(
            f"apis/{g}/v1"
            for g in (
                "apps",
                "batch",
                "policy",
                "storage.k8s.io",
                "node.k8s.io",
                "scheduling.k8s.io",
                "resource.k8s.io",
            )
        ),
    ):
        schemas |= kube.http.get(f"/openapi/v3/{path}").json()["components"]["schemas"]
    structs = {m.kind: m.struct for m in MAKERS if "." not in m.group}
    built_in = [kind for kind in CONTEXT_KINDS if kube.http.get(kind.path).is_success]
    structs |= {kind.__name__: kind for kind in built_in}
    faults, tried = set(), Counter()

    def walk(shape, schema):
        while inner := schema.get("items") or schema.get("allOf", [None])[0]:
            schema = inner
        schema = schemas.get(schema.get("$ref", "").rpartition("/")[2], schema)
        while isinstance(shape, inspect.UnionType | inspect.VarTupleType):
            shape = shape.types[0] if isinstance(shape, inspect.UnionType) else shape.item_type
        if isinstance(shape, inspect.StructType):
            fields = {each.encode_name: each.type for each in shape.fields}
            for key, inner in schema.get("properties", {}).items():
                tried[key] += 1
                if key in fields:
                    walk(fields[key], inner)
                    continue
                try:
                    read_loosely({key: "x"}, shape.cls, strict=True)
                except InvalidRequestError as error:
                    faults.add(f"{shape.cls.__name__}: {error}")

    for name, schema in schemas.items():
        if struct := structs.pop(name.rpartition(".")[2], None):
            walk(inspect.type_info(struct), schema)
    assert not structs
    assert len(tried) > 200
    assert not faults
