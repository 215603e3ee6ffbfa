"""A decision, as the GroupFit that clients get."""

from rackfit_common.reading.kubectl import FULL_DUMP
from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_proto.rackfit.v1.fit_pb2 import GroupFit
from rackfit_server.fit.engine import Decision
from rackfit_server.fit.explain.domains import add_spans
from rackfit_server.fit.explain.luck import MAY_BE_MISSED, may_be_missed
from rackfit_server.fit.explain.placements import add_placements
from rackfit_server.fit.explain.reasons import add_reason, add_reasons
from rackfit_server.words import listed

_USAGE_UNKNOWN = (
    "it would fit on idle nodes, but the inventory does not say what is in use. Dump all the pods, "
    f"with `{FULL_DUMP}`, or pass --assume-empty if the nodes run no others"
)


def report(fit: GroupFit, decision: Decision) -> None:
    """Fill in an empty GroupFit, before the decision's supply is asked anything else."""
    verdict, supply, workload = decision.verdict, decision.supply, decision.workload
    fit.name = workload.name
    if verdict == code.VERDICT_NO_FIT:
        add_reasons(fit, decision)
    elif decision.doubts:
        for doubt in decision.doubts:
            add_reason(fit, doubt.code, doubt.message, workload, doubt.units)
    elif verdict == code.VERDICT_UNDECIDED:
        report_out_of_time(fit, workload.name)
    elif supply.terms.usage_unknown:
        verdict = code.VERDICT_UNDECIDED
        add_reason(fit, code.REASON_CODE_USAGE_UNKNOWN, _USAGE_UNKNOWN)
    else:
        add_placements(fit, decision)
        add_spans(fit, decision)
        if workload.one_at_a_time and may_be_missed(decision):
            fit.notes.append(MAY_BE_MISSED)
        if down := decision.nodes_down():
            fit.notes.append(f"not ready, so its pods there would not start: {listed(down)}")
    fit.verdict = verdict
    if workload.notes:
        fit.notes.extend(workload.notes)
    if workload.requirements:
        for key, value in supply.terms.unchecked(workload.requirements):
            fit.unchecked_requirements.add(key=key, value=value)


def report_out_of_time(fit: GroupFit, name: str) -> None:
    fit.name, fit.verdict = name, code.VERDICT_UNDECIDED
    message = "the search ran out of time with no proof; try a larger budget or a smaller group"
    add_reason(fit, code.REASON_CODE_OUT_OF_TIME, message)


def report_stale(fit: GroupFit, name: str, why: str) -> None:
    fit.name, fit.verdict = name, code.VERDICT_UNDECIDED
    add_reason(fit, code.REASON_CODE_STALE, why)
