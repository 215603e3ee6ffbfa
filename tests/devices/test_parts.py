"""The card-by-card engine on drawn devices and wants, beside a brute force."""

import random
import re
import time
from collections import Counter
from dataclasses import dataclass
from functools import cache
from operator import itemgetter, mul

import pytest

from rackfit_proto.rackfit.v1.demand_pb2 import DeviceFilter
from rackfit_proto.rackfit.v1.fit_pb2 import (
    VERDICT_FITS,
    VERDICT_NO_FIT,
    VERDICT_UNDECIDED,
    GroupFit,
    ReasonCode,
)
from rackfit_server.adapters.conditions import read_filter
from rackfit_server.fit.engine import decide, recheck
from rackfit_server.fit.explain.report import report
from rackfit_server.fit.kernel.layout import OPEN
from rackfit_server.fit.parts import placing
from rackfit_server.fit.parts.layout import Layout
from rackfit_server.fit.parts.node_packer import NodePacker
from rackfit_server.fit.parts.packer import Packer
from rackfit_server.fit.parts.rooms import Rooms
from rackfit_server.fit.parts.totals import totals
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.model.cards import Share
from rackfit_server.model.devices import DeviceRequest
from rackfit_server.model.nodes import Node
from rackfit_server.model.parts import ALL, SLOTS, Choice, Part, Stock, Tie, Want, Wants
from rackfit_server.model.terms import Terms
from rackfit_server.model.workloads import PodSet, Workload
from tests.fit.edges import A, B, Case, named_cards
from tests.fit.test_nouns import NVIDIA, claimable_cards
from tests.fit.test_verify import Named
from tests.support import build
from tests.support.ask import supply_of
from tests.support.oracle import parts as oracle
from tests.support.seeds import seeds

COLOUR, SIDE = itemgetter(0), itemgetter(1)


@dataclass(frozen=True)
class Coloured:
    colours: str
    size: int = 0
    slots: int = 1
    more_of_green: int = 0

    def takes(self, kind):
        size = self.size + self.more_of_green * (kind[0] == "g")
        taken = ((SLOTS, self.slots), ("size", size)) if self.slots else ()
        return taken if kind[0] in self.colours else None


def machine(name, parts, counters=(), cpu=100):
    amounts = {"cpu": cpu, "pods": 1000}
    stock = Stock(tuple(parts), counters)
    return Node.blank()._replace(name=name, allocatable=amounts, free=amounts, stock=stock)


def part(number, colour="r", side=0, slots=1, size=10, **fields):
    return Part(f"d{number}", (colour, side), ((SLOTS, slots), ("size", size)), **fields)


def wanting(unit, replicas, *each, ties=(), cpu=1):
    wants = Wants(tuple(each), ties, gpus=False)
    return PodSet(unit, replicas, {"cpu": cpu, "pods": 1}, (), wants=wants)


def one(selector, count=1, name="a"):
    return Want("a thing", (Choice(name, selector, count),))


def decided(nodes, *sets):
    return decide(Supply(nodes, Terms()), Workload("", sets), time.monotonic() + 600)


