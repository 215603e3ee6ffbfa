"""The second look at a placement, given wrong ones. The engine's own are never wrong enough.

Each test has the last placement that is right beside the first that is not.
"""

from typing import NamedTuple

import pytest

from rackfit_common.free.amounts import UNLIMITED
from rackfit_common.free.shares import Grant
from rackfit_proto.rackfit.v1.cluster_pb2 import NodeDetail
from rackfit_server.fit.verify import Binding, Surroundings, is_valid
from rackfit_server.model import traits
from rackfit_server.model.cards import Share
from rackfit_server.model.constraints import Apart, AtMost, Beside, Same, Sliced, Spread
from rackfit_server.model.devices import DeviceRequest, View
from rackfit_server.model.filters import Filter
from rackfit_server.model.labels import EXISTS, Pods, PodTerm, Requirement, equals
from rackfit_server.model.nodes import Allocation, Node, Taint
from rackfit_server.model.parts import ALL, SLOTS, Choice, Part, Stock, Tie, Want, Wants
from rackfit_server.model.resources import CPU, GPUS, NOT_REPORTED
from rackfit_server.model.rules import Labelled, Tolerating
from rackfit_server.model.terms import Provider, Requirements, Terms
from rackfit_server.model.workloads import Obstacle, PodSet, Workload
from tests.fit.test_nouns import claimable_cards
from tests.support import build
from tests.support.ask import supply_of

WEB = {"app": "web"}
WEB_PODS = Pods((equals("app", "web"),), frozenset([""]))
WEB_IN_ZONE = PodTerm("zone", WEB_PODS)
ONE_SLOT = ((SLOTS, 1),)


def node(zone=None, cpu=9, **fields):
    labels = {"zone": zone} if zone else {}
    return Node.blank()._replace(labels=labels, free={CPU: cpu}, **fields)


def gpu_node(*cards, slots=1, **device):
    devices = [{"id": str(n), "info": c, "slots": slots, **device} for n, c in enumerate(cards)]
    given = build.cluster(build.node("a", gpu=slots * len(cards), cards=list(cards)))
    return supply_of(given, details=[NodeDetail(node="a", devices=devices)]).nodes[0]


def pods(*constraints, cpu=1, rules=(), **fields):
    return PodSet(0, 1, {CPU: cpu}, rules, constraints, **fields)


def passes(nodes, *steps, terms=None, view=None, grants=(), asked=None, **workload):
    """A step is a pod set, a node's place, and perhaps replicas and a kind of GPU.

    `grants` has those of each step. A pod set asks for as many replicas as it is given.
    """
    nodes = [each._replace(name=str(place)) for place, each in enumerate(nodes)]
    sets = list({id(step[0]): step[0] for step in steps}.values())

    def binding(pod_set, place, replicas=1, kind=()):
        return Binding([*map(id, sets)].index(id(pod_set)), nodes[place], kind, replicas)

    bindings = [binding(*step) for step in steps]
    sized = [
        each._replace(replicas=asked or sum(b.replicas for b in bindings if b.pod_set == which))
        for which, each in enumerate(sets)
    ]
    granted = {(b.pod_set, b.node.name): own for b, own in zip(bindings, grants, strict=False)}
    around = Surroundings(nodes, terms or Terms(), view or View(), nodes)
    return is_valid(around, Workload("", sized, **workload), bindings, granted)


def test_every_replica_is_placed_once():
    web, nodes = pods(), [node(), node()]
    assert [passes(nodes, (web, 0, n), asked=2) for n in (1, 2, 3)] == [False, True, False]
    assert not passes(nodes, (web, 0, 3), (web, 1, -1))
    assert not passes(nodes, (web, 0, 2), (web, 1, 0))


def test_obstacles_requirements_and_pools_count():
    step, terms = (pods(pools={"fast": 2}), 0, 2), Terms({"fast": 5}, provider=Provider({}, {}))
    assert passes([node()], step, terms=terms, pools={"fast": 1})
    for more in (
        {"pools": {"fast": 2}},
        {"obstacles": [Obstacle(0, "")]},
        {"requirements": Requirements(attributes=(("region", "eu"),))},
    ):
        assert not passes([node()], step, terms=terms, **more)


def test_a_nodes_room_is_shared_by_all_that_go_there():
    steps = (pods(cpu=2), 0, 2), (pods(), 0), (pods(), 1)
    assert [passes([node(cpu=n), node()], *steps) for n in (4, 5)] == [False, True]
    assert passes([node(cpu=UNLIMITED)], (pods(cpu=UNLIMITED), 0, 2))
    assert passes([node(cpu=NOT_REPORTED)], (pods(cpu=0), 0))
    assert not passes([node(cpu=0), node()], (pods(), 0), (pods(), 1))


