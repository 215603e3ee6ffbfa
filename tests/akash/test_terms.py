"""What a provider declares, what a source leaves unknown, and what Akash's RPCs may show."""

import random

import grpc
import pytest

import rackfit
from rackfit import (
    ClusterTerms,
    FitRequest,
    GPUInfo,
    InvalidRequestError,
    KubernetesInfo,
    NodeDetail,
)
from rackfit_proto.akash.provider.v1.service_pb2 import BidScreeningRequest
from rackfit_proto.akash.provider.v1.service_pb2_grpc import ProviderRPCStub
from rackfit_proto.rackfit.v1.service_pb2 import ScreenRequest
from rackfit_server.inventory.model import Inventory
from rackfit_server.inventory.pool_marks import mark_unsized
from rackfit_server.sdl import compile_sdl
from tests.kubernetes.helpers import GPU, dump
from tests.support import kubernetes
from tests.support.ask import ask_locally, codes, fit, verdict
from tests.support.build import A100, H100, T4, cluster, group, node, unit
from tests.support.outside import ROOT
from tests.support.server import running_server

SDL = (ROOT / "tests/field/cases/akash-gpu-not-declared/deploy.yaml").read_text()
MODEL = "capabilities/gpu/vendor/nvidia/model/"
GPU_TAINT = {"key": GPU, "effect": "NoSchedule"}


def declaring(pairs, **terms):
    attributes = [{"key": key, "value": value} for key, value in pairs.items()]
    return ClusterTerms(provider={"attributes": attributes}, **terms)


@pytest.mark.parametrize(
    ("declared", "asked", "covered"),
    [
        ("h100", ["h100"], True),
        ("h100", ["t4", "h100"], True),
        ("h100", ["*"], True),
        ("t4", ["h100"], False),
        ("h100", ["h100/ram/80Gi"], False),
        ("h100/ram/80Gi", ["h100"], False),
        ("h100/ram/80Gi", ["*"], False),
        ("h100/ram/80Gi", ["*/ram/80Gi"], True),
    ],
)
def test_a_gpu_must_be_declared_key_for_key(declared, asked, covered):
    spec = group(unit(), unit(gpu=1, models=[f"nvidia/model/{each}" for each in asked]))
    answer = fit(cluster(node("a", gpu=1)), spec, terms=declaring({MODEL + declared: "true"}))
    assert codes(answer) == ([] if covered else ["CAPABILITY_MISSING"])
    assert all(reason.unit_ids == [2] for reason in answer.reasons)


def test_a_volumes_attributes_must_be_in_one_declared_group():
    nodes, at = cluster(node("a", classes=["fast"]), fast="1Ti"), "capabilities/storage/"
    spec = group(unit(storage="1Gi", volumes=[("fast", "1Gi")]))
    together = declaring({f"{at}1/class": "fast", f"{at}1/persistent": "true"})
    apart = declaring({f"{at}1/class": "fast", f"{at}2/persistent": "true"})
    assert verdict(fit(nodes, spec, terms=together)) == "FITS"
    assert codes(fit(nodes, spec, terms=apart)) == ["CAPABILITY_MISSING"]
    assert codes(fit(nodes, group(unit(volumes=[("ram", 1)])), terms=together)) == [
        "CAPABILITY_MISSING"
    ]
    plain = {"units": [{"volumes": [{"storage_class": "fast", "size": "1Gi"}]}]}
    assert verdict(fit(nodes, demand=plain, terms=apart)) == "FITS"


@pytest.mark.parametrize(
    ("offered", "reasons", "unchecked"),
    [
        (None, [], ["90m"]),
        (0, ["RECLAMATION_WINDOW"], []),
        (5399, ["RECLAMATION_WINDOW"], []),
        (5400, [], []),
    ],
)
def test_the_reclamation_window(offered, reasons, unchecked):
    terms = ClusterTerms(reclamation_window=None if offered is None else {"seconds": offered})
    as_sdl = {"sdl": SDL + "reclamation: {min_window: 1h30m}\n"}
    as_spec = {"spec": compile_sdl(SDL).group_specs[0], "reclamation_window": {"seconds": 5400}}
    for asked in (as_sdl, as_spec):
        answer = fit(cluster(node("a", gpu=1)), terms=terms, **asked)
        assert (codes(answer), [a.value for a in answer.unchecked_requirements]) == (
            reasons,
            unchecked,
        )
        assert all(each.message.endswith("5399s" if offered else "none") for each in answer.reasons)


