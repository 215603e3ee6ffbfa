"""Small workloads whose pods bear on each other, on many racks."""

import time

from rackfit_proto.rackfit.v1.fit_pb2 import VERDICT_FITS
from rackfit_server.fit import stages
from rackfit_server.fit.engine import decide
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.model.constraints import Beside, Same
from rackfit_server.model.labels import PodTerm
from rackfit_server.model.nodes import Node
from rackfit_server.model.resources import CPU, PODS
from rackfit_server.model.terms import Terms
from rackfit_server.model.workloads import Workload
from tests.fit.corners import of, pods


def test_the_solver_is_first_asked_about_a_few_racks_of_each_pod_set(monkeypatch):
    def node(number):
        rack = number // 2
        labels = {"rack": f"r{rack}", "zone": "rare" if rack == 777 else f"z{rack % 3}"}
        return Node.blank()._replace(name=f"n{number}", labels=labels, free={CPU: 2, PODS: 9})

    sizes, solve = [], stages.solve
    monkeypatch.setattr("rackfit_server.fit.squeeze.stage._MOST_CELLS", 0)
    monkeypatch.setattr(stages, "solve", lambda *args: sizes.append(len(args[1])) or solve(*args))
    # Placed greedily, the first fills a rack, and leaves no room there for the second.
    first = pods("a", 4, Same(0, "", "zone", "g"))
    second = pods("b", 4, Beside(0, "", (PodTerm("rack", of("a")),)))
    workload = Workload("", [first, second, pods("c", 1, zone="rare")])
    decision = decide(Supply(map(node, range(2000)), Terms()), workload, time.monotonic() + 600)
    assert decision.verdict == VERDICT_FITS
    assert 0 < max(sizes) < 100
