"""Questions to the engine, with no server."""

import time

from rackfit_proto.rackfit.v1.fit_pb2 import GroupFit, ReasonCode, Verdict
from rackfit_proto.rackfit.v1.service_pb2 import FitRequest
from rackfit_server.answers.local import ask_locally
from rackfit_server.fit.engine import decide
from rackfit_server.fit.group import read_group
from rackfit_server.fit.report import report
from rackfit_server.fit.supply import Supply
from rackfit_server.inventory.model import Inventory


def engine_fit(cluster, spec, budget=30):
    supply, fit = Supply.of(Inventory(cluster)), GroupFit()
    before = supply.columns.copy()
    report(fit, supply, decide(supply, read_group(spec), time.monotonic() + budget))
    assert (supply.columns == before).all()
    return fit


def fit(cluster, spec=None, **fields):
    """One group's answer about an inline cluster. `fields` are those of FitRequest."""
    return ask_locally({}, FitRequest(cluster=cluster, group_spec=spec, **fields)).groups[0]


def verdict(answer):
    return Verdict.Name(answer.verdict).removeprefix("VERDICT_")


def codes(answer):
    return [ReasonCode.Name(r.code).removeprefix("REASON_CODE_") for r in answer.reasons]


def where(answer):
    return {(p.unit_id, p.node): p.replicas for p in answer.placements}