def test_confidential_compute_is_a_requirement_and_takes_a_sidecar():
    sdl = SDL.replace("    image: nginx:1\n", "    image: nginx:1\n    params: {tee: cpu-gpu}\n")
    roomy = cluster(node("a", cpu="1100m", memory="1152Mi", gpu=1))
    assert [a.key for a in fit(roomy, sdl=sdl).unchecked_requirements] == ["tee/type"]
    assert codes(fit(roomy, sdl=sdl, terms=declaring({f"{MODEL}h100": "true"}))) == [
        "ATTRIBUTE_MISSING"
    ]
    assert verdict(fit(roomy, sdl=sdl)) == "FITS"
    for less in ({"cpu": "1099m"}, {"memory": "1151Mi"}):
        assert verdict(fit(cluster(node("a", gpu=1, **less)), sdl=sdl)) == "NO_FIT"


def test_only_akash_takes_no_architecture_for_amd64():
    arm, spec = node("a"), group(unit())
    arm.resources.cpu.info.add(arch="aarch64", vendor="ampere")
    spec.resources[0].resource.cpu.attributes.add(key="vendor", value="ampere")
    assert (
        codes(fit(cluster(arm), spec)) == codes(fit(cluster(arm), group(unit()))) == ["NO_SUCH_CPU"]
    )
    spec.resources[0].resource.cpu.attributes.add(key="arch", value="arm64")
    assert verdict(fit(cluster(arm), spec)) == "FITS"
    assert verdict(fit(cluster(arm), demand={"units": [{"cpu": "1"}]})) == "FITS"


@pytest.mark.parametrize("tolerates", [False, True])
def test_a_lease_enters_a_tainted_gpu_node_only_by_the_admission_plugin(tolerates):
    nodes, details = cluster(node("a", gpu=1)), [NodeDetail(node="a", taints=[GPU_TAINT])]
    given = {"details": details, "kubernetes_info": {"tolerates_extended_resources": tolerates}}
    assert codes(fit(nodes, group(unit(gpu=1)), **given)) == ([] if tolerates else ["TAINTED"])
    assert verdict(fit(nodes, demand={"units": [{"gpu": 1}]}, **given)) == "FITS"


UNNAMED = GPUInfo(vendor="nvidia", name="unknown")
BARE = GPUInfo(vendor="nvidia", name="h100")


@pytest.mark.parametrize(
    ("nodes", "count", "model", "expected"),
    [
        ([{"gpu": 2, "cards": []}], 1, "nvidia/model/h100", "UNDECIDED"),
        ([{"gpu": 2, "cards": []}], 2, "nvidia/model/h100", "NO_FIT"),
        ([{"gpu": (2, 2), "cards": []}], 1, "nvidia/model/h100", "NO_FIT"),
        ([{"gpu": 2, "cards": []}, {"gpu": 2}], 1, "nvidia/model/h100", "FITS"),
        ([{"gpu": 2, "cards": []}, {"gpu": 2}], 2, "nvidia/model/h100", "UNDECIDED"),
        ([{"gpu": 3, "cards": [H100, H100, UNNAMED]}], 1, "nvidia/model/h100", "FITS"),
        ([{"gpu": 2, "cards": [H100, UNNAMED]}], 1, "nvidia/model/h100", "UNDECIDED"),
        ([{"gpu": 2, "cards": [T4, UNNAMED]}], 1, "nvidia/model/h100", "NO_FIT"),
        ([{"gpu": 2, "cards": UNNAMED}], 1, "amd", "NO_FIT"),
        ([{"gpu": 2, "cards": BARE}], 1, "nvidia/model/h100/ram/80Gi", "UNDECIDED"),
        ([{"gpu": 2, "cards": BARE}], 1, "nvidia/model/t4/ram/16Gi", "NO_FIT"),
    ],
)
def test_a_card_that_could_be_the_one_asked_for(nodes, count, model, expected):
    nodes = cluster(*(node(f"n{index}", **each) for index, each in enumerate(nodes)))
    answer = fit(nodes, group(unit(count, gpu=2, models=[model])))
    assert verdict(answer) == expected
    assert expected != "UNDECIDED" or codes(answer) == ["FACT_UNKNOWN"]
    assert all(each.gpu.model == "h100" for each in answer.placements)


def test_a_pool_of_unknown_size_is_undecided_only_where_it_matters():
    ceph = kubernetes.storage_class("beta3", "rook-ceph.rbd.csi.ceph.com")
    inventory = dump(kubernetes.node("a"), ceph, assume_empty=True)

    def asked(**amounts):
        request = FitRequest(group_spec=group(unit(**amounts)))
        return ask_locally({"default": inventory}, request).groups[0]

    assert codes(asked(volumes=[("beta3", "1Gi")])) == ["FACT_UNKNOWN"]
    assert codes(asked(volumes=[("beta3", "1Gi")], cpu=9)) == ["INSUFFICIENT_CPU"]
    assert verdict(asked()) == "FITS"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("        gpu:", "        gpus:"),
        ("        gpu:", "        GPU:"),
        ("        gpu:", "        gpu_spec:"),
        ("        gpu:", "      gpu:"),
        ("        - size: 1Gi\n", "        - size: 1Gi\n          attribute: {persistent: true}\n"),
    ],
)
def test_a_question_refuses_a_slip_that_the_compiler_lets_pass(old, new):
    text = SDL.replace(old, new)
    assert compile_sdl(text).hash
    with pytest.raises(InvalidRequestError, match=r"sdl:\d+:\d+"):
        fit(cluster(node("a")), sdl=text)


