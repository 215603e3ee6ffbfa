"""Each stage alone, beside a brute force. In the engine, a later one covers for an earlier one."""

import math
import random
import time
from collections import Counter
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest

from rackfit_proto.rackfit.v1.fit_pb2 import VERDICT_FITS, VERDICT_NO_FIT
from rackfit_server.fit.domains.bundles import Bundles
from rackfit_server.fit.domains.packer import DomainPacker
from rackfit_server.fit.engine import Decision, decide, recheck
from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.judge import judge
from rackfit_server.fit.ordering import Ordering
from rackfit_server.fit.problem import problem_of, rows_of
from rackfit_server.fit.solver.program import Program
from rackfit_server.fit.solver.regions import Regions
from rackfit_server.fit.solver.solver import solve
from rackfit_server.fit.squeeze.loads import loads_of
from rackfit_server.fit.squeeze.prices import outpriced
from rackfit_server.fit.squeeze.refilling import Refilling
from rackfit_server.fit.squeeze.stage import Squeeze
from rackfit_server.fit.stages import attempt
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.model.resources import CPU, MEMORY
from rackfit_server.model.terms import Terms
from rackfit_server.model.workloads import Workload
from tests.fit.corners import CORNERS
from tests.fit.edges import Case, local_cases, planted_case
from tests.fit.tangles import grown, some_order_binds, tangle
from tests.support.ask import amounts
from tests.support.seeds import seeds

# A stage gives an outcome and a placement.
REFUSED, OPEN = (at.FRAGMENTED, []), (at.OPEN, [])


def shortlist(problem):
    return problem.candidates(cut=not problem.entangled)


def kernel(supply, problem, steps=10**7):
    arrays, size = supply.table.arrays, len(problem.pod_sets)
    outcome, _, *placed = judge(arrays, problem.asked, supply.span, size, 1, steps).tolist()
    return outcome, placed


def hurried_kernel(supply, problem):
    return kernel(supply, problem, 150)


def solver(supply, problem, more=None):
    outcome, rows = solve(problem, shortlist(problem), time.monotonic() + 600, more)
    return outcome, rows.ravel().tolist()


def solver_by_node(supply, problem):
    """As with devices, when equal nodes are not counted together."""
    return solver(supply, problem, SimpleNamespace(add=lambda *_: None))


def squeeze(supply, problem):
    outcome, rows = Squeeze(problem, shortlist(problem)).briefly(math.inf)
    return outcome, rows.ravel().tolist()


def unlucky_squeeze(supply, problem):
    """Its local search finds nothing, so that its proofs are tried on workloads that fit."""
    with patch.object(Refilling, "run", lambda *_: None):
        return squeeze(supply, problem)


def unfinished_squeeze(supply, problem):
    with patch.object(Program, "solve", lambda *_: None):
        return unlucky_squeeze(supply, problem)


def prices(supply, problem, steps=10**7):
    loads = loads_of(problem, shortlist(problem))
    return REFUSED if outpriced(loads, 0 * loads.most, steps, math.inf) else OPEN


def hurried_prices(supply, problem):
    return prices(supply, problem, 0)


def domain_packer(supply, problem):
    ordering = Ordering(problem)
    bundles = Bundles(problem, ordering.candidates)
    if bundles.ruled_out():
        return REFUSED
    rows = ordering.checked(DomainPacker(bundles).placement(), 10**6)
    return (at.FITS, rows.ravel().tolist()) if len(rows) else OPEN


def guesses(supply, problem):
    """What checks the domain packer, given placements that may break any rule."""
    ordering, rng = Ordering(problem), np.random.default_rng(0)
    for _ in range(5):
        rows = ordering.candidates[:, : at.OPTION].copy()
        for which, each in enumerate(problem.pod_sets):
            own = rows[:, at.SET] == which
            places = rng.permutation(np.arange(own.sum()).repeat(rows[own, at.REPLICAS]))
            rows[own, at.REPLICAS] = np.bincount(places[: each.replicas], minlength=own.sum())
        if len(rows := ordering.checked(rows[rows[:, at.REPLICAS] > 0], 10**6)):
            return at.FITS, rows.ravel().tolist()
    return OPEN