def test_every_rule_counts():
    web = pods(rules=(Labelled(0, "", ((equals("zone", "x"),),)), Tolerating(())))
    nodes = [node("x"), node("y"), node("x", taints=(Taint("k", "", "NoSchedule"),))]
    assert [passes(nodes, (web, place)) for place in range(3)] == [True, False, False]


def test_room_is_kept_for_a_nominated_pod_of_no_lower_priority():
    nodes = [node(cpu=2, nominated=[Allocation({CPU: 1}, priority=5)])]
    assert passes(nodes, (pods(priority=5), 0))
    assert not passes(nodes, (pods(priority=5), 0, 2))
    assert passes(nodes, (pods(priority=6), 0, 2))
    assert passes(nodes, (pods(scheduled=False), 0, 2))
    cards = gpu_node(build.H100, build.H100)._replace(nominated=[Allocation({GPUS: 1})])
    steps = [(pods(gpus=DeviceRequest(1)), 0, n, cards.gpus.skus) for n in (1, 2)]
    assert [passes([cards], step) for step in steps] == [True, False]
    assert not passes([cards], (pods(gpus=DeviceRequest(2)), 0, 1, cards.gpus.skus))


@pytest.mark.parametrize("exempt", [{"priority": 6}, {"scheduled": False}], ids=str)
def test_those_that_may_take_a_nominated_pods_room_can_go_last_but_must_still_fit(exempt):
    nodes = [node(cpu=2, nominated=[Allocation({CPU: 1}, priority=5)])]
    steps = [((pods(**exempt), 0, n), (pods(priority=5), 0)) for n in (1, 2)]
    assert [passes(nodes, *each) for each in steps] == [True, False]


def test_gpus_are_of_a_kind_that_is_asked_for_and_free():
    mixed = gpu_node(build.H100, build.H100, build.T4)
    h100, t4 = zip(sorted(mixed.gpus.skus, key=lambda sku: sku.model))
    any_card, only_t4 = pods(gpus=DeviceRequest(1)), pods(gpus=DeviceRequest(1, t4))
    assert [passes([mixed], (any_card, 0, n, h100)) for n in (2, 3)] == [True, False]
    assert [passes([mixed], (only_t4, 0, 1, kind)) for kind in (t4, h100)] == [True, False]
    assert not passes([mixed], (any_card, 0, 1, t4), (only_t4, 0, 1, t4))
    assert not passes([gpu_node(build.H100)], (any_card, 0, 1, t4))
    assert not passes([mixed], (any_card, 0))
    assert not passes([mixed], (pods(), 0, 1, t4))
    for mixes in (False, True):
        asks = pods(gpus=DeviceRequest(1, mixed=mixes))
        assert passes([mixed], (asks, 0, 1, h100), (asks, 0, 1, t4)) is mixes
        step, view = (asks, 0, 3, mixed.gpus.skus), View(mixing=(asks.gpus,))
        assert passes([mixed], step, view=view) is mixes
    step = pods(gpus=DeviceRequest(1, t4, mixed=True)), 0, 1, mixed.gpus.skus
    assert not passes([mixed], step, view=view)


def test_slots_of_one_card_are_not_several_gpus():
    def takes(shared, cards, replicas):
        return passes([shared], (pods(gpus=DeviceRequest(cards)), 0, replicas, shared.gpus.skus))

    one = gpu_node(build.T4, slots=4)
    assert (takes(one, 1, 4), takes(one, 2, 1)) == (True, False)
    three = gpu_node(*[build.T4] * 3, slots=9)
    uneven = [
        card._replace(used=used) for card, used in zip(three.gpus.cards, (0, 0, 7), strict=True)
    ]
    three = three._replace(gpus=three.gpus._replace(cards=tuple(uneven)))
    assert (takes(three, 3, 2), takes(three, 3, 3)) == (True, False)


ZONES = [node("x"), node("x"), node("y"), node()]


def placed(pod_set, *places, nodes=ZONES):
    return passes(nodes, *((pod_set, place) for place in places))


def test_same():
    same = Same(0, "", "zone", "g")
    assert [placed(pods(same), *on) for on in ((0, 1), (0, 2), (3,))] == [True, False, False]
    assert not passes(ZONES, (pods(same), 0), (pods(same), 2))


def test_at_most():
    few = AtMost(0, "", "zone", "g", most=4, takes=2, limits=(("y", 3),))
    for places, expected in [((0, 1), True), ((0, 1, 1), False), ((2, 2), False), ((3,) * 3, True)]:
        assert placed(pods(few), *places) is expected
    assert not passes(ZONES, (pods(few), 0, 3))
    assert placed(pods(few._replace(unless=((equals("zone", "x"),),))), 0, 1, 1)