def any_inventory(rng):
    cards = rng.choice([H100, H100, T4, A100, [], UNNAMED, BARE])
    nodes = cluster(node("a", gpu=rng.choice([1, 2]), cards=cards, classes=["fast"]), fast="9Gi")
    if rng.random() < 0.2:
        mark_unsized(nodes.storage[0].quantity)
    pairs = {"region": "eu", f"{MODEL}h100": "true", f"{MODEL}t4": "true"}
    pairs |= {"capabilities/storage/1/class": "fast", "capabilities/storage/1/persistent": "true"}
    terms = rng.choice([ClusterTerms(), declaring(dict(rng.sample(sorted(pairs.items()), 4)))])
    if rng.random() < 0.5:
        terms.reclamation_window.seconds = rng.choice([0, 100])
    details = [NodeDetail(node="a", taints=[GPU_TAINT] * (rng.random() < 0.2))]
    return Inventory(nodes, details, terms, kubernetes=rng.choice([None, KubernetesInfo()]))


@pytest.mark.parametrize("seed", range(12))
def test_a_screen_agrees_with_each_clusters_own_answer(seed):
    rng = random.Random(seed)
    fleet = {f"c{index:02}": any_inventory(rng) for index in range(40)}
    model = rng.choice(["nvidia/model/*", "nvidia/model/h100", "nvidia/model/h100/ram/80Gi"])
    asked = unit(gpu=rng.choice([1, 2]), models=[model], volumes=[("fast", "5Gi")] * (seed % 2))
    request = ScreenRequest(
        group_spec=group(asked, requirements={"region": "eu"} if seed % 3 else None),
        reclamation_window={"seconds": 50 * (seed % 4 == 0)},
        explain=fleet,
    )
    [screen] = ask_locally(fleet, request).groups
    own = screen.explained
    assert screen.fitting == [name for name in fleet if verdict(own[name]) == "FITS"]
    assert screen.undecided == [name for name in fleet if verdict(own[name]) == "UNDECIDED"]
    assert screen.unchecked == [name for name in screen.fitting if own[name].unchecked_requirements]
    keys = {each.key for name in screen.unchecked for each in own[name].unchecked_requirements}
    assert {each.key for each in screen.unchecked_requirements} == keys


def test_akashs_rpcs_show_only_what_a_lease_can_use():
    product = {"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-40GB", "nvidia.com/gpu.count": "2"}
    inventory = dump(
        kubernetes.node("mixed", labels=product, **{GPU: 2, "nvidia.com/mig-1g.5gb": 7}),
        kubernetes.node("shared", labels=product, **{f"{GPU}.shared": 8}),
        kubernetes.node("unlabelled", **{"nvidia.com/mig-1g.5gb": 7}),
        kubernetes.node("tainted", labels=product, spec={"taints": [GPU_TAINT]}, **{GPU: 2}),
        kubernetes.pod("slices", "mixed", **{"nvidia.com/mig-1g.5gb": 3}),
    )
    with running_server("--no-host") as server, rackfit.Client(server.address) as client:

        def shown():
            gpus = {each.name: each.resources.gpu for each in client.query_cluster().nodes}
            return {n: (rackfit.usage(g.quantity).free, len(g.info)) for n, g in gpus.items()}

        whole = {"details": inventory.details, "kubernetes": inventory.kubernetes}
        client.put_cluster(inventory.cluster, **whole)
        assert shown() == {"mixed": (2, 2), "shared": (0, 0), "unlabelled": (0, 0)}
        warned = client.reserve("job", SDL.replace("h100", "a100") + "include: [extra]\n").warnings
        assert ["include" in each for each in warned] == [True]
        client.update_nodes(kubernetes=KubernetesInfo(tolerates_extended_resources=True))
        assert (shown()["mixed"], shown()["tainted"]) == ((1, 2), (2, 2))

        client.put_cluster(cluster(node("a", gpu=8, cards=[])))
        with grpc.insecure_channel(server.address) as channel:
            asked = BidScreeningRequest(group_spec=group(unit(gpu=1, models=["nvidia/model/t4"])))
            refusal = ProviderRPCStub(channel).BidScreening(asked)
        assert refusal.reasons
        assert not refusal.passed
        client.put_cluster(cluster(node("a")), usage_unknown=True)
        with pytest.raises(rackfit.UnavailableError, match="usage"):
            client.query_cluster()