def drawn(rng):
    """Nodes, and pod sets of one replica. Each keeps to a few features, so that those meet."""
    features = rng.sample(["counters", "ties", "stages", "choices", "counts", "pairs", "alike"], 2)
    scale = rng.choice([1, 1, 2**59])

    def with_(feature, odds=0.6):
        return feature in features and rng.random() < odds

    def device(number):
        return part(
            number,
            rng.choice("rrg"),
            rng.choice([0, 0, 0, 1, 1, 1, None]),
            rng.choice([0, 1, 1, 2, 2, 3, 3, 3]),
            rng.choice([7, 10, 10]) * scale,
            consumes=(("power", rng.randint(1, 3)),) * with_("counters", 0.8),
            in_use=rng.random() < 0.1,
        )

    def choice(name, alike):
        colours, slots = rng.choice(["r", "rg", "rg"]), int(alike or rng.random() > 0.05)
        counts = [2, 2, 3] if alike else [0, 2, 2, 2, 3, ALL]
        count = rng.choice(counts) if with_("counts") else 1
        size, more = rng.randint(0, 7) * scale, rng.choice([0, 0, 3]) * scale
        return Choice(name, Coloured(colours, size, slots, more), count)

    def pod_set(unit):
        stages, alike = [0] * (1 + with_("pairs")), with_("alike")
        stages = rng.choice([[*stages, 1], [1], [1, 0]]) if with_("stages") else stages
        each = [
            Want("it", tuple(choice(f"{n}{m}", alike) for m in range(1 + with_("choices"))), stage)
            for n, stage in enumerate(stages)
        ]
        names = [c.name for want in each for c in want.choices]
        tied = frozenset(rng.sample(names, min(len(names), rng.randint(1, 4))))
        ties = (Tie(tied, rng.choice([COLOUR, SIDE]), rng.random() < 0.5),) * with_("ties")
        made = wanting(unit, 1, *each, ties=ties, cpu=rng.randint(1, 3))
        return made._replace(wants=made.wants._replace(alike=COLOUR if alike else None))

    # Nodes differ in one field of one device at most: some are twins, and some nearly are.
    stock, nodes = [*map(device, range(rng.randint(1, 3)))], []
    last, other = device(len(stock)), device(len(stock))
    kinds = (other.kind[0], last.kind[1]), (last.kind[0], other.kind[1])
    change = rng.choice(
        [{"left": other.left}, {"consumes": other.consumes}, *({"kind": k} for k in kinds)]
    )
    lasts = last, last._replace(**change)
    for n in range(rng.choice([1, 1, 2, 2, 3])):
        counters = (("power", rng.choice([3, 4, 4])),)
        nodes.append(machine(f"n{n}", [*stock, rng.choice(lasts)], counters, rng.randint(5, 15)))
    return nodes, [pod_set(unit) for unit in range(rng.randint(1, 3))]


@cache
def at_the_edge(seed):
    """Replicas are added until they do not fit. Gives that case, and the one before."""
    rng = random.Random(seed)
    (nodes, sets), cases = drawn(rng), []
    while not cases or (cases[-1].fits and sum(s.replicas * len(s.wants.each) for s in sets) < 8):
        cases.append(Case(nodes, sets, oracle.fits(nodes, sets)))
        more = rng.choice(sets)
        sets = [each._replace(replicas=each.replicas + (each is more)) for each in sets]
    return cases[-2:]


# Each leaves the answer to a part that the others would cover for.
ALONE = {
    "as it is": {},
    "the solver": {"placing._LONG_ROUNDS": 0, "node_packer._FEW": 0},
    "counts": {"placing._Placing._solve": lambda *_: placing.Placed(OPEN), "node_packer._FEW": 0},
    "a packer that gives up": dict.fromkeys(["placing._LONG_ROUNDS", "placing._LONG_STEPS"], 0),
}


def assert_is_true(reason, nodes, sets):
    named, text = [each for each in sets if each.unit in reason.unit_ids], reason.message
    assert not oracle.fits(nodes, named)
    assert "GPU" not in ReasonCode.Name(reason.code) or "of one kind" in text
    first = named[0]
    if room := re.search(r"room for (at most )?(\d+) of", text):
        most = int(room[2])
        assert not oracle.fits(nodes, [first._replace(replicas=most + 1)])
        assert room[1] or oracle.fits(nodes, [first._replace(replicas=most)])
    if "no node has such a device" in text:
        assert not oracle.fits(nodes, [first._replace(replicas=1, requests={})])
    if "on nodes without the" in text:
        assert oracle.fits(nodes, [first._replace(requests={})])
    for each in (each for each in reason.exclusions if not each.resource):
        selectors = [choice.selector for want in first.wants.each for choice in want.choices]
        full = [
            node.name
            for node in nodes
            if any(s.takes(part.kind) is not None for s in selectors for part in node.stock.parts)
            and not oracle.fits([node], [first._replace(replicas=1, requests={})])
        ]
        assert (each.nodes <= len(full), each.nearest_node in full) == (True, True)


