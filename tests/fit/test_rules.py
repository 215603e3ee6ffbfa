"""One rule at a time, through a FitRequest."""

import pytest

from rackfit import InvalidRequestError
from rackfit_proto.akash.inventory.v1.inventory_pb2 import GPUInfo
from rackfit_proto.rackfit.v1.cluster_pb2 import NodeDetail
from tests.support.ask import codes, fit, verdict, where
from tests.support.build import A100, H100, MI300, T4, cluster, group, node, unit

BIGGEST = 2**63 - 1


@pytest.mark.parametrize(
    ("has", "asks", "expected"),
    [
        ((8, "3720m"), "4280m", []),
        ((8, "3720m"), "4281m", ["INSUFFICIENT_CPU"]),
        (("1999500u", 0), "1999m", []),
        (("1999500u", 0), 2, ["INSUFFICIENT_CPU"]),
        ((7, 8), "1m", ["INSUFFICIENT_CPU"]),
        ((4, -4), 5, ["INSUFFICIENT_CPU"]),
        ((-1, 100), 10**9, []),
        ((2**64 - 1000, 0), 1, ["INSUFFICIENT_CPU"]),
        (None, 1, ["NOT_REPORTED"]),
        (None, 0, []),
    ],
)
def test_free_cpu(has, asks, expected):
    assert codes(fit(cluster(node("a", cpu=has)), group(unit(cpu=asks)))) == expected


def test_an_empty_quantity_is_zero_and_an_absent_allocated_is_none():
    only = node("a", cpu=None)
    only.resources.cpu.quantity.allocatable.SetInParent()
    assert codes(fit(cluster(only), group(unit()))) == ["INSUFFICIENT_CPU"]
    only.resources.cpu.quantity.allocatable.string = "1"
    assert verdict(fit(cluster(only), group(unit()))) == "FITS"


def test_the_largest_amounts_do_not_wrap():
    huge = unit(3, memory=BIGGEST, volumes=[("ram", BIGGEST)])
    assert verdict(fit(cluster(node("a", memory=-1)), group(huge, huge))) == "FITS"
    assert (
        verdict(fit(cluster(node("a", memory="7Ei"), node("b", memory="7Ei")), group(huge)))
        == "NO_FIT"
    )
    half = unit(2, memory=2**62, volumes=[("fast", 2**62)])
    nodes = [node(name, memory="7Ei", classes=["fast"]) for name in "ab"]
    assert codes(fit(cluster(*nodes, fast="7Ei"), group(half))) == ["POOL_FULL"]


def test_volumes_draw_on_memory_disk_and_pools():
    nodes = cluster(node("a", memory="4Gi", storage="10Gi", classes=["fast"]), fast="20Gi")
    assert (
        codes(fit(nodes, group(unit(memory="3Gi", storage="10Gi", volumes=[("ram", "1Gi")])))) == []
    )
    assert codes(fit(nodes, group(unit(memory="3Gi", volumes=[("ram", "2Gi")])))) == [
        "INSUFFICIENT_MEMORY"
    ]
    assert codes(fit(nodes, group(unit(2, storage="6Gi")))) == ["INSUFFICIENT_STORAGE"]
    shared = unit(volumes=[("fast", "7Gi")])
    assert codes(fit(nodes, group(shared, shared))) == []
    assert codes(fit(nodes, group(shared, shared, shared))) == ["POOL_FULL"]


@pytest.mark.parametrize(
    ("reported", "asked", "fits"),
    [
        (None, "x86_64", True),
        ("", "AMD64", True),
        ("aarch64", "arm64", True),
        (None, "arm64", False),
    ],
)
def test_cpu_architecture(reported, asked, fits):
    only = node("a")
    if reported is not None:
        only.resources.cpu.info.add(arch=reported)
    answer = fit(cluster(only), demand={"units": [{"cpu": "1", "cpu_arch": asked}]})
    assert codes(answer) == ([] if fits else ["NO_SUCH_CPU"])


@pytest.mark.parametrize(
    ("model", "fits"),
    [
        ("NVIDIA/model/H100/ram/81920Mi/interface/sxm", True),
        ("nvidia/interface/SXM5/model/*", True),
        ("nvidia", True),
        ("nvidia/model/h100/ram/40Gi", False),
        ("nvidia/model/h100/interface/pcie", False),
        ("amd/model/*", False),
    ],
)
def test_gpu_alternatives(model, fits):
    answer = fit(cluster(node("a", gpu=1)), group(unit(gpu=1, models=[model])))
    assert codes(answer) == ([] if fits else ["NO_SUCH_GPU"])


