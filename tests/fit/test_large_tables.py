"""Over many nodes, the quick ways give what a look at each node does."""

import random

import pytest

from rackfit_proto.rackfit.v1.fit_pb2 import REASON_CODE_NO_SUCH_GPU, REASON_CODE_NOT_REPORTED
from rackfit_proto.rackfit.v1.service_pb2 import FitRequest
from rackfit_server.adapters.demands import read_demand
from rackfit_server.answers import asks
from rackfit_server.fit.supply.masks import skus_of
from rackfit_server.fit.supply.table import Table
from rackfit_server.inventory.model import Inventory
from tests.support.ask import ask_locally, engine_fit, supply_of, where
from tests.support.build import H100, T4, cluster, group, node, unit
from tests.support.questions import Questions
from tests.support.seeds import seeds


@pytest.mark.parametrize("seed", seeds(1, 6))
def test_a_refusal_counts_every_node(seed):
    rng, asked = random.Random(seed), {"cpu": 40_000, "memory": 400, "gpus": 4}
    has = [
        {"cpu": 1000 * rng.randint(1, 60), "memory": rng.randint(1, 600), "gpus": rng.randint(0, 4)}
        for _ in range(1300)
    ]
    cards = rng.choices([H100, T4], k=len(has))
    for each in rng.sample(has, 9):
        each["memory"] = None
    nodes = [
        node(f"n{i}", h["cpu"] // 1000, h["memory"], gpu=(4, 4 - h["gpus"]), cards=cards[i])
        for i, h in enumerate(has)
    ]
    spec = group(unit(500, cpu=40, memory=400, gpu=4, models=["nvidia/model/h100"]))
    [reason] = engine_fit(cluster(*nodes), spec).reasons

    def lacks(place):
        return {r: n - (has[place][r] or 0) for r, n in asked.items() if (has[place][r] or 0) < n}

    suitable = [place for place, card in enumerate(cards) if card == H100]
    for found, resource in zip([e for e in reason.exclusions if e.resource], asked, strict=True):
        short = [p for p in suitable if resource in lacks(p) and has[p][resource] is not None]
        nearest = min(short, key=lambda place: (len(lacks(place)), lacks(place)[resource]))
        assert (found.nodes, found.nearest_node) == (len(short), f"n{nearest}")
        assert found.lacking == lacks(nearest)[resource]
    unreported = [place for place in suitable if has[place]["memory"] is None]
    assert {e.code: (e.nodes, e.nearest_node) for e in reason.exclusions if not e.resource} == {
        REASON_CODE_NO_SUCH_GPU: (len(has) - len(suitable), f"n{cards.index(T4)}"),
        REASON_CODE_NOT_REPORTED: (len(unreported), f"n{unreported[0]}"),
    }
    assert f"only {sum(has[p]['gpus'] for p in suitable):,} of the" in reason.message


def test_the_one_node_with_room_is_found_wherever_it_is():
    full = [node(f"n{i}", cpu=1, gpu=1) for i in range(300)]
    for place in 0, 31, 32, 33, 95, 96, 97, 223, 224, 299:
        nodes = cluster(*full[:place], node("exact", 2, "1Gi", gpu=1), *full[place + 1 :])
        assert where(engine_fit(nodes, group(unit(cpu=2, gpu=1)))) == {(1, "exact"): 1}


@pytest.mark.parametrize("seed", seeds(4, 40))
def test_masks_and_tallies_follow_changes_to_nodes(seed):
    themes = ["taints", "labels", "resources", "volumes", "rdma", "devices", "other"]
    questions = Questions(seed, themes)
    supplies = [
        supply_of(each.inline.cluster, details=each.inline.details)
        for each in (questions, *(Questions(100 * seed + n, themes) for n in range(1, 6)))
    ]
    live, others = supplies[0], [each for supply in supplies[1:] for each in supply.nodes]
    demands = filter(lambda each: each.units, (questions.request(2).demand for _ in range(6)))
    sets = [s for each in demands for s in read_demand(each, (), "x").workload(live).pod_sets]

    def seen(table):
        table.trim()
        rows = [table.mask(s.rules, s.gpus, ("example.com/fpga",) * (s.unit % 2)) for s in sets]
        causes = [table.barred[mask.row, : len(table.nodes)].tolist() for mask in rows]
        return causes, table.labels.most_alike("zone"), set(table.labels.present(skus_of))

    for changed in others:
        before, twin = seen(live.table), live.copy()
        live.put(changed)
        if len(live.nodes) > 2 and questions.odds(0.2):
            live.remove(questions.choice(live.nodes).name)
        assert seen(live.table) == seen(Table(list(live.nodes), live.table.view))
        assert seen(twin.table) == before


@pytest.mark.parametrize(("cpu", "taken"), [(1, {"n0"}), (400, {"n0", "last"}), (600, set())])
def test_a_wide_group_is_decided_whether_or_not_the_first_nodes_hold_it(cpu, taken, monkeypatch):
    nodes = cluster(*(node(f"n{i}") for i in range(50)), node("last", cpu=400))
    spec = group(unit(cpu=cpu), *(unit() for _ in range(9)))
    # Enough for the units and their placements, and for a look at 20 nodes.
    work = asks._WORK_PER_UNIT + asks._WORK_PER_PLACEMENT + 20
    monkeypatch.setattr(asks, "_QUICK_WORK", len(spec.resources) * work)
    request = FitRequest(group_spec=spec, budget={})
    [answer] = ask_locally({"default": Inventory(nodes)}, request).groups
    assert answer == engine_fit(nodes, spec)
    assert {each.node for each in answer.placements} == taken
