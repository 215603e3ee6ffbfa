"""Groups that need nearly all of their nodes."""

import math
import time

import numpy as np
import pytest

from rackfit_server.adapters.units import read_group
from rackfit_server.fit.engine import decide
from rackfit_server.fit.kernel import layout
from rackfit_server.fit.kernel.pricing import dearest
from rackfit_server.fit.solver.solver import solve
from rackfit_server.fit.squeeze.stage import Squeeze
from tests.support import oracle
from tests.support.ask import ask_locally, engine_fit, supply_of, verdict, where
from tests.support.build import cluster, group, node, unit
from tests.support.planted import ZONES, oversold, planted
from tests.support.seeds import seeds


def squeeze_of(nodes, spec):
    """The engine's quick decision, and the squeeze of its problem with no stage before it."""
    supply = supply_of(nodes)
    quick = decide(supply, read_group(spec).workload(supply))
    rows = quick.problem.candidates(cut=True)
    return quick, rows, Squeeze(quick.problem, rows)


@pytest.mark.parametrize("gpus", [False, True])
def test_planted_groups_are_placed_and_always_alike(gpus):
    for seed in seeds(4, 30):
        nodes, spec = planted(f"test {seed}", gpus=gpus).akash()
        answer = engine_fit(nodes, spec)
        assert verdict(answer) == "FITS", seed
        oracle.assert_valid(nodes, spec, answer)
        assert where(engine_fit(nodes, spec)) == where(answer)


@pytest.mark.parametrize(("gpus", "rules"), [(True, ["apart"]), (False, ["zones", "hosts"])])
def test_planted_manifests_are_placed_within_their_rules(gpus, rules):
    for seed in seeds(2, 10):
        case = planted(f"test {seed}", spare=0.03, gpus=gpus, rules=rules)
        inventory, request = case.question(as_manifest=True)
        request.budget.seconds = 30
        (answer,) = ask_locally({"default": inventory}, request).groups
        assert verdict(answer) == "FITS", seed
        used = np.zeros((len(case.nodes), 3))
        for number, service in enumerate(case.services):
            on = np.zeros(len(case.nodes))
            for each in answer.placements:
                if each.services[0].endswith(f"app-{number}"):
                    on[int(each.node[1:])] += each.replicas
            used += np.outer(on, [service.cpu, service.memory, service.gpus])
            zones = [on[zone::ZONES].sum() for zone in range(ZONES)]
            assert on.sum() == service.count
            assert np.ptp({"zones": zones, "hosts": on / 2, "apart": on}.get(service.rule, 0)) <= 1
        assert (used <= case.nodes).all()


def test_prices_refuse_only_what_the_solver_does():
    refused = 0
    for seed in seeds(8, 40):
        case = oversold(seed, nodes=8, services=5, spare=0.1, on_each=(2, 4), gpus=seed % 2)
        quick, rows, squeeze = squeeze_of(*case.akash())
        if squeeze.briefly(math.inf)[0] == layout.FRAGMENTED:
            refused += 1
            outcome, _ = solve(quick.problem, rows, time.monotonic() + 60)
            assert outcome == layout.FRAGMENTED, seed
    assert refused


@pytest.mark.parametrize(("small", "expected"), [(40, "FITS"), (41, "NO_FIT")])
def test_prices_see_what_totals_do_not(small, expected):
    # Beside a large replica there is room for one small one, and a third of the node is left.
    nodes = cluster(*(node(f"n{i}", cpu=f"{100_000 + 37 * i}m") for i in range(40)))
    large = [unit(4, cpu=f"{51_000 + 11 * i}m") for i in range(10)]
    rest = [unit(4 + (small - 40) * (i == 0), cpu=f"{26_000 + 13 * i}m") for i in range(10)]
    assert verdict(engine_fit(nodes, group(*large, *rest))) == expected
    outcome, _ = squeeze_of(nodes, group(*large, *rest))[2].briefly(math.inf)
    assert outcome == {"FITS": layout.FITS, "NO_FIT": layout.FRAGMENTED}[expected]


def test_the_dearest_filling_is_the_best_of_all():
    rng = np.random.default_rng(1)
    for _ in range(200):
        prices, needs = rng.random(4) * (rng.random(4) > 0.2), rng.integers(0, 9, (4, 2)) * 1.0
        limits, most = rng.integers(0, 25, 2) * 1.0, rng.integers(0, 4, 4) * (prices > 0)
        every = np.array(list(np.ndindex(*most + 1)))
        best, found = np.zeros(1), np.zeros(4, np.int64)
        assert dearest(prices, needs, limits, most, best, found, 10**6) >= 0
        dearest_of_all = (every[(every @ needs <= limits).all(1)] @ prices).max()
        assert [best[0], found @ prices] == pytest.approx([dearest_of_all] * 2)


def test_a_filling_too_deep_to_follow_is_not_called_the_dearest():
    best, found, one = np.zeros(1), np.zeros(1, np.int64), np.ones(1)
    assert dearest(one, np.ones((1, 1)), 999 * one, np.array([999]), best, found, 10**6) < 0


def test_with_no_time_left_it_claims_nothing():
    _, _, squeeze = squeeze_of(*oversold(0).akash())
    assert squeeze.briefly(0)[0] == squeeze.at_length(0)[0] == layout.OPEN
