"""The solver and the search of every order, each alone: on small cases, one covers for another."""

import time

import pytest

from rackfit_proto.rackfit.v1.fit_pb2 import VERDICT_FITS, VERDICT_NO_FIT, VERDICT_UNDECIDED
from rackfit_server.adapters.units import read_group
from rackfit_server.fit.engine import decide
from rackfit_server.fit.kernel import layout
from rackfit_server.fit.ordering import Ordering
from rackfit_server.fit.problem import problem_of
from rackfit_server.fit.solver.solver import solve
from rackfit_server.fit.squeeze.quotas import Quotas
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.model.constraints import AtMost
from rackfit_server.model.nodes import Allocation, Node
from rackfit_server.model.resources import CPU, PODS
from rackfit_server.model.terms import Terms
from rackfit_server.model.workloads import Workload
from tests.fit.corners import apart, beside, pairs, pods, spread
from tests.support import build
from tests.support.ask import supply_of


def by_every_order(problem, candidates, deadline):
    found = Ordering(problem).search(candidates, deadline)
    if found is None:
        return layout.OPEN, candidates[:0]
    return layout.FITS if len(found) else layout.FRAGMENTED, found


def beside_the_engine(stage, supply, workload, seconds=30):
    """The engine's decision, and the stage's alone. None where it would never be asked."""
    decision = decide(supply, workload, time.monotonic() + 30)
    problem = decision.problem
    candidates = problem and Ordering(problem).candidates
    if not problem or len(set(candidates[:, layout.SET])) < len(workload.pod_sets):
        return None
    outcome, placed = stage(problem, candidates, time.monotonic() + seconds)
    verdict = {layout.FITS: VERDICT_FITS, layout.OPEN: VERDICT_UNDECIDED}.get(
        outcome, VERDICT_NO_FIT
    )
    return decision, decision._replace(verdict=verdict, placed=placed.ravel().tolist())


@pytest.mark.parametrize("stage", [solve, by_every_order])
@pytest.mark.parametrize(
    ("sets", "too_few", "enough"),
    [
        ([pods("a", 3, apart("a"))], "3 3", "1 1 1"),
        ([pods("a", 2, apart("b")), pods("b", 2)], "3 1", "2 2"),
        (
            [pods("a", 1, apart("b")), pods("b", 1, apart("c")), pods("c", 1, apart("a"))],
            "3 3",
            "1 1 1",
        ),
        ([pods("a", 3, AtMost(0, "", "zone", "g", 5, takes=2))], "3", "2 1"),
        ([pods("a", 4, spread("a"))], "3 1", "2 2"),
        ([pods("a", 4, spread("a", 2))], "4 0", "3 1"),
        ([pods("a", 2, spread("a"))], "2aa 1", "1aa 2"),
        ([pods("a", 2, spread("a")), pods("b", 2, spread("a"))], "3aaaa 3", "0aaa 4"),
        ([pods("a", 4, pairs())], "3 1", "2 2"),
        ([pods("a", 4, pairs("job"))], "4 1", "2 2"),
        ([pods("a", 2, pairs("job", "g")), pods("b", 2, pairs("job", "h"))], "4 1", "2 2"),
        ([pods("a", 2, beside("a")), pods("b", 2, spread("b"))], "2 2", "3 1"),
        ([pods("a", 2), pods("b", 3, beside("a"))], "2 2 1", "3 2"),
        ([pods("a", 1), pods("b", 3, beside("a"))], "1a 1 1 1", "2a 2"),
    ],
)
def test_it_refuses_by_itself_but_never_for_want_of_time(stage, sets, too_few, enough):
    """A zone is its nodes' number, each with room for one, and then the pods that run there."""

    def node(zone, number, running):
        free = {CPU: int(number > 0), PODS: 9}
        there = [Allocation({}, labels={"app": app}) for app in running * (not number)]
        labels = {"zone": str(zone)}
        return Node.blank()._replace(name=f"{zone}-{number}", labels=labels, free=free, pods=there)

    for zones, expected in ((too_few, VERDICT_NO_FIT), (enough, VERDICT_FITS)):
        nodes = [
            node(zone, number, text[1:])
            for zone, text in enumerate(zones.split())
            for number in range(int(text[0]) + 1)
        ]
        case = stage, Supply(nodes, Terms()), Workload("", sets)
        assert [each.verdict for each in beside_the_engine(*case)] == [expected] * 2, zones
    assert beside_the_engine(*case, seconds=-1)[1].verdict == VERDICT_UNDECIDED


@pytest.mark.parametrize(("zones", "expected"), [("xxyyz", {(1, 1, 1)}), ("xxyyy", set())])
def test_quotas_keep_replicas_that_repel_each_other_in_zones_of_their_own(zones, expected):
    roomy = Node.blank()._replace(free={CPU: 9, PODS: 9})
    nodes = [roomy._replace(name=str(n), labels={"zone": zone}) for n, zone in enumerate(zones)]
    problem = problem_of(Supply(nodes, Terms()), [pods("a", 3, apart("a"))])
    quotas = Quotas(problem, problem.candidates(cut=False)).each(time.monotonic() + 600)
    assert {tuple(each.wanted) for each in quotas} == expected


def test_a_program_that_is_cut_short_refuses_nothing(monkeypatch):
    monkeypatch.setattr("rackfit_server.fit.solver.program.run_until", lambda *_: None)
    supply, spec = supply_of(build.cluster(build.node("a"))), build.group(build.unit())
    _, alone = beside_the_engine(solve, supply, read_group(spec).asked)
    assert alone.verdict == VERDICT_UNDECIDED