def run(stage, case):
    """Whether the stage came to an answer. What it does say must be right."""
    supply = Supply(case.nodes, Terms())
    problem = problem_of(supply, case.sets)
    before = amounts(supply), problem.asked[2].tolist()
    outcome, placed = stage(supply, problem)
    assert (amounts(supply), problem.asked[2].tolist()) == before
    if outcome == at.FITS:
        workload = Workload("", case.sets)
        assert recheck(Decision(VERDICT_FITS, supply, workload, case.sets, placed), supply), case
    assert outcome == at.OPEN or (outcome == at.FITS) == case.fits, case
    return outcome != at.OPEN


@pytest.mark.parametrize(
    ("stage", "few", "each", "least"),
    [
        (kernel, 60, 16, 1),
        (hurried_kernel, 30, 16, 0.3),
        (solver, 60, 3, 1),
        (solver_by_node, 60, 2, 1),
        (squeeze, 30, 1, 0.5),
        (unlucky_squeeze, 40, 2, 0.2),
        (prices, 30, 2, 0.1),
        (hurried_prices, 10, 2, 0),
        (domain_packer, 60, 3, 0.2),
        (guesses, 30, 2, 0.01),
    ],
)
def test_local_links(stage, few, each, least):
    """It is asked `each` case of a seed, and must answer at `least` that part of them."""
    answers = []
    for seed in seeds(few, 4 * few):
        for case in local_cases(seed)[:each]:
            answers.append(run(stage, case))
            assert answers[-1] or least < 1, case
    assert sum(answers) >= least * len(answers)
    assert answers


def test_the_search_finds_what_was_planted():
    for seed in seeds(600, 3000):
        case = planted_case(seed)
        assert run(kernel, case), seed
        # With few steps it remembers failures in a small table, where they collide.
        quick = decide(Supply(case.nodes, Terms()), Workload("", case.sets))
        assert quick.verdict != VERDICT_NO_FIT, seed


def is_short_in_total(nodes, sets):
    def suits(each, node):
        has_cards = not each.gpus or any(map(each.gpus.accepts, node.gpus.skus))
        return has_cards and all(rule.allows(node) for rule in each.rules)

    for name in CPU, MEMORY:
        users = [each for each in sets if each.requests[name]]
        free = sum(node.free[name] for node in nodes if any(suits(each, node) for each in users))
        if free < sum(each.requests[name] * each.replicas for each in users):
            return True
    users = [each for each in sets if each.gpus]
    cards = [(node, card) for node in nodes for card in node.gpus.cards]
    free = sum(
        c.slots for n, c in cards if any(suits(s, n) and s.gpus.accepts(c.sku) for s in users)
    )
    return free < sum(each.gpus.each * each.replicas for each in users)


def test_in_a_fleet_the_kernel_keeps_to_each_cluster_and_tells_full_from_fragmented():
    seen = Counter()
    for seed in seeds(60, 300):
        for nodes, sets, fits in local_cases(seed)[:6]:
            before = [node._replace(name=f"other {node.name}", labels={}) for node in nodes[:2]]
            supply = Supply([*before, *nodes], Terms())
            asked = problem_of(supply, sets).asked
            spans = np.array([[0, 2, 0], [2, len(supply.nodes), 0]])
            _, outcome = judge(supply.table.arrays, asked, spans, len(sets), -1, 10**8)
            short = any(is_short_in_total(nodes, some) for some in (sets, *zip(sets)))
            expected = at.FITS if fits else at.FULL if short else at.FRAGMENTED
            assert min(outcome, at.FULL) == expected, seed
            seen[outcome] += 1
    assert min(seen[at.FITS], seen[at.FULL], seen[at.FRAGMENTED]) > 10


