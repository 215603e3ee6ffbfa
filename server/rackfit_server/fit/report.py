"""A decision, as the GroupFit that clients get."""

from collections import Counter, defaultdict
from functools import lru_cache
from typing import cast

from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_proto.rackfit.v1.fit_pb2 import GroupFit, Placement
from rackfit_server.fit.check import rows_of
from rackfit_server.fit.engine import Decision
from rackfit_server.fit.gpus import pick_devices
from rackfit_server.fit.group import Group
from rackfit_server.fit.kernel.layout import SKU
from rackfit_server.fit.reasons import add_reason, add_reasons
from rackfit_server.fit.supply import Supply
from rackfit_server.hardware.skus import Sku

_USAGE_UNKNOWN = (
    "it would fit on idle nodes, but the inventory does not say what is in use. Dump the pods too, "
    "with `kubectl get nodes,pods -A -o json`, or pass --assume-empty if the nodes are idle"
)


def report(fit: GroupFit, supply: Supply, decision: Decision) -> None:
    """Fill in an empty GroupFit."""
    group, verdict = decision.group, decision.verdict
    fit.name = group.spec.name
    if verdict == code.VERDICT_NO_FIT:
        add_reasons(fit, supply, decision)
    elif verdict == code.VERDICT_UNDECIDED:
        report_out_of_time(fit, group)
    elif supply.terms.usage_unknown:
        verdict = code.VERDICT_UNDECIDED
        add_reason(fit, code.REASON_CODE_USAGE_UNKNOWN, _USAGE_UNKNOWN)
    else:
        _add_placements(fit, supply, decision)
    fit.verdict = verdict
    if group.requirements and supply.terms.provider is None:
        attributes, all_of, any_of = group.requirements
        signers = [("signedBy/allOf", name) for name in all_of]
        signers += [("signedBy/anyOf", name) for name in any_of]
        for key, value in (*attributes, *signers):
            fit.unchecked_requirements.add(key=key, value=value)


def report_out_of_time(fit: GroupFit, group: Group) -> None:
    fit.name, fit.verdict = group.spec.name, code.VERDICT_UNDECIDED
    message = "the search ran out of time with no proof; try a larger budget or a smaller group"
    add_reason(fit, code.REASON_CODE_OUT_OF_TIME, message)


def report_stale(fit: GroupFit, group: Group, why: str) -> None:
    fit.name, fit.verdict = group.spec.name, code.VERDICT_UNDECIDED
    add_reason(fit, code.REASON_CODE_STALE, why)


def _add_placements(fit: GroupFit, supply: Supply, decision: Decision) -> None:
    group, add = decision.group, fit.placements.add
    rows = list(rows_of(decision.placed))
    if len(group.units) > 1:
        rows.sort(key=lambda row: group.units[row[0]].id)
    picked: defaultdict[int, Counter[int]] = defaultdict(Counter)
    current = -1
    for index, node_index, slot, replicas in rows:
        if index != current:
            current, unit = index, group.units[index]
            sku = (
                cast(Sku, supply.traits.values[supply.columns[slot + SKU, node_index]])
                if slot
                else None
            )
            shared = _shared_fields(unit.id, tuple(group.services.get(unit.id, ())), sku)
        node, placement = supply.nodes[node_index], add()
        placement.MergeFromString(shared)
        placement.node, placement.replicas = node.name, replicas
        if sku and node.gpus.named:
            placement.device_ids.extend(
                pick_devices(
                    node.gpus, sku, supply.devices, replicas, unit.gpus, picked[node_index]
                )
            )
        if unit.selector.rdma and node.host.network:
            rdma = placement.rdma
            rdma.fabric, rdma.resource_name = node.host.network
            rdma.nccl_ib_hca = node.hca_prefix


@lru_cache(maxsize=1024)
def _shared_fields(unit_id: int, services: tuple[str, ...], sku: Sku | None) -> bytes:
    """What all of a unit's placements have in common, encoded."""
    gpu = sku.message() if sku else None
    return Placement(unit_id=unit_id, services=services, gpu=gpu).SerializeToString()
