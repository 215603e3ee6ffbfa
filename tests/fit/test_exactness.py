"""The engine beside a brute force, its stages beside each other, and the corpus."""

import gzip
import json
import math
import random
import time
from collections import Counter

import numpy as np
import pytest
from google.protobuf.json_format import ParseDict

from rackfit_proto.akash.deployment.v1beta4.groupspec_pb2 import GroupSpec
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Cluster
from rackfit_server.fit.check import is_valid
from rackfit_server.fit.engine import decide, unit_fields
from rackfit_server.fit.group import read_group
from rackfit_server.fit.kernel import layout
from rackfit_server.fit.program import Program
from rackfit_server.fit.solver import solve
from rackfit_server.fit.supply import Supply
from rackfit_server.inventory.model import Inventory
from tests.support import oracle
from tests.support.ask import engine_fit, verdict
from tests.support.build import A100, H100, T4, cluster, group, node, unit
from tests.support.outside import corpus

CARDS = [[], [H100] * 4, [H100] * 4, [T4] * 2, [A100] * 3, [H100] * 2 + [T4] * 2, [H100, A100, T4]]
MODELS = [
    [],
    [],
    ["nvidia"],
    ["nvidia/model/h100"],
    ["nvidia/model/t4", "nvidia/model/*/ram/40960Mi"],
]


def random_case(rng, nodes, units, replicas):
    def machine(name):
        cards = rng.choice(CARDS)
        return node(
            name,
            cpu=rng.choice([None, -1, *[(rng.randint(4, 14), rng.randint(0, 3))] * 14]),
            memory=rng.randint(6, 16) * 2**36 + rng.randint(0, 2),
            gpu=(len(cards) + rng.choice([0, 0, 0, 2]), rng.choice([0, 0, 1])),
            cards=cards,
            fabric=rng.choice(["infiniband", "infiniband", "infiniband", "roce", None]),
            rdma=rng.choice([3, 8]),
            classes=rng.choice([["fast"], ["fast"], []]),
        )

    labels = rng.choice(
        [[None], [None, {"rdma": "true"}], [None, *[{"interconnect/group": g} for g in "aab"]]]
    )

    def service():
        gpus = rng.choice([0, 1, 1, 2])
        return unit(
            rng.randint(1, replicas),
            cpu=rng.randint(1, 6),
            memory=rng.randint(1, 6) * 2**36 + rng.randint(0, 1),
            gpu=gpus,
            models=rng.choice(MODELS) if gpus else [],
            volumes=rng.choice([[]] * 8 + [[("fast", "10Gi")], [("ram", "64Gi")]]),
            **((gpus and rng.choice(labels)) or {}),
        )

    pin = {"capabilities/rdma/fabric/infiniband": "true"} if rng.random() < 0.1 else None
    return (
        cluster(*(machine(f"n{i}") for i in range(nodes)), fast=f"{20 * replicas}Gi"),
        group(*(service() for _ in range(units)), requirements=pin),
    )


def shuffled(message, field, rng):
    twin, items = type(message)(), list(getattr(message, field))
    twin.CopyFrom(message)
    rng.shuffle(items)
    del getattr(twin, field)[:]
    getattr(twin, field).extend(items)
    return twin


def test_agrees_with_brute_force_in_any_order():
    rng, seen = random.Random(1), Counter()
    for _ in range(2500):
        nodes, spec = random_case(rng, rng.randint(2, 4), rng.randint(1, 4), 3)
        expected = "FITS" if oracle.fits(nodes, spec) else "NO_FIT"
        seen[expected, decide(Supply.of(Inventory(nodes)), read_group(spec)).stage] += 1
        for _ in range(3):
            answer = engine_fit(nodes, spec)
            assert verdict(answer) == expected, (nodes, spec)
            if expected == "FITS":
                oracle.assert_valid(nodes, spec, answer)
            else:
                assert answer.reasons
            nodes, spec = shuffled(nodes, "nodes", rng), shuffled(spec, "resources", rng)
    assert seen["FITS", layout.SEARCH] > 3
    assert seen["NO_FIT", layout.SEARCH] > 3


def test_the_search_and_the_solver_agree_on_larger_cases():
    rng, seen = random.Random(2), Counter()
    while min(seen[layout.FITS], seen[layout.FRAGMENTED]) < 60:
        nodes, spec = random_case(rng, rng.randint(5, 10), rng.randint(3, 5), 5)
        supply = Supply.of(Inventory(nodes))
        decision = decide(supply, read_group(spec), time.monotonic() + 30)
        if decision.stage != layout.SEARCH:
            continue
        units = np.array(unit_fields(decision.group.units, supply.traits)).reshape(
            len(spec.resources), -1
        )
        if not decision.placed and engine_fit(nodes, spec).reasons[0].exclusions:
            continue
        outcome, _ = solve(supply, units, time.monotonic() + 30)
        assert (outcome == layout.FITS) == bool(decision.placed), (nodes, spec)
        assert not decision.placed or is_valid(supply, units, decision.placed)
        seen[outcome] += 1


@pytest.mark.parametrize("bits", [10, 20, 40, 60])
def test_the_program_is_exact_to_the_byte(bits):
    rng = random.Random(bits)
    for _ in range(20):
        sizes = [rng.randrange(2 ** (bits - 2), 2**bits) for _ in range(3)]
        counts = [rng.randint(1, 2) for _ in sizes]
        for spare in (0, -1):
            program = Program()
            variables = [program.variable(3) for _ in sizes]
            for variable, count in zip(variables, counts, strict=True):
                program.row([variable], [1], count, math.inf)
            program.at_most(variables, sizes, sum(map(int.__mul__, sizes, counts)) + spare)
            assert bool(program.solve(time.monotonic() + 30)) == (spare == 0)


def test_the_checker_refuses_bad_placements():
    nodes = cluster(node("a", cpu=4, gpu=2, fabric="roce"), node("b", gpu=2, fabric="infiniband"))
    supply, slot = Supply.of(Inventory(nodes)), layout.FIRST_SLOT

    def valid(shape, *placed):
        units = np.array([unit_fields(read_group(group(shape)).units, supply.traits)])
        return is_valid(supply, units, placed)

    assert valid(unit(2, cpu=2, gpu=1), 0, 0, slot, 2)
    assert not valid(unit(2, cpu=2, gpu=1), 0, 0, slot, 1)
    assert not valid(unit(2, cpu=3, gpu=1), 0, 0, slot, 2)
    assert not valid(unit(2, gpu=2), 0, 0, slot, 2)
    assert not valid(unit(gpu=1, models=["amd"]), 0, 0, slot, 1)
    assert not valid(unit(2, gpu=1, rdma="true", rdma_group="g"), 0, 0, slot, 2)
    assert not valid(unit(2, gpu=1, rdma="true"), 0, 0, slot, 1, 0, 1, slot, 1)


def test_corpus():
    undecided, answered = [], 0
    with gzip.open(corpus("fit/cases.jsonl.gz")) as lines:
        for case in map(json.loads, lines):
            nodes, spec = (
                ParseDict(case["cluster"], Cluster()),
                ParseDict(case["groupSpec"], GroupSpec()),
            )
            answer = engine_fit(nodes, spec, budget=2)
            answered += 1
            if verdict(answer) == "UNDECIDED":
                undecided.append(case["family"])
                continue
            assert (verdict(answer) == "FITS") == case["fits"], case["id"]
            if case["fits"]:
                oracle.assert_valid(nodes, spec, answer)
            else:
                assert answer.reasons, case["id"]
    assert answered == 1602
    assert undecided == ["large-edge"] * len(undecided)
    assert len(undecided) <= 3
