"""The model's own rules. The engine and `verify` both read them, so neither can check the other."""

import pytest

from rackfit_common.free.amounts import UNLIMITED, Usage
from rackfit_common.free.shares import CORES, MEMORY
from rackfit_server.hardware.skus import UNKNOWN, Sku
from rackfit_server.model import traits
from rackfit_server.model.capabilities import GPU, STORAGE, Capabilities, Capability
from rackfit_server.model.cards import Card, Counted, Share, Whole, card_sku, grant_of, stock_of
from rackfit_server.model.claimable import capacity_name
from rackfit_server.model.constraints import Apart, Beside
from rackfit_server.model.devices import Device, DeviceRequest, Gpus, is_vague
from rackfit_server.model.filters import Filter
from rackfit_server.model.labels import (
    ABOVE,
    ABSENT,
    BELOW,
    EXISTS,
    IN,
    NOT_IN,
    Pods,
    PodTerm,
    Requirement,
)
from rackfit_server.model.nodes import Allocation, Node, Taint
from rackfit_server.model.parts import SLOTS, Grant, Part, Stock
from rackfit_server.model.rdma import pick_rails
from rackfit_server.model.resources import (
    NOT_REPORTED,
    RDMA,
    STATIC,
    VOLUMES,
    is_bytes,
    is_extended,
)
from rackfit_server.model.rules import Tolerating, Toleration
from rackfit_server.model.terms import Provider, Requirements, Terms
from rackfit_server.model.topology import common_key, parts_of, paths_to
from rackfit_server.model.workloads import Obstacle, PodSet, Workload
from tests.fit.edges import A, B, named_cards

GI, ONE_SLOT, NVIDIA = 2**30, ((SLOTS, 1),), "nvidia.com/gpu"
CARD = Card(A, "", NVIDIA, renamed=False, one_each=False, slots=1)
VAGUE = A._replace(model="", memory="")


@pytest.mark.parametrize(
    ("operator", "values", "text", "allowed"),
    [
        (IN, ["2"], "k=2", ["2"]),
        (IN, ["2", "x"], "k in (2,x)", ["2", "x"]),
        (NOT_IN, ["2"], "k!=2", [None, "1", "3", "x", str(2**63)]),
        (EXISTS, [], "k", ["1", "2", "3", "x", str(2**63)]),
        (ABSENT, [], "!k", [None]),
        (ABOVE, ["2"], "k>2", ["3"]),
        (BELOW, ["2"], "k<2", ["1"]),
        (ABOVE, ["x"], "k>x", []),
        (ABOVE, ["1", "2"], "k gt (1,2)", []),
    ],
)
def test_a_requirement(operator, values, text, allowed):
    requirement = Requirement("k", operator, frozenset(values))
    labels = [None, "1", "2", "3", "x", str(2**63)]
    assert (str(requirement), [*filter(requirement.allows, labels)]) == (text, allowed)


@pytest.mark.parametrize("others", [0, 99])
def test_every_taint_needs_a_toleration_that_agrees_in_all_that_it_gives(others):
    first, second = Taint("a", "1", "NoSchedule", RDMA), Taint("b", "", "NoExecute")
    unused = tuple(Toleration(str(n)) for n in range(others))
    for parts, covers in [
        (("a", "1", "NoSchedule", RDMA), True),
        (("", None, "", RDMA), True),
        (("a", None), True),
        (("c", None), False),
        (("a", "2"), False),
        (("a", ""), False),
        (("a", None, "NoExecute"), False),
        (("a", None, "", "GPUs"), False),
    ]:
        given = (Toleration(*parts), *unused)
        assert Tolerating((*given, Toleration("b"))).cover([first, second]) is covers
        assert not Tolerating(given).cover([first, second])


def test_host_ports_clash_on_one_address_or_on_any():
    def clash(mine, theirs):
        labels = traits.port_labels(80, "", theirs)
        return any(each.pods.include(labels, "", {}) for each in traits.port_rivals(80, "", mine))

    addresses = "", "0.0.0.0", "10.0.0.1", "10.0.0.2"
    apart = [(a, b) for a in addresses for b in addresses if not clash(a, b)]
    assert apart == [addresses[2:], addresses[:1:-1]]


def test_which_resources_are_extended_and_which_are_bytes():
    names = "cpu", "memory", "hugepages-2Mi", "a.b/c", f"{VOLUMES}a/b", f"{VOLUMES}a{STATIC}"
    assert [*filter(is_extended, names)] == ["hugepages-2Mi", "a.b/c"]
    assert [*filter(is_bytes, names)] == ["memory", "hugepages-2Mi", f"{VOLUMES}a/b"]
    assert (capacity_name("memory"), capacity_name(SLOTS) == SLOTS) == ("memory", False)