def test_apart():
    shy, apart = Allocation({}, repels=(WEB_IN_ZONE,)), Apart(0, "", WEB_IN_ZONE)
    web = pods(apart, labels=WEB)
    assert [placed(web, *on) for on in ((0, 2), (0, 1), (3, 3))] == [True, False, True]
    assert not passes(ZONES, (pods(apart), 0), (pods(labels=WEB), 1))
    for how in ("pods", "held", "nominated"):
        for there, asks in ((Allocation({}, labels=WEB), pods(apart)), (shy, pods(labels=WEB))):
            nodes = [node("x", **{how: [there]}), node("y"), node(**{how: [there]})]
            assert [placed(asks, n, nodes=nodes) for n in range(3)] == [False, True, True]
            assert placed(pods(), 0, nodes=nodes)
    named = pods(labels=WEB, scheduled=False)
    assert placed(named, 0, nodes=[node("x", pods=[shy], nominated=[shy])])
    assert [passes(ZONES, (pods(apart), 0), (named, n)) for n in (1, 2)] == [False, True]


def test_beside():
    beside = Beside(0, "", (WEB_IN_ZONE,))
    web, cache = pods(beside, labels=WEB), pods(beside)
    assert [placed(web, *on) for on in ((0, 1), (0, 2), (3,))] == [True, False, False]
    assert not placed(cache, 0)
    assert passes(ZONES, (cache, 1), (web, 0))
    assert not passes(ZONES, (cache, 2), (web, 0))
    both = pods(Beside(0, "", (WEB_IN_ZONE, PodTerm(traits.NAME, WEB_PODS))), labels=WEB)
    assert [placed(both, 0, place) for place in (0, 1)] == [True, False]
    assert not placed(both, 0, nodes=[node("x"), node(pods=[Allocation({}, labels=WEB)])])
    assert placed(web, 0, nodes=[node("x"), node(pods=[Allocation({}, labels=WEB)])])
    tiered = PodTerm("zone", Pods((equals("tier", "1"),), frozenset([""])))
    assert not passes(ZONES, (web, 0), (pods(Beside(0, "", (WEB_IN_ZONE, tiered))), 0))


def test_spread():
    zoned = Labelled(0, "", ((Requirement("zone", EXISTS),),))
    even = Spread(0, "", "zone", WEB_PODS, 1, (zoned,))
    web, running = pods(even, labels=WEB), Allocation({}, labels=WEB)
    assert [placed(web, *on) for on in ((0, 1, 2), (0, 1), (3,))] == [True, False, False]
    assert not placed(pods(even._replace(min_domains=3), labels=WEB), 0, 2, 1)
    assert placed(pods(even._replace(pods=None), labels=WEB), 0, 1)
    only_x = Labelled(0, "", ((equals("zone", "x"),),))
    assert placed(pods(even._replace(among=(zoned, only_x)), labels=WEB), 0, 1)
    for there, expected in [
        ({"pods": [running]}, False),
        ({"nominated": [running]}, False),
        ({"nominated": [running._replace(terminating=True)]}, False),
        ({"pods": [running._replace(terminating=True)]}, True),
        ({"pods": [running._replace(terminating=True), running]}, False),
    ]:
        assert placed(web, 0, nodes=[node("x", **there), node("y")]) is expected
    assert placed(web, 0, nodes=[node("x", nominated=[running]), node("y", pods=[running])])


def test_slices():
    pairs = Sliced(0, "", "zone", "g", 2)
    for places, expected in [((0, 1, 2, 2), True), ((0, 0, 1, 2), False), ((3, 3), False)]:
        assert placed(pods(pairs), *places) is expected
    assert not placed(pods(pairs), 0, 0, 1, 2, nodes=[node(zone) for zone in "xyz"])
    leader, own = pods(pairs._replace(size=1)), pairs._replace(exclusive="job")
    assert [passes(ZONES, (leader, n), (pods(pairs), 0, 2)) for n in (1, 2)] == [True, False]
    assert [placed(pods(own), 0, 0, n, n) for n in (1, 2)] == [False, True]
    assert not placed(pods(own), 0, 0, 1, 1, 2, 2)
    for group, expected in (("g", True), ("other", False)):
        assert passes(ZONES, (pods(own), 0, 2), (pods(own._replace(group=group)), 1, 2)) is expected


class Named(NamedTuple):
    """A selector of the parts whose kind starts so."""

    start: str = ""

    def takes(self, kind):
        return ONE_SLOT if str(kind).startswith(self.start) else None


PARTS = (
    Part("0", "nic-a", ONE_SLOT),
    Part("1", "nic-a", ((SLOTS, 2),), consumes=(("bus", 1),)),
    Part("2", "nic-b", ONE_SLOT, consumes=(("bus", 1),)),
    Part("3", "fpga", ONE_SLOT, consumes=(("bus", 1),), in_use=True),
)