def in_order(stage):
    """For a stage that gives only an end state, which may be out of reach."""

    def ordered(supply, problem):
        outcome, placed = stage(supply, problem)
        if outcome != at.FITS:
            return outcome, placed
        rows = Ordering(problem).order_of(rows_of(placed), 10**6, math.inf)
        return (at.FITS, rows.ravel().tolist()) if len(rows) else OPEN

    return ordered


def every_order(supply, problem):
    ordering = Ordering(problem)
    rows = ordering.search(ordering.candidates, math.inf)
    return (at.FITS, rows.ravel().tolist()) if len(rows) else REFUSED


def counter_bounds(supply, problem):
    return REFUSED if Ordering(problem).ruled_out() else OPEN


def regions(supply, problem):
    merged = Regions(problem, shortlist(problem))
    return REFUSED if merged.ruled_out(time.monotonic() + 600) else OPEN


def finding_nothing(_, rows, *__):
    return rows[:0, : at.OPTION]


def last_resort(supply, problem):
    """The engine, where no quick way finds an order."""
    with patch.multiple(
        Ordering, **dict.fromkeys(["greedy", "checked", "order_of"], finding_nothing)
    ):
        outcome, _, placed = attempt(supply, 0, problem, time.monotonic() + 600, None)
    return outcome, placed


def out_of_time(supply, problem):
    with patch.multiple(Ordering, _sweeps=finding_nothing, search=lambda *_: None):
        outcome, _, placed = attempt(supply, 0, problem, time.monotonic() + 600, None)
    return outcome, placed


def test_entangled_links():
    """Replicas are added until the engine refuses. The stages get that, and the one before."""
    stages = counter_bounds, regions, unlucky_squeeze, domain_packer, in_order(solver)
    answered = Counter()
    for seed in seeds(100, 500):
        rng = random.Random(seed)
        (nodes, sets), cases = tangle(rng), []
        supply = Supply(nodes, Terms())
        while sum(each.replicas for each in sets) < 7 and (not cases or cases[-1].fits):
            decision = decide(supply, Workload("", sets), time.monotonic() + 600)
            if decision.verdict == VERDICT_FITS:
                assert recheck(decision, supply), seed
            else:
                assert decision.verdict == VERDICT_NO_FIT, seed
                assert not some_order_binds(nodes, sets), seed
            if decision.problem.entangled and len(shortlist(decision.problem)):
                cases.append(Case(nodes, sets, decision.verdict == VERDICT_FITS))
            elif decision.verdict != VERDICT_FITS:
                break
            more = rng.choice(sets)
            sets = [grown(each) if each is more else each for each in sets]
        for case in cases[-2:]:
            assert run(every_order, case)
            assert run(last_resort, case)
            run([out_of_time, guesses, in_order(squeeze)][seed % 3], case)
            answered.update((stage, case.fits) for stage in stages if run(stage, case))
    assert all(answered[stage, False] for stage in stages)
    assert all(answered[stage, True] for stage in stages[3:])


@pytest.mark.parametrize("corner", CORNERS)
def test_corners(corner):
    for case in CORNERS[corner]:
        decision = decide(
            Supply(case.nodes, Terms()), Workload("", case.sets), time.monotonic() + 600
        )
        assert decision.verdict == (VERDICT_FITS if case.fits else VERDICT_NO_FIT)
        if not len(shortlist(decision.problem)):
            continue
        assert run(every_order, case)
        proofs = counter_bounds, unlucky_squeeze, unfinished_squeeze, hurried_prices
        for stage in *proofs, guesses, domain_packer:
            run(stage, case)
        if decision.problem.entangled:
            assert run(last_resort, case)
            assert run(in_order(solver), case) or not case.fits
        else:
            assert all(run(stage, case) for stage in (kernel, solver, solver_by_node))
