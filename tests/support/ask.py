"""Questions to the engine, with no server."""

import time
from contextlib import closing

from rackfit_proto.rackfit.v1 import service_pb2
from rackfit_proto.rackfit.v1.cluster_pb2 import SOURCE_KIND_FILE, Source
from rackfit_proto.rackfit.v1.fit_pb2 import GroupFit, ReasonCode, Verdict
from rackfit_proto.rackfit.v1.service_pb2 import FitRequest
from rackfit_server.adapters.terms import read_inventory
from rackfit_server.adapters.units import read_group
from rackfit_server.fit import warmup
from rackfit_server.fit.engine import decide
from rackfit_server.fit.explain.report import report
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.fit.supply.table import USUAL
from rackfit_server.inventory.model import Inventory
from rackfit_server.local.calls import LocalCall
from rackfit_server.local.service import Service


def ask_locally(inventories, request):
    """The reply to any request, from a service that holds these inventories, by name."""
    method = type(request).__name__.removesuffix("Request")
    with closing(Service()) as service:
        for name, inventory in inventories.items():
            service.show(name, inventory, Source(kind=SOURCE_KIND_FILE))
        route = service.routes[f"/rackfit.v1.InventoryService/{method}"]
        return LocalCall(service, route, request).reply()


def supply_of(cluster, **inventory):
    return Supply(*read_inventory(Inventory(cluster, **inventory)))


def amounts(supply):
    """What the kernel scribbles on, and must restore."""
    table = supply.table
    return table.free[: 1 + len(USUAL)].tolist(), table.gpus.tolist()


def engine_fit(cluster, spec, budget=30):
    if not warmup.loaded.is_set():
        warmup.warm_up(lambda: None)
    supply, fit = supply_of(cluster), GroupFit()
    before = amounts(supply)
    report(fit, decide(supply, read_group(spec).workload(supply), time.monotonic() + budget))
    assert amounts(supply) == before
    return fit


def fit(cluster, spec=None, **fields):
    """One group's answer about an inline cluster. `fields` are those of FitRequest."""
    return ask_locally({}, FitRequest(cluster=cluster, group_spec=spec, **fields)).groups[0]


async def screened(answerer, request):
    """Its reply, which may have come encoded."""
    reply = await answerer.screen(request, None)
    return service_pb2.ScreenResponse.FromString(reply) if isinstance(reply, bytes) else reply


def verdict(answer):
    return Verdict.Name(answer.verdict).removeprefix("VERDICT_")


def codes(answer):
    return [ReasonCode.Name(r.code).removeprefix("REASON_CODE_") for r in answer.reasons]


def where(answer):
    return {(p.unit_id, p.node): p.replicas for p in answer.placements}
