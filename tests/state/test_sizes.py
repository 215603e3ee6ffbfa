"""What a hold is made of, and what a pod can take over of it."""

import pytest

from rackfit_common.free.amounts import UNLIMITED
from rackfit_proto.rackfit.v1.reservation_pb2 import Hold
from rackfit_server.adapters.nodes import read_node
from rackfit_server.kubernetes.landing import RESOURCE_CLAIMS
from rackfit_server.model.nodes import Allocation
from rackfit_server.model.resources import CPU, GPUS, PODS, VOLUMES
from rackfit_server.state.edits import PodClaim
from rackfit_server.state.holds import sizes
from rackfit_server.state.holds.sizes import CLAIMED, SHARED, SHARED_MEMORY
from tests.claims import builders
from tests.manifests.helpers import GPU, cluster_of, node
from tests.state.test_held_shares import machine as shared_cards
from tests.support import build

PLAIN = read_node(build.node("a", gpu=8))


def of_card(name, memory, **more):
    return {"device_id": name, "card_id": name, "gpu": {}, "takes": {"memory": memory}, **more}


@pytest.mark.parametrize(
    ("shares", "each"),
    [
        ([of_card("0", 5), of_card("1", 7), of_card("0", 5, replica=1)], (2, 12, 0)),
        ([of_card("0", 5), of_card("0", 9, stage=1), of_card("1", 9, stage=1)], (2, 5, 0)),
        ([of_card("0", 0, device_id="driver/pool/gpu-0")], (0, 0, 1)),
        ([{"takes": {"slots": 1}}], (0, 0, 1)),
    ],
)
def test_a_replica_is_the_shares_of_the_first(shares, each):
    named = zip((SHARED, SHARED_MEMORY, CLAIMED, PODS), (*each, 1), strict=True)
    assert sizes.each_of(Hold(shares=shares)) == {name: size for name, size in named if size}


@pytest.mark.parametrize(
    ("others", "chief"),
    [(["x.io/fpga"], ["x.io/fpga"]), (["hugepages-2Mi", f"{VOLUMES}x.io/fast"], [CPU])],
)
def test_only_devices_come_before_cpu_and_memory(others, chief):
    assert sizes.chief(dict.fromkeys([CPU, *others], 1)) == chief


@pytest.mark.parametrize(
    ("requests", "offer"),
    [
        ({CPU: 1, "x.io/fpga": 0}, (0, 0, 0, 0)),
        ({GPU: 2}, (2, 2, UNLIMITED, UNLIMITED)),
        ({"amd.com/gpu": 1}, (1, 1, UNLIMITED, UNLIMITED)),
        ({"x.io/fpga": 1}, (0, 0, 0, UNLIMITED)),
        ({RESOURCE_CLAIMS: 1}, (0, UNLIMITED, UNLIMITED, UNLIMITED)),
    ],
)
def test_what_a_pod_may_take_over_by_its_requests(requests, offer):
    names = GPUS, SHARED, SHARED_MEMORY, CLAIMED
    assert tuple(sizes.offered(requests, PLAIN, names).values()) == offer


def test_a_node_s_own_name_for_its_gpus_counts_as_gpus():
    renamed = PLAIN._replace(resource_names={PLAIN.gpus.skus[0]: "x.io/card"})
    assert sizes.requested({"x.io/card": 3}, renamed)[GPUS] == 3


def test_claimed_devices_count_only_where_all_are_known():
    used = builders.allocated("c", "a", "gpu-0")
    slices = builders.resource_slice("a", builders.cards(3))
    (host,) = cluster_of([node("a"), slices, builders.device_class(), used]).nodes
    assert (sizes.shows_use(host, CLAIMED), sizes.in_use(host, CLAIMED)) == (True, 1)
    claim = PodClaim("r", 1, "uid", (), 0, "", "p")
    for claimed, known in (("x", "y"), {CLAIMED: 2}), (("x", ""), {}), ((), {}):
        pods = [Allocation({}, name="p", claimed=claimed)]
        assert sizes.granted(claim, host._replace(pods=pods)) == known
    nameless = host._replace(pods=[Allocation({}, claimed=("x",))])
    assert sizes.granted(claim._replace(name=""), nameless) == {}


def test_use_is_not_read_where_a_node_cannot_show_it():
    boundless = read_node(build.node("a", cpu=-1, gpu=8))
    names = CPU, GPUS, CLAIMED, SHARED_MEMORY, f"{VOLUMES}fast"
    assert [name for name in names if sizes.shows_use(boundless, name)] == [GPUS]
    assert not sizes.shows_use(read_node(build.node("a", gpu=-1, cards=[])), GPUS)


def test_cards_that_are_not_shared_add_nothing_to_shared_memory():
    host, detail = shared_cards([30], [])
    detail.devices[1].ClearField("shared_memory_bytes")
    assert sizes.in_use(read_node(host, detail), SHARED_MEMORY) == 30 * 2**30
    assert sizes.in_use(read_node(host, detail), sizes.SHARED_CORES) == 0