@pytest.mark.parametrize(
    "model", ["h100", "NVIDIA/H100", "h100/80GB/sxm", "nvidia", "nvidia/*", "NVIDIA H100"]
)
def test_gpu_models_as_people_type_them(model):
    nodes = cluster(node("amd", gpu=1, cards=MI300), node("a", gpu=1))
    assert where(fit(nodes, demand={"units": [{"gpu": 1, "gpu_models": [model]}]})) == {(1, "a"): 1}


def test_a_choice_of_model_is_revisited():
    nodes = cluster(node("a", gpu=2), node("b", gpu=2, cards=T4))
    answer = fit(nodes, group(unit(gpu=2), unit(2, gpu=1, models=["nvidia/model/h100"])))
    assert where(answer) == {(1, "b"): 1, (2, "a"): 2}
    assert [placement.gpu.model for placement in answer.placements] == ["t4", "h100"]


def test_busy_cards_on_a_mixed_node_could_be_any():
    nodes = cluster(node("a", gpu=(6, 1), cards=[H100] * 2 + [T4] * 4))
    assert (
        verdict(fit(nodes, group(unit(gpu=1, models=["nvidia/model/h100"]), unit(gpu=3)))) == "FITS"
    )
    assert verdict(fit(nodes, group(unit(gpu=2, models=["nvidia/model/h100"])))) == "NO_FIT"


def test_time_slices_serve_replicas_but_are_not_more_cards():
    nodes = cluster(node("a", gpu=8, cards=[T4] * 2))
    assert verdict(fit(nodes, group(unit(8, gpu=1)))) == "FITS"
    assert verdict(fit(nodes, group(unit(9, gpu=1)))) == "NO_FIT"
    assert verdict(fit(nodes, group(unit(gpu=3)))) == "NO_FIT"


@pytest.mark.parametrize("cards", [[], [GPUInfo()] * 2])
def test_undescribed_gpus_suit_only_a_unit_with_no_alternatives(cards):
    nodes = cluster(node("a", gpu=2, cards=cards))
    assert fit(nodes, group(unit(gpu=2))).placements[0].HasField("gpu")
    assert codes(fit(nodes, group(unit(gpu=1, models=["*/model/*"])))) == ["FACT_UNKNOWN"]


def test_an_rdma_placement_says_how_to_use_the_network():
    nodes = cluster(
        node("a", gpu=8, fabric="roce"), *(node(n, gpu=8, fabric="InfiniBand") for n in "bc")
    )
    answer = fit(nodes, group(unit(2, gpu=4, **{"interconnect/group": "auto"})))
    assert where(answer) == {(1, "b"): 1, (1, "c"): 1}
    rdma = answer.placements[0].rdma
    assert (rdma.fabric, rdma.resource_name, rdma.nccl_ib_hca) == (
        "infiniband",
        "rdma/shared",
        "mlx5",
    )


def test_leased_ips_count_distinct_numbers():
    spec = group(unit(), unit())
    for each, numbers in zip(spec.resources, ([1, 2], [2]), strict=True):
        for number in numbers:
            each.resource.endpoints.add(kind="LEASED_IP", sequence_number=number)

    def with_ips(count):
        return codes(
            fit(cluster(node("a")), spec, terms={"leased_ip": {"allocatable": {"string": count}}})
        )

    assert codes(fit(cluster(node("a")), spec)) == ["NO_LEASED_IPS"]
    assert (with_ips("1"), with_ips("2")) == (["LEASED_IPS_BUSY"], [])


def test_overcommit_divides_and_rounds_up():
    nodes, terms = (
        cluster(node("a", cpu=10, memory=1000)),
        {"overcommit": {"cpu": 1.1, "memory": 3}},
    )
    assert codes(fit(nodes, group(unit(cpu=11, memory=3000)), terms=terms)) == []
    assert codes(fit(nodes, group(unit(cpu="11001m", memory=1)), terms=terms)) == [
        "INSUFFICIENT_CPU"
    ]
    assert codes(fit(nodes, group(unit(2, memory=1501)), terms=terms)) == ["INSUFFICIENT_MEMORY"]
    with pytest.raises(InvalidRequestError, match=r"overcommit\.cpu"):
        fit(nodes, group(unit()), terms={"overcommit": {"cpu": 0}})


