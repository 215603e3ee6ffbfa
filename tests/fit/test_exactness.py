"""The engine beside a brute force and the corpus."""

import gzip
import json
import random
import time
from collections import Counter
from copy import deepcopy

import pytest
from google.protobuf.json_format import ParseDict

from rackfit_proto.akash.deployment.v1beta4.groupspec_pb2 import GroupSpec
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Cluster
from rackfit_proto.rackfit.v1.fit_pb2 import REASON_CODE_FACT_UNKNOWN, VERDICT_FITS
from rackfit_server.adapters.units import read_group
from rackfit_server.fit.engine import Decision, decide, recheck
from rackfit_server.fit.kernel import layout
from rackfit_server.fit.solver.program import Program
from tests.support import oracle
from tests.support.ask import engine_fit, supply_of, verdict
from tests.support.build import A100, H100, T4, cluster, group, node, unit
from tests.support.cases import random_case
from tests.support.outside import corpus


def shuffled(message, field, rng):
    twin, items = type(message)(), list(getattr(message, field))
    twin.CopyFrom(message)
    rng.shuffle(items)
    del getattr(twin, field)[:]
    getattr(twin, field).extend(items)
    return twin


def with_their_cards_named(nodes):
    """What a cluster could be, if some node counts GPUs and lists none."""
    for card in H100, A100, T4:
        twin = deepcopy(nodes)
        for gpu in (each.resources.gpu for each in twin.nodes):
            gpu.info.extend([card] * int(gpu.quantity.allocatable.string) * (not gpu.info))
        if twin != nodes:
            yield twin


def test_agrees_with_brute_force_in_any_order():
    rng, seen = random.Random(1), Counter()
    for _ in range(2500):
        nodes, spec = random_case(rng, rng.randint(2, 4), rng.randint(1, 4), 3)
        expected = "FITS" if oracle.fits(nodes, spec) else "NO_FIT"
        guesses = [oracle.fits(each, spec) for each in with_their_cards_named(nodes)]
        # To a unit that names no model, unknown cards are a SKU of their own.
        picky = all(each.gpus.alternatives for each in read_group(spec).asked.pod_sets if each.gpus)
        could_fit = picky and any(guesses)
        seen["turns on a model"] += expected == "NO_FIT" and could_fit
        seen[expected, decide(supply_of(nodes), read_group(spec).asked).stage] += 1
        for _ in range(3):
            answer = engine_fit(nodes, spec)
            if verdict(answer) == "UNDECIDED":
                assert (expected, bool(guesses)) == ("NO_FIT", True), (nodes, spec)
                assert {each.code for each in answer.reasons} == {REASON_CODE_FACT_UNKNOWN}
            elif expected == "FITS":
                assert verdict(answer) == expected, (nodes, spec)
                oracle.assert_valid(nodes, spec, answer)
            else:
                assert (verdict(answer), could_fit) == (expected, False), (nodes, spec)
                assert answer.reasons
            nodes, spec = shuffled(nodes, "nodes", rng), shuffled(spec, "resources", rng)
    assert seen["turns on a model"] > 3
    assert seen["FITS", layout.SEARCH] > 3
    assert seen["NO_FIT", layout.SEARCH] > 3


@pytest.mark.parametrize(("extra", "expected"), [(0, "FITS"), (1, "NO_FIT")])
def test_many_equal_nodes_are_counted_not_listed(extra, expected):
    # Only one of each shape fills a node with no CPU wasted.
    nodes = cluster(*(node(f"n{i}", cpu=100) for i in range(600)))
    spec = group(unit(600, cpu=47), unit(600 + extra, cpu=31), unit(600 - extra, cpu=21))
    answer = engine_fit(nodes, spec)
    assert verdict(answer) == expected
    if answer.placements:
        oracle.assert_valid(nodes, spec, answer)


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
                program.row({variable: 1}, lower=count)
            limit = sum(map(int.__mul__, sizes, counts)) + spare
            program.at_most(dict(zip(variables, sizes, strict=True)), limit)
            assert bool(program.solve(time.monotonic() + 30)) == (spare == 0)


def test_the_checker_refuses_bad_placements():
    nodes = cluster(node("a", cpu=4, gpu=2, fabric="roce"), node("b", gpu=2, fabric="infiniband"))
    supply, slot = supply_of(nodes), 0

    def valid(shape, *placed):
        workload = read_group(group(shape)).asked
        return recheck(Decision(VERDICT_FITS, supply, workload, workload.pod_sets, placed), supply)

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