def wanting(count=1, start="", **fields):
    return pods(wants=Wants((Want("", (Choice("x", Named(start), count),)),), **fields))


def granted(pod_set, *replicas, **forged):
    """Each replica is the ids of its parts."""
    grants = [
        Grant(each, ONE_SLOT, "x", replica, part=int(each))._replace(**forged)
        for replica, ids in enumerate(replicas)
        for each in ids
    ]
    nodes = [node(stock=Stock(PARTS, (("bus", 1),))), node()]
    steps = [(pod_set, 0)] * len(replicas)
    return passes(nodes, (pods(), 1), *steps, grants=[(), grants])


def test_grants_are_what_each_replica_wants():
    for ids, expected in [("01", True), ("0", False), ("11", False), ("03", False), ("", False)]:
        assert granted(wanting(2, "nic"), ids) is expected
    assert not granted(wanting(), "01")
    assert not granted(wanting(), "0", "")
    assert [granted(wanting(ALL, "nic-a"), ids) for ids in ("01", "0")] == [True, False]
    assert not granted(wanting(ALL, "tpu"), "")


def test_a_choice_of_no_device_does_not_hide_the_one_that_was_granted():
    optional = Want("", (Choice("none", Named(), 0), Choice("x", Named("nic"))))
    asks = pods(wants=Wants((optional,)))
    assert [granted(asks, ids) for ids in ("", "0", "3")] == [True, True, False]


@pytest.mark.parametrize(
    "forged",
    [
        {"device": "1"},
        {"part": 4},
        {"part": -1},
        {"replica": 1},
        {"replica": -1},
        {"request": "y"},
        {"stage": 1},
        {"takes": ()},
    ],
    ids=str,
)
def test_a_grant_says_what_it_is(forged):
    assert granted(wanting(), "3")
    assert not granted(wanting(), "3", **forged)


def test_parts_and_their_counters_are_not_overdrawn():
    for replicas, expected in [("11", True), ("00", False), ("12", False), ("13", True)]:
        assert granted(wanting(), *replicas) is expected


def test_ties_and_likeness():
    for same in (True, False):
        tied = wanting(2, ties=(Tie(frozenset("x"), str, same), Tie(frozenset("y"), str, same)))
        assert (granted(tied, "01"), granted(tied, "02")) == (same, not same)
    assert not granted(wanting(ties=(Tie(frozenset("x"), lambda _: None, True),)), "0")
    assert [granted(wanting(alike=str), "0", other) for other in "12"] == [True, False]


def test_shares_keep_to_allowed_cards_and_off_those_taken_whole():
    cards = gpu_node(build.T4, build.T4)._replace(stock=Stock((Part("2", "nic", ONE_SLOT),)))
    wants = Wants((Want("", (Choice("x", Share(DeviceRequest(1), 0, 1)),)),))
    only_0 = Filter(frozenset("0"), *[frozenset()] * 3)
    every_t4 = only_0._replace(allow_ids=frozenset(), allow_types=frozenset(["t4"]))
    share, whole = pods(wants=wants), pods(gpus=DeviceRequest(1))

    def on(place, request="x"):
        return [Grant(str(place), ONE_SLOT, request, part=place)]

    for own, asked in ((only_0, every_t4), (every_t4, only_0)):
        step, view = (pods(wants=wants._replace(allowed=own)), 0), View(asked)
        assert [passes([cards], step, view=view, grants=[on(n)]) for n in (0, 1)] == [True, False]
    assert passes([cards], (wanting(start="nic"), 0), view=View(only_0), grants=[on(2)])
    steps = (share, 0), (whole, 0, 1, cards.gpus.skus), (wanting(start="nic"), 0)
    for grants, expected in ((on(1, ""), True), (on(0, ""), False), ([], False)):
        assert passes([cards], *steps, grants=[on(0), grants, on(2)]) is expected
    # Where no share competes for the cards, whole ones are only counted.
    assert passes([cards], *steps[1:], grants=[[], on(2)])


def test_a_card_serves_a_claim_or_a_whole_gpu_but_not_both():
    cards = claimable_cards()
    cards = cards._replace(free={**cards.free, CPU: 9})
    steps = (wanting(start="gpu"), 0), (PodSet(0, 1, {"nvidia.com/gpu": 1}, ()), 0)
    for place, expected in ((0, False), (1, True)):
        grants = (
            [Grant("gpu-0", ONE_SLOT, "x", part=2)],
            [Grant(str(place), ONE_SLOT, "", part=place)],
        )
        assert passes([cards], *steps, grants=grants) is expected
    assert not passes([cards], *steps, grants=[grants[0], []])