@pytest.mark.parametrize("alone", ALONE)
def test_verdicts_equal_a_brute_force(alone, monkeypatch):
    for name, value in ALONE[alone].items():
        monkeypatch.setattr(f"rackfit_server.fit.parts.{name}", value)
    seen = Counter()
    for seed in seeds(70, 300):
        for nodes, sets, fits in at_the_edge(seed):
            decision = decided(nodes, *sets)
            if decision.verdict != VERDICT_UNDECIDED or alone in ("as it is", "the solver"):
                assert decision.verdict == (VERDICT_FITS if fits else VERDICT_NO_FIT), seed
            if alone == "as it is":
                report(answer := GroupFit(), decision)
                assert bool(answer.reasons) != fits, seed
                for reason in answer.reasons:
                    assert_is_true(reason, nodes, sets)
            seen[decision.verdict] += 1
    assert min(seen[VERDICT_FITS], seen[VERDICT_NO_FIT]) > seen.total() / 5


def test_node_by_node_the_packer_is_exact_and_the_bounds_hold(monkeypatch):
    monkeypatch.setattr("rackfit_server.fit.parts.node_packer._FEW", 0)
    for seed in seeds(150, 600):
        nodes, sets = drawn(rng := random.Random(seed))
        sets = [
            s._replace(
                replicas=rng.randint(1, 4 - len(sets)) + (len(s.wants.each) == 1),
                requests={},
                wants=s.wants._replace(alike=None),
            )
            for s in sets
        ]
        counts = {(which, 0): each.replicas for which, each in enumerate(sets)}
        packer = NodePacker(supply := Supply(nodes, Terms()), sets, 10**6)
        for place, node in enumerate(nodes):
            fits = oracle.fits([node], sets)
            assert (packer.pack(place, counts) is not None) == fits, seed
            for limit, takes in totals(supply.parts(), [*packer.rooms.values()]) if fits else ():
                assert sum(map(mul, takes, counts.values())) <= limit[place], seed
            if not fits:
                cut = [
                    sets[job[0]]._replace(replicas=n)
                    for job, n in packer.cut(place, counts).items()
                ]
                assert not oracle.fits([node], cut), seed
            for which, each in enumerate(sets):
                bound = int(packer.rooms[which].bound(each.replicas)[place])
                room = packer.room(which, place, bound) if packer.doubtful(which)[place] else bound
                assert oracle.fits([node], [each._replace(replicas=room)]), seed
                assert room == each.replicas or not oracle.fits(
                    [node], [each._replace(replicas=room + 1)]
                ), seed


def test_the_packer_finds_a_planted_packing_with_nothing_to_spare():
    for seed in seeds(200, 1000):
        rng, loads, jobs, counts = random.Random(seed), [Counter() for _ in range(3)], [], []
        for _ in range(rng.randint(2, 3)):
            shapes = [(rng.randint(1, 5), rng.choice([0, 0, 1])) for _ in range(rng.randint(1, 2))]
            each = [
                one(Coloured("r", size), name=str(n))._replace(stage=stage)
                for n, (size, stage) in enumerate(shapes)
            ]
            jobs.append(Wants(tuple(each)))
            counts.append(rng.randint(1, 2))
            for _ in range(counts[-1]):
                stages = {(stage, n): Counter() for stage in (0, 1) for n in range(3)}
                for size, stage in shapes:
                    stages[stage, rng.randrange(3)].update({SLOTS: 1, "size": size})
                for n, load in enumerate(loads):
                    load += stages[0, n] | stages[1, n]
        power = (("power", 1),) * (seed % 2)
        parts = [
            part(n, slots=9, size=load["size"], consumes=power) for n, load in enumerate(loads)
        ]
        # With this one, the counter does not cover them all.
        stock = Stock((*parts, part(3, size=1, consumes=power)), (("power", 3),))
        assert Packer(Layout(stock, jobs, None), 10**6).pack(counts), seed