def attributes(pairs):
    return [{"key": key, "value": value} for key, value in pairs.items()]


@pytest.mark.parametrize(
    ("required", "signers", "expected"),
    [
        ({"region": "us"}, {}, []),
        ({"region": "eu"}, {}, ["ATTRIBUTE_MISSING"]),
        ({"gpu/vendor/*": "true"}, {}, []),
        ({"gpu/*": "true"}, {}, ["ATTRIBUTE_MISSING"]),
        ({"region": "us"}, {"all_of": ["ann", "bob"]}, []),
        ({"gpu/vendor/*": "true"}, {"all_of": ["ann", "bob"]}, ["SIGNATURE_MISSING"]),
        ({"gpu/vendor/*": "true"}, {"any_of": ["bob", "ann"]}, []),
        ({"region": "us"}, {"any_of": ["eve"]}, ["SIGNATURE_MISSING"]),
    ],
)
def test_requirements(required, signers, expected):
    declared = attributes({"region": "us", "gpu/vendor/nvidia": "true"})
    signed = [
        {"auditor": "ann", "attributes": declared},
        {"auditor": "bob", "attributes": declared[:1]},
    ]
    spec = group(unit(), requirements=required)
    for field, names in signers.items():
        getattr(spec.requirements.signed_by, field).extend(names)
    answer = fit(
        cluster(node("a")), spec, terms={"provider": {"attributes": declared, "signed": signed}}
    )
    assert (codes(answer), len(answer.unchecked_requirements)) == (expected, 0)


def test_declaring_nothing_differs_from_declaring_an_empty_list():
    spec = group(unit(), requirements={"region": "us"})
    unchecked = fit(cluster(node("a")), spec)
    assert (verdict(unchecked), unchecked.unchecked_requirements[0].key) == ("FITS", "region")
    assert codes(fit(cluster(node("a")), spec, terms={"provider": {}})) == ["ATTRIBUTE_MISSING"]


@pytest.mark.parametrize(
    ("key", "effect", "gpus", "tolerations", "fits"),
    [
        ("spot", "NoSchedule", 1, [], False),
        ("spot", "NoExecute", 0, [{"key": "spot", "value": "no"}], False),
        (
            "spot",
            "NoExecute",
            0,
            [{"key": "spot", "operator": "Exists", "effect": "NoSchedule"}],
            False,
        ),
        ("spot", "NoExecute", 0, [{"key": "spot", "value": "yes"}], True),
        ("spot", "NoSchedule", 0, [{"operator": "Exists"}], True),
        ("spot", "PreferNoSchedule", 0, [], True),
        ("nvidia.com/gpu", "NoSchedule", 1, [], True),
        ("nvidia.com/gpu", "NoSchedule", 0, [], False),
        ("nvidia.com/gpu-driver-upgrade", "NoSchedule", 1, [], False),
    ],
)
def test_taints(key, effect, gpus, tolerations, fits):
    detail = NodeDetail(node="a", taints=[{"key": key, "value": "yes", "effect": effect}])
    answer = fit(
        cluster(node("a", gpu=1)), group(unit(gpu=gpus)), details=[detail], tolerations=tolerations
    )
    assert codes(answer) == ([] if fits else ["TAINTED"])


def test_the_pod_limit():
    detail = {"node": "a", "pods": {"allocatable": {"string": "3"}, "allocated": {"string": "1"}}}
    assert codes(fit(cluster(node("a")), group(unit(2)), details=[detail])) == []
    assert codes(fit(cluster(node("a")), group(unit(3)), details=[detail])) == ["POD_LIMIT"]


def test_placement_spares_gpu_nodes_and_fills_used_ones():
    nodes = cluster(
        node("idle-gpu", gpu=8, cards=A100),
        node("used-gpu", gpu=(8, 5), cards=A100),
        node("idle"),
        node("used", cpu=(64, 60)),
    )
    answer = fit(nodes, group(unit(5), unit(4, gpu=1)))
    assert where(answer) == {(1, "used"): 4, (1, "idle"): 1, (2, "used-gpu"): 3, (2, "idle-gpu"): 1}