def test_a_card_might_be_the_one_asked_for_only_in_what_it_leaves_out():
    request = DeviceRequest(1, (A, Sku("amd", "x", "1Gi", "pcie")))
    assert [*filter(request.might_accept, [A, B, VAGUE, B._replace(memory="")])] == [VAGUE]
    assert [*filter(is_vague, [A, VAGUE])] == [VAGUE]
    assert not Filter(*[frozenset()] * 2, frozenset("-"), frozenset()).allows("", "", A)


def test_the_cards_that_each_selector_takes():
    cards = {
        "plain": CARD,
        "other": CARD._replace(sku=B),
        "vague": CARD._replace(sku=VAGUE, resource=""),
        "renamed": CARD._replace(renamed=True, resource=f"{NVIDIA}.shared", slots=4),
        "mps": CARD._replace(one_each=True, slots=2),
        "nic": "not a card",
    }
    for selector, taken in [
        (Whole((A,)), "plain mps"),
        (Counted(NVIDIA), "plain other vague mps"),
        (Share(DeviceRequest(1), 4 * GI, 0), "plain other vague renamed mps"),
        (Share(DeviceRequest(1), 4 * GI + 1, 0), "plain other vague mps"),
        (Share(DeviceRequest(1, (A,)), GI, 0), "plain vague renamed mps"),
        (Share(DeviceRequest(2), 0, 25), "plain other vague renamed"),
    ]:
        assert [name for name, card in cards.items() if selector.takes(card)] == taken.split()
    assert [card_sku(cards[name]) for name in ("other", "nic")] == [B, None]
    metered = CARD._replace(memory=GI, cores=50)
    assert metered.share(GI, 0, 50) == (*ONE_SLOT, (MEMORY, GI), (CORES, 50))
    assert metered._replace(memory=GI - 1).share(0, 100, 0)[1] == (MEMORY, GI - 2**20)
    assert metered.share(GI + 1, 0, 50) is metered.share(GI, 0, 51) is None


def test_parts_keep_what_holds_leave_of_them_and_of_their_counters():
    left, power = ((SLOTS, 2), ("size", 5)), (("power", 2),)
    parts = [Part(name, "", left, power, in_use=name == "used") for name in ("used", "new", "last")]
    stock = Stock(tuple(parts), (("power", 3),))
    assert stock.holding([Grant("new", (), "admin")]) == stock
    beside = stock.holding([Grant("used", (*ONE_SLOT, ("size", 2)), "x")])
    assert (dict(beside.parts[0].left), beside.counters) == ({SLOTS: 1, "size": 3}, stock.counters)
    assert not beside.starved()
    beside = beside.holding([Grant("new", ONE_SLOT, "x")])
    assert (beside.counters, beside.starved()) == ((("power", 1),), [parts[2]])


def claimable_cards():
    """Two cards, each of which a claim can have too."""
    parts = tuple(Part(f"gpu-{card}", "gpu", ONE_SLOT, card=card) for card in "01")
    free, cards = {NVIDIA: 2}, named_cards({A: [1], B: [1]})
    names = {A: NVIDIA, B: NVIDIA}
    return Node("", {}, (), free, free, cards, False, resource_names=names, stock=Stock(parts))


def test_a_claimed_card_is_held_under_all_its_names():
    node = claimable_cards()
    grant = grant_of(stock_of(node), 3, ONE_SLOT, "x", 0, 0)
    assert (grant.device, grant.card, grant.sku, grant.resource) == ("gpu-1", "1", B, NVIDIA)
    held = node.holding([Allocation({}, grants=(grant,))])
    assert (held.free, [each.free for each in held.gpus.offers()]) == ({NVIDIA: 1}, [1, 0])
    assert [part.left[0][1] for part in stock_of(held).parts] == [1, 0, 1, 0]


def test_a_card_that_a_running_claim_has_is_not_idle():
    node = claimable_cards()
    claimed = node.stock.parts[0]._replace(in_use=True)
    assert stock_of(node._replace(stock=Stock((claimed,)))).counters == (("card 0", 0),)


def test_a_replica_takes_a_rail_while_it_has_one_unit_left():
    node = Node.blank()._replace(rails=("a", "b", "c"), free={"a": 9, "b": 1, "c": 0})
    assert pick_rails(node, 3, {}) == {"a": 2, "b": 1}