def test_nodes_are_not_twins_if_a_selector_or_a_tie_tells_their_devices_apart(monkeypatch):
    monkeypatch.setattr("rackfit_server.fit.parts.node_packer._FEW", 0)
    nodes = [machine(each, [*map(part, (0, 1), each)]) for each in ("rg", "gr")]
    assert decided(nodes, wanting(1, 2, one(Coloured("r")))).verdict == VERDICT_FITS
    nodes = [machine(each, [*map(part, (0, 1), "rr", each)]) for each in ("xx", "yy", "xy")]
    tied = wanting(1, 3, one(Coloured("r"), 2), ties=(Tie(frozenset("a"), SIDE, same=True),))
    assert decided(nodes, tied).verdict == VERDICT_NO_FIT
    nodes = [machine(str(side), [part(0, side=side)]) for side in (None, 0)]
    tied = wanting(1, 1, one(Coloured("r")), ties=tied.wants.ties)
    assert decided(nodes, tied).verdict == VERDICT_FITS


def test_a_small_want_takes_no_large_ones_place():
    nodes = [machine("n", [part(0, slots=9), part(1, "g", slots=9)])]
    large, small = one(Coloured("rg", 6, more_of_green=3)), one(Coloured("r", 1))
    assert decided(nodes, wanting(1, 2, large), wanting(2, 2, small)).verdict == VERDICT_FITS


POWER, FIVE = {"consumes": (("power", 2),)}, one(Coloured("r", 5))
EITHER = Want("it", (Choice("red", Coloured("r")), Choice("green", Coloured("g"))))
RARE = {
    "a later stage on the device that its replica has, which looks like another": (
        [part(0, size=5), part(1, slots=2)],
        [
            wanting(1, 1, FIVE, one(Coloured("r", 5), name="b")._replace(stage=1)),
            wanting(2, 1, one(Coloured("r", 5), 2)),
        ],
    ),
    "a second choice, where another pod set needs the first": (
        [part(0), part(1, "g")],
        [wanting(1, 1, EITHER), wanting(2, 1, one(Coloured("r")))],
    ),
    "taking nothing of a device consumes no counter": (
        [part(0, **POWER), part(1, "g", **POWER)],
        [
            wanting(1, 1, one(Coloured("r", slots=0))._replace(stage=1)),
            wanting(2, 1, one(Coloured("g"))),
        ],
    ),
}


@pytest.mark.parametrize("alone", ["as it is", "the solver"])
@pytest.mark.parametrize(("parts", "sets"), RARE.values(), ids=RARE)
def test_what_drawn_cases_seldom_reach(parts, sets, alone, monkeypatch):
    """Each fits, and does not with one more replica of the last pod set."""
    for name, value in ALONE[alone].items():
        monkeypatch.setattr(f"rackfit_server.fit.parts.{name}", value)
    nodes, (*others, last) = [machine("n", parts, (("power", 2),))], sets
    assert decided(nodes, *others, last).verdict == VERDICT_FITS
    assert decided(nodes, *others, last._replace(replicas=2)).verdict == VERDICT_NO_FIT


@pytest.mark.parametrize(
    ("want", "other", "nodes"),
    [
        (one(Coloured("r"), ALL), part(0, "g"), []),
        (one(Coloured("r")), part(0, consumes=(("power", 1),)), [1]),
    ],
)
def test_a_node_that_can_grant_nothing_is_not_counted_as_room(want, other, nodes):
    both = [machine("able", [part(0)]), machine("unable", [other])]
    report(answer := GroupFit(), decided(both, wanting(1, 2, want)))
    (reason,) = answer.reasons
    assert "there is room for 1 of 2" in reason.message
    assert [each.nodes for each in reason.exclusions] == nodes


def test_the_solver_grants_a_replica_no_device_twice():
    nodes = [machine(name, [part(0, slots=9), part(1, "g", slots=2)]) for name in "ab"]
    pairs = wanting(1, 2, one(Coloured("rg"), 2))
    for greens, expected in (2, VERDICT_FITS), (3, VERDICT_NO_FIT):
        assert decided(nodes, pairs, wanting(2, greens, one(Coloured("g")))).verdict == expected