def changed(spec, change):
    change(spec.resources[-1])
    return spec


def amount(digits):
    return changed(group(unit()), lambda last: setattr(last.resource.cpu.units, "val", digits))


def volume(**given):
    added = {"quantity": {"val": b"1"}, "attributes": attributes(given)}
    return changed(group(unit()), lambda last: last.resource.storage.add(**added))


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        *(
            (group(unit(gpu=1, **{key: "true"})), "resources[0].resource.gpu.attributes[0]")
            for key in (
                "vendor/nvidia/model",
                "vendor/nvidia/colour/red",
                "vendor/nvidia/model/a/model/b",
                "vendor/nvidia/model/",
                "model/h100",
                "vendor/nvidia/interface/nvlink",
                "vendor/nvidia/ram/lots",
                "vendor/" + "x" * 600,
            )
        ),
        (
            group(unit(gpu=1, **{"vendor/nvidia": "false"})),
            "resources[0].resource.gpu.attributes[0]",
        ),
        (group(unit(rdma="true")), "resources[0].resource.gpu.units"),
        (group(unit(gpu=1, rdma_group="a")), "resources[0].resource.gpu.attributes"),
        (
            group(unit(gpu=1, rdma="true"), unit(gpu=1, rdma="true", rdma_group="a")),
            "resources[1].resource.gpu.attributes",
        ),
        *(
            (volume(persistent="true", **given), "resources[0].resource.storage[0].attributes")
            for given in ({"class": "ram"}, {"class": " "}, {})
        ),
        *(
            (amount(digits), "resources[0].resource.cpu.units.val")
            for digits in (b"-1", b"1.5", b"1_0", b" 1", b"\xff", b"%d" % 2**63, b"9" * 9000)
        ),
        (group(unit(0)), "resources[0].count"),
        (group(), "resources"),
        (group(*[unit()] * 129), "resources"),
        (
            changed(group(unit(), unit()), lambda last: setattr(last.resource, "id", 1)),
            "resources[1].resource.id",
        ),
    ],
)
def test_malformed_groups_are_refused_by_field(spec, field):
    with pytest.raises(InvalidRequestError) as refusal:
        fit(cluster(node("a")), spec)
    assert [violation.field for violation in refusal.value.violations] == [f"group_spec.{field}"]


def with_cpu_key(key):
    return changed(group(unit()), lambda last: last.resource.cpu.attributes.add(key=key))


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        *(
            (group(unit(gpu=1, **{key: "true"})), f"unknown key {key!r}; {hint}")
            for key, hint in {
                "RDMA": "did you mean 'rdma'?",
                "rdma-group": "did you mean 'rdma_group'?",
                "Interconnect/Group": "did you mean 'interconnect/group'?",
                "h100": "expected vendor/V/model/M, rdma, rdma_group, interconnect/group",
            }.items()
        ),
        (volume(persistent="true", Class="a"), "unknown key 'Class'; did you mean 'class'?"),
        (volume(Persistent="true"), "unknown key 'Persistent'; did you mean 'persistent'?"),
        (with_cpu_key("ARCH"), "unknown key 'ARCH'; did you mean 'arch'?"),
    ],
)
def test_a_misspelt_attribute_key_is_called_that(spec, cause):
    with pytest.raises(InvalidRequestError) as refusal:
        fit(cluster(node("a")), spec)
    assert refusal.value.violations[0].description == cause


@pytest.mark.parametrize(
    ("given", "field"),
    [
        ({"memory": "64m"}, "memory"),
        ({"cpu": "4Gi"}, "cpu"),
        ({"cpu": "-1"}, "cpu"),
        ({"replicas": 0}, "replicas"),
        ({"gpu_models": ["h100"]}, "gpu"),
        ({"gpu": 1, "gpu_models": [""]}, "gpu_models[0]"),
        ({"gpu": 1, "rdma_group": "a"}, "rdma_group"),
        ({"volumes": [{"size": "1Gi"}]}, "volumes[0].storage_class"),
    ],
)
def test_malformed_demands_are_refused_by_field(given, field):
    with pytest.raises(InvalidRequestError) as refusal:
        fit(cluster(node("a")), demand={"units": [given]})
    assert refusal.value.violations[0].field == f"demand.units[0].{field}"
