"""Named devices, and allow and deny lists."""

import random
from itertools import combinations

import pytest

from rackfit_proto.akash.inventory.v1.inventory_pb2 import GPUInfo
from rackfit_proto.rackfit.v1.cluster_pb2 import Device, NodeDetail
from tests.support.ask import codes, fit, verdict
from tests.support.build import A100, H100, MI300, T4, cluster, group, node, unit

V100 = GPUInfo(vendor="nvidia", name="v100")
DEVICES = [
    Device(id="GPU-1", product="NVIDIA A100-PCIE-40GB", info=A100),
    Device(id="GPU-12", product="Tesla V100-PCIE-32GB", info=V100),
    Device(id="GPU-2", product="NVIDIA A10", info=GPUInfo(vendor="nvidia", name="a10")),
    Device(id="amd-0", product="Instinct MI300X", info=MI300),
]


def ask(devices, spec, used=0, total=None, **lists):
    only = node("a", gpu=(total or len(devices), used), cards=[device.info for device in devices])
    return fit(cluster(only), spec, details=[NodeDetail(node="a", devices=devices)], devices=lists)


def ids(answer):
    return sorted(name for placement in answer.placements for name in placement.device_ids)


@pytest.mark.parametrize(
    ("lists", "allowed"),
    [
        ({"allow_ids": " , ", "deny_types": ","}, ["GPU-1", "GPU-12", "GPU-2", "amd-0"]),
        ({"allow_ids": "GPU-1,"}, ["GPU-1"]),
        ({"deny_ids": "GPU-1 , amd-0"}, ["GPU-12", "GPU-2"]),
        ({"allow_ids": "GPU-1,GPU-2", "deny_ids": "GPU-2"}, ["GPU-1"]),
        ({"allow_types": "A10"}, ["GPU-2"]),
        ({"allow_types": "v100,AMD"}, ["GPU-12", "amd-0"]),
        ({"allow_types": "tesla v100"}, ["GPU-12"]),
        ({"allow_types": "nvidia", "deny_types": "A10"}, ["GPU-1", "GPU-12"]),
    ],
)
def test_lists_allow_exactly(lists, allowed):
    one = unit(gpu=1)
    assert ids(ask(DEVICES, group(*[one] * len(allowed)), **lists)) == allowed
    assert verdict(ask(DEVICES, group(*[one] * (len(allowed) + 1)), **lists)) == "NO_FIT"


@pytest.mark.parametrize("lists", [{"allow_ids": "x"}, {"deny_ids": "x"}, {"deny_types": "h100"}])
def test_a_card_with_no_id_passes_no_id_list(lists):
    nodes = cluster(node("a", gpu=2))
    assert codes(fit(nodes, group(unit(gpu=1)), devices=lists)) == ["GPUS_FILTERED"]
    assert codes(fit(nodes, group(unit(gpu=1)), devices={"allow_types": "H100"})) == []


def test_named_busy_and_unhealthy_cards_leave_the_others_free():
    devices = [
        Device(id="h0", info=H100),
        Device(id="h1", info=H100),
        Device(id="t0", info=T4, used_slots=1),
        Device(id="t1", info=T4, unhealthy=True),
    ]
    assert ids(ask(devices, group(unit(gpu=2)), used=1, total=3)) == ["h0", "h1"]
    assert verdict(ask(devices, group(unit(gpu=1, models=["nvidia/model/t4"])), used=1)) == "NO_FIT"


def test_use_that_names_no_card_could_be_on_the_one_asked_for():
    devices = [Device(id=name, info=H100) for name in "abc"]
    answer = ask(devices, group(unit(gpu=2)), used=1)
    assert (verdict(answer), ids(answer)) == ("FITS", [])
    assert verdict(ask(devices, group(unit(gpu=1)), used=1, allow_ids="a")) == "NO_FIT"


def test_shared_cards_serve_as_often_as_they_have_slots():
    devices = [Device(id="a", info=T4, slots=3, used_slots=1), Device(id="b", info=T4, slots=3)]
    assert ids(ask(devices, group(unit(gpu=2), unit(3, gpu=1)), used=1, total=6)) == list("aabbb")
    assert verdict(ask(devices, group(unit(6, gpu=1)), used=1, total=6)) == "NO_FIT"


def test_a_time_sliced_node_keeps_its_count_when_its_cards_are_named():
    devices = [Device(id=name, info=T4) for name in "ab"]
    assert verdict(ask(devices, group(unit(6, gpu=1)), used=2, total=8)) == "FITS"
    assert verdict(ask(devices, group(unit(7, gpu=1)), used=2, total=8)) == "NO_FIT"


def test_one_replica_never_gets_two_shares_of_one_card():
    def can_serve(open_slots, sizes):
        return not sizes or any(
            can_serve([n - (card in cards) for card, n in enumerate(open_slots)], sizes[1:])
            for cards in combinations([c for c, n in enumerate(open_slots) if n], sizes[0])
        )

    rng, refused_with_enough_shares = random.Random(6), 0
    for _ in range(300):
        open_slots = [rng.choice([0, 1, 1, 2, 5]) for _ in range(4)]
        shapes = [(rng.randint(1, 2), rng.randint(1, 3)) for _ in range(rng.randint(1, 3))]
        sizes = [gpus for count, gpus in shapes for _ in range(count)]
        devices = [
            Device(id=str(i), info=T4, slots=5, used_slots=5 - n) for i, n in enumerate(open_slots)
        ]
        spec = group(*(unit(count, gpu=gpus) for count, gpus in shapes))
        answer = ask(devices, spec, used=20 - sum(open_slots), total=20)
        assert (verdict(answer) == "FITS") == can_serve(open_slots, sizes), (open_slots, shapes)
        assert len(ids(answer)) == (sum(sizes) if answer.placements else 0)
        refused_with_enough_shares += not answer.placements and sum(sizes) <= sum(open_slots)
    assert refused_with_enough_shares > 20