def test_a_want_that_may_do_without_is_not_the_reason():
    optional = Want("it", (Choice("green", Coloured("g")), Choice("none", Coloured("g"), 0)))
    refusal = decided([machine("n", [part(0)])], wanting(1, 2, optional, one(Coloured("r"))))
    report(answer := GroupFit(), refusal)
    assert "there is room for 1 of 2" in answer.reasons[0].message


def test_a_replica_uses_a_roomy_device_only_once():
    nodes = [machine("uneven", [part(0, slots=5), part(1)])]
    index, wants = Supply(nodes, Terms()).parts(), Wants((one(Coloured("r"), 2),))
    assert Rooms(index, wants, None).bound(9) == [1]


@pytest.mark.parametrize("colours", ["rgg", "grr", "ggr", "rgrb"])
def test_alike_devices_are_sought_in_each_value(colours):
    alike = wanting(1, 2, one(Coloured("rgb")))
    alike = alike._replace(wants=alike.wants._replace(alike=COLOUR))
    nodes = [machine(f"n{n}", [part(0, colour)]) for n, colour in enumerate(colours)]
    assert decided(nodes, alike).verdict == VERDICT_FITS


def test_a_node_that_the_packer_gave_up_on_proves_nothing_of_the_others(monkeypatch):
    for name, value in ALONE["a packer that gives up"].items():
        monkeypatch.setattr(f"rackfit_server.fit.parts.{name}", value)
    parts = [part(n, consumes=(("power", 2),)) for n in range(2)]
    nodes = [machine(f"n{power}", parts, (("power", power),)) for power in (3, 4)]
    assert decided(nodes, wanting(1, 1, one(Coloured("r"), 2))).verdict != VERDICT_NO_FIT


@pytest.mark.parametrize(
    ("lists", "allowed"),
    [
        ({"allow_ids": "0,1"}, "01"),
        ({"deny_ids": "0"}, "12"),
        ({"allow_types": "b"}, "12"),
        ({"deny_types": "b", "allow_ids": "0,1"}, "0"),
    ],
)
def test_the_bounds_see_only_the_cards_that_a_filter_allows(lists, allowed):
    node = machine("n", [Part("x", "nic", ((SLOTS, 1),))])._replace(
        gpus=named_cards({A: [1], B: [1, 1]})
    )
    index, given = Supply([node], Terms()).parts(), read_filter(DeviceFilter(**lists))
    share, other = Wants((one(Share(DeviceRequest(1), 0, 10)),)), Wants((one(Named("nic")),))
    for rooms in Rooms(index, share, given), Rooms(index, share._replace(allowed=given), None):
        assert "".join(map(str, rooms.usable().nonzero()[0])) == allowed
    assert Rooms(index, other, given).bound(1) == [1]
    assert Packer(Layout(index.stocks[0], [other], given), 9).pack([1])


def test_a_claim_and_a_whole_gpu_get_different_cards():
    wants = Wants((one(Named("gpu")), one(Named("tpu"), 0, "b")))
    both = PodSet(1, 1, {NVIDIA: 1}, (), wants=wants)
    (grants,) = decided([claimable_cards()], both).granted.values()
    assert sorted(each.card for each in grants) == ["0", "1"]
    assert decided([claimable_cards()], both._replace(replicas=2)).verdict == VERDICT_NO_FIT


@pytest.mark.parametrize("alone", ["as it is", "the solver"])
def test_a_whole_gpu_and_a_share_pass_any_number_of_nodes_with_one_card(alone, monkeypatch):
    for name, value in ALONE[alone].items():
        monkeypatch.setattr(f"rackfit_server.fit.parts.{name}", value)
    nodes = [build.node(f"n{n}", gpu=1) for n in range(300)] + [build.node("two", gpu=2)]
    share = wanting(1, 1, one(Share(DeviceRequest(1), 0, 10)))
    both = share._replace(requests={NVIDIA: 1, "pods": 1})
    decision = decided(supply_of(build.cluster(*nodes)).nodes, both)
    assert [each.node.name for each in decision.bindings()] == ["two"]


