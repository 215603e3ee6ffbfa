"""Verdicts, with their placements, reasons and advice."""

from collections import Counter
from collections.abc import Iterable, Sequence

from rackfit import (
    VERDICT_FITS,
    VERDICT_NO_FIT,
    Attribute,
    GroupAdvice,
    GroupFit,
    Placement,
    RdmaNetwork,
    Span,
)
from rackfit_proto.rackfit.v1.advice_pb2 import SUGGESTION_KIND_OTHER_SHAPE, Count
from rackfit_server.cli.views.gpus import placed_devices, placed_gpu
from rackfit_server.cli.views.text import (
    and_more,
    bullets,
    first_rows,
    joined,
    prose,
    section,
    table,
)
from rackfit_server.cli.views.verdicts import said
from rackfit_server.words import listed, plural

_MOST_SUGGESTIONS = 4
_MOST_POOLS = 5


def fit_view(group: GroupFit, advice: GroupAdvice | None = None, title: str = "") -> list[str]:
    title = title or group.name
    lines = [joined(title and f"{title}: ", said(group.verdict, "fits", "does not fit")).text]
    lines += placement_table(group.placements)
    if group.spans:
        lines += prose(f"Spans {'; '.join(map(_span, group.spans))}.", "  ")
    lines += bullets(reason.message for reason in group.reasons) + bullets(group.notes, "  ")
    if unchecked := pairs_of(group.unchecked_requirements):
        lines += prose(f"Not checked, as the cluster does not declare them: {unchecked}", "  ")
    lines += _bid(group)
    return lines + (_advice(advice, group.verdict == VERDICT_NO_FIT) if advice else [])


def placement_table(placements: Sequence[Placement]) -> list[str]:
    titles = ["UNIT", "NODE", "REPLICAS", "GPU", "RDMA", "DEVICES"]
    return first_rows(titles, map(_placement, placements), len(placements))


def pairs_of(attributes: Iterable[Attribute]) -> str:
    return ", ".join(f"{each.key}={each.value}" for each in attributes)


def _placement(each: Placement) -> list[str]:
    unit, gpu = _unit(each.unit_id, each.services), placed_gpu(each)
    return [unit, each.node, str(each.replicas), gpu, _rdma(each.rdma), placed_devices(each)]


def _bid(group: GroupFit) -> list[str]:
    """It goes on from the verdict's own reasons, so that they make one list."""
    bid = group.bid
    own = (reason for reason in bid.reasons if reason not in group.reasons)
    lines = bullets(f"no bid from a stock provider: {reason.message}" for reason in own)
    if group.verdict == VERDICT_NO_FIT and bid.first_fit == VERDICT_FITS and not bid.reasons:
        lines += prose("A stock provider's first-fit would miss the obstacle, and may bid.", "  ")
    if bid.unchecked:
        lines += prose(f"Not known of the provider: {listed(bid.unchecked)}.", "  ")
    return lines


def _span(span: Span) -> str:
    names = ", ".join(span.names) + ", ..." * (span.domains > len(span.names))
    lacking = f", and {plural(span.unlabelled_nodes, 'node')} without it"
    return f"{span.domains:,} of {span.level} ({names}){lacking * bool(span.unlabelled_nodes)}"


def _rdma(network: RdmaNetwork) -> str:
    """The fabric, and what the replicas are to request in all."""
    total = sum((Counter(each.resources) for each in network.requests), Counter[str]())
    return " ".join(
        filter(None, [network.fabric, ",".join(f"{r}={total[r]}" for r in sorted(total))])
    )


def _unit(unit_id: int, services: Sequence[str]) -> str:
    return ",".join(services) or str(unit_id)


def _advice(advice: GroupAdvice, refused: bool) -> list[str]:
    options = [
        each.message + ("" if each.proven else " (a smaller change was not ruled out)")
        for index, each in enumerate(advice.suggestions)
        if index < _MOST_SUGGESTIONS or each.kind == SUGGESTION_KIND_OTHER_SHAPE
    ]
    if (plan := advice.plan).moves:
        options.insert(0, plan.message + ("" if plan.proven else " (fewer were not ruled out)"))
    if (growth := advice.growth).add:
        doubt = "" if growth.proven else " (a better set was not ruled out)"
        options.append(growth.message + doubt)
    pods = ([each.node, each.pod, each.owner, each.message] for each in advice.in_the_way)
    lines = section("In the way:", table(["NODE", "POD", "OWNER", "WHAT"], pods, "  "))
    lines += section("What would fit:", bullets(options))
    if refused and not (options or advice.out_of_time):
        lines.append("No smaller request or other hardware was found to fit.")
    if advice.out_of_time:
        lines.append("The search for advice ran out of time. A larger --budget may find more.")
    if advice.HasField("growth") and not growth.add:
        pools = [f"{pool}: {why}" for pool, why in sorted(growth.unusable.items())]
        lines += prose(growth.message) + bullets(pools[:_MOST_POOLS])
        lines += and_more(len(pools), _MOST_POOLS)
    room = [
        f"{_most(each.replicas, 'replica')}"
        + (f" of {_unit(each.unit_id, each.services)}" if each.services else "")
        + (f" of unit {each.unit_id}" if len(advice.headroom) > 1 and not each.services else "")
        for each in advice.headroom
        if each.replicas.most
    ]
    if advice.copies.most:
        room.append(f"or the whole group {_most(advice.copies, 'time')}")
    return lines + (prose(f"Room for {', '.join(room)}.") if room else [])


def _most(count: Count, noun: str) -> str:
    return ("" if count.proven else "at least ") + plural(count.most, noun)