def test_holds_take_their_replicas_requests_and_their_rails():
    free = {"a": 9, "rail": 9, "endless": UNLIMITED, "unknown": NOT_REPORTED}
    hold = Allocation({"a": 2, "endless": 1, "unknown": 1}, replicas=3, rails={"rail": 4})
    assert Node.blank()._replace(free=free).holding([hold]).free == free | {"a": 3, "rail": 5}


def test_a_hold_on_one_neuron_core_takes_its_whole_device():
    devices, cores = "aws.amazon.com/neuron", "aws.amazon.com/neuroncore"
    free = {devices: 2, cores: 4}
    node = Node.blank()._replace(allocatable=free, free=free)
    assert node.holding([Allocation({cores: 1})]).free == {devices: 1, cores: 3}
    assert node.holding([Allocation({devices: 1})]).free == {devices: 1, cores: 2}


def test_the_cards_behind_a_resource():
    shared = f"{NVIDIA}.shared"
    cards = Device(A, resource=NVIDIA), Device(B, resource=shared, renamed=True)
    names = {A: NVIDIA, shared: shared, RDMA: "rdma/ib"}
    gpus = Gpus(cards, (A,), Usage(2, 0, 2, False), True)
    node = Node.blank()._replace(gpus=gpus, resource_names=names)
    assert node.cards_behind({NVIDIA: 1, "rdma/ib": 1}) == (1, A)
    assert node.cards_behind({shared: 2}) == (2, B)
    assert node.cards_behind({NVIDIA: 1, shared: 2}) == (3, UNKNOWN)
    assert [part.kind.resource for part in stock_of(node).parts] == [NVIDIA, shared]


def test_an_imagined_node_has_a_hostname_of_its_own_only_if_its_model_has():
    labelled = Node.blank()._replace(labels={traits.HOSTNAME: "old"})
    assert labelled.renamed("new").labels == {traits.HOSTNAME: "new"}
    assert not Node.blank().renamed("new").labels


def test_some_units_keep_their_own_obstacles_and_phases():
    obstacles = [Obstacle(0, "", units) for units in ((), (1,), (2,), (1, 2))]
    sets = [PodSet(unit, 1, {}, ()) for unit in (1, 2)]
    phases = [frozenset([1, 2]), frozenset([2])]
    only = Workload("", sets, obstacles=obstacles, phases=phases).only([1])
    assert (only.pod_sets, only.obstacles, only.phases) == (sets[:1], obstacles[:2], [{1}])


def test_a_loosened_workload_keeps_the_constraints_that_no_other_pod_can_help():
    kept = Apart(0, "", PodTerm("zone", Pods(())))
    workload = Workload("", [PodSet(1, 1, {}, (), (Beside(0, "", (kept.term,)), kept))])
    assert workload.loosened().pod_sets[0].constraints == (kept,)


def test_a_level_is_bounded_by_those_that_every_declaration_has_above_it():
    paths = paths_to("rack", [("zone", "block", "rack", "host"), ("zone", "rack"), ("pod",)])
    assert parts_of(common_key(paths)) == ("zone", "rack")


def test_a_provider_must_declare_and_have_signed_what_is_required():
    declared = Capabilities.of([("capabilities/gpu/vendor/nvidia/model/a100", "true")])
    for key, value, covered in [
        ("vendor/nvidia/model/*", "true", True),
        ("vendor/nvidia/model/*", "false", False),
        ("vendor/amd/model/*", "true", False),
    ]:
        assert declared.cover(Capability(1, GPU, ((key, value),))) is covered
    pairs = ("a", "1"), ("b", "2")
    assert [str(Capability(1, kind, pairs)) for kind in (GPU, STORAGE)] == [
        "capabilities/gpu/a=1 or capabilities/gpu/b=2",
        "capabilities/storage/N/a=1 with capabilities/storage/N/b=2",
    ]
    attributes = {("region", "eu"): set(), ("*", "eu"): {"region"}}
    provider = Provider(attributes, {"known": attributes})
    assert [provider.meets(Requirements(((k, "eu"),))) for k in ("reg*", "regi")] == [True, False]
    assert [provider.meets(Requirements(any_of=(n,))) for n in ("known", "x")] == [True, False]
    unchecked = Terms().unchecked(Requirements(all_of=("x",), any_of=("y",)))
    assert unchecked == [("signedBy/allOf", "x"), ("signedBy/anyOf", "y")]