def test_an_earlier_alternative_is_granted_while_there_is_one():
    want = Want("it", (Choice("green", Coloured("g")), Choice("reds", Coloured("r"), 2)))
    decision = decided([machine("n", [part(0), part(1), part(2, "g")])], wanting(1, 2, want))
    got = [(each.replica, each.request, each.device) for each in decision.granted[0, "n"]]
    assert got == [(0, "green", "d2"), (1, "reds", "d0"), (1, "reds", "d1")]


@pytest.mark.parametrize(
    "change",
    [
        {"part": 0, "device": "d0"},
        {"part": 2, "device": "d2"},
        {"part": 3, "device": "d3"},
        {"part": 4, "device": "d4"},
        {"part": 5, "device": "d5"},
        {"part": 9},
        {"device": "other"},
        {"takes": ((SLOTS, 1), ("size", 1))},
        {"replica": 1},
        {"stage": 1},
    ],
    ids=str,
)
def test_verify_refuses_a_grant_that_is_wrong(change):
    wrong = [part(2, "g"), part(3, side=1), part(4, size=3), part(5, consumes=(("power", 1),))]
    ties = (Tie(frozenset("a"), SIDE, same=True),)
    nodes = [machine("n", [part(0, slots=2), part(1, slots=2), *wrong])]
    decision = decided(nodes, wanting(1, 1, one(Coloured("r", 4), 2), ties=ties))
    first, second = decision.granted[0, "n"]
    assert recheck(decision, decision.supply)
    forged = decision._replace(granted={(0, "n"): [first, second._replace(**change)]})
    assert not recheck(forged, decision.supply)


def test_a_selector_is_asked_about_kinds_and_not_about_nodes():
    asked = []

    class Counting(Coloured):
        def takes(self, kind):
            asked.append(kind)
            return super().takes(kind)

    nodes = [machine(f"n{n}", [part(0, size=n), part(1, "g", size=n)]) for n in range(2000)]
    assert decided(nodes, wanting(1, 1, one(Counting("r", 2000)))).verdict == VERDICT_NO_FIT
    assert len(asked) == 2
    assert decided(nodes, wanting(1, 1, one(Counting("r", 1999)))).verdict == VERDICT_FITS
    assert len(asked) < 20


def test_totals_that_fit_are_not_enough():
    nodes = [machine(f"n{n}", [part(d, slots=9) for d in range(8)]) for n in range(12)]

    def verdict(*counts):
        sizes = zip([6, 5, 4], counts, strict=True)
        return decided(nodes, *(wanting(s, n, one(Coloured("r", s))) for s, n in sizes)).verdict

    assert verdict(60, 72, 60) == VERDICT_FITS
    assert verdict(60, 73, 40) == VERDICT_NO_FIT


def test_large_wants_that_outnumber_the_devices_are_refused_with_no_search():
    nodes = [machine(f"n{n}", [part(d, slots=9) for d in range(8)]) for n in range(12)]
    sets = [wanting(1, 50, one(Coloured("r", 6))), wanting(2, 47, one(Coloured("r", 7)))]
    assert decide(Supply(nodes, Terms()), Workload("", sets)).verdict == VERDICT_NO_FIT


def test_the_index_follows_nodes_that_change_come_and_go():
    rng, supply = random.Random(1), Supply([], Terms())
    for step in range(60):
        name = f"n{rng.randrange(5)}"
        if name in supply.index and rng.random() < 0.3:
            supply.remove(name)
        else:
            supply.put(machine(name, [part(n, size=rng.randint(0, 9)) for n in range(step % 4)]))
        room = sum(dict(p.left)["size"] >= 5 for node in supply.nodes for p in node.stock.parts)
        for replicas in filter(None, [room, room + 1]):
            workload = Workload("", [wanting(1, replicas, one(Coloured("r", 5)))])
            report(answer := GroupFit(), decide(supply.copy(), workload))
            assert (answer.verdict == VERDICT_FITS) == (replicas == room)
            assert not room or all(f"room for {room} of" in each.message for each in answer.reasons)
