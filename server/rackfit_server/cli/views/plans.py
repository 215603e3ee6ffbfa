"""Plans, pending pods, and who holds the GPUs."""

from collections.abc import Sequence

from rackfit_proto.rackfit.v1 import service_pb2 as api
from rackfit_proto.rackfit.v1.fit_pb2 import VERDICT_FITS, ReasonCode
from rackfit_proto.rackfit.v1.plan_pb2 import Loss, Move
from rackfit_server.cli.terminal import plain
from rackfit_server.cli.views import words
from rackfit_server.cli.views.answers import fit_view, placement_table
from rackfit_server.cli.views.gpus import shared_as
from rackfit_server.cli.views.text import Cell, bullets, first_rows, joined, prose, section, table
from rackfit_server.cli.views.verdicts import in_its_colour, said
from rackfit_server.words import listed, plural


def drain_view(plan: api.PlanDrainResponse) -> list[str]:
    if plan.losses:
        return _losses(plan)
    verdict = said(plan.verdict, "can be drained", "cannot be drained")
    lines = [joined(f"{listed(plan.nodes)}: " if plan.nodes else "", verdict).text]
    if plan.verdict == VERDICT_FITS:
        lines += _moves([*plan.moves, *plan.evictions]) or ["  No pod needs another place."]
    return lines + _ending(plan)


def room_view(plan: api.MakeRoomResponse) -> list[str]:
    steps = [f"moving {plural(len(plan.moves), 'pod')}"] * bool(plan.moves)
    steps += [f"preempting {plural(len(plan.evictions), 'pod')}"] * bool(plan.evictions)
    fits = f"fits after {' and '.join(steps)}" if steps else "fits as it is"
    proof = " (proven shortest)" if plan.proven else " (a shorter plan was not ruled out)"
    proof *= bool(steps) and plan.verdict == VERDICT_FITS
    lines = [joined(said(plan.verdict, fits, "no room can be made"), proof).text]
    lines += _moves([*plan.evictions, *plan.moves])
    if plan.placements:
        lines += [""] * bool(steps) + placement_table(plan.placements)
    return lines + _ending(plan)


def why_view(found: api.ExplainPodResponse) -> list[str]:
    if found.groups:
        advice = found.groups[0]
        told = advice.suggestions or advice.in_the_way or advice.plan.moves or advice.out_of_time
        return fit_view(advice.fit, advice if told else None)
    lines = []
    for cause in found.causes:
        name = words.enum_words(ReasonCode, cause.code) if cause.code else "would fit now"
        title = f"{plural(cause.count, 'pod')}: {name} {cause.resource}".strip()
        lines.append(in_its_colour(cause.verdict, title).text)
        lines += prose(listed(cause.pods, total=cause.count), "  ")
        lines += prose(cause.message, "  - ") if cause.code else []
    return lines or ["No pod is pending."]


def usage_view(usage: api.GetUsageResponse) -> list[str]:
    title = usage.by.removeprefix("label:").upper()
    holders = (
        [
            each.name or "(none)",
            _cards(each.gpus),
            _cards(each.reserved_gpus) if each.reserved_gpus else "",
            f"{each.pods:,}" if each.pods else "",
            ", ".join(each.models),
        ]
        for each in usage.holders
    )
    total = len(usage.holders) + usage.more_holders
    lines = first_rows([title, "GPUS", "RESERVED", "PODS", "MODELS"], holders, total, indent="")
    kinds = [
        [
            words.gpu_kind(each.sku) + shared_as(each.sharing, each.resource_name),
            *map(words.units, (each.installed, each.free, each.on_free_nodes, each.stranded)),
            f"{each.largest_pods:,} x {each.largest_pod}" if each.largest_pod else "none",
        ]
        for each in usage.gpus
    ]
    if not kinds:
        return ["No node has a GPU. `rackfit get` lists other accelerators, by resource name."]
    titles = ["GPU", "INSTALLED", "FREE", "ON FREE NODES", "STRANDED", "LARGEST JOB"]
    return [*(lines or ["No GPU is held."]), "", *table(titles, kinds)]


def _losses(plan: api.PlanDrainResponse) -> list[str]:
    safe = sum(each.verdict == VERDICT_FITS for each in plan.losses)
    title = f"{safe:,} of {len(plan.losses):,} can be drained, each by itself"
    worst_first = sorted(plan.losses, key=lambda each: each.verdict == VERDICT_FITS)
    titles = ["NAME", "NODES", "PODS", "DRAIN", "WHY NOT"]
    rows = first_rows(titles, map(_loss, worst_first), len(plan.losses))
    return [in_its_colour(plan.verdict, title).text, *rows, *_ending(plan)]


def _loss(each: Loss) -> list[Cell]:
    why = each.reasons[0].message if each.reasons else ""
    return [each.name, f"{each.nodes:,}", f"{each.pods:,}", said(each.verdict, "yes", "no"), why]


def _moves(moves: Sequence[Move]) -> list[str]:
    rows = ([each.pod, each.from_node, each.to_node or "(nowhere)", each.owner] for each in moves)
    return first_rows(["POD", "FROM", "TO", "OWNER"], rows, len(moves))


def _ending(plan: api.PlanDrainResponse | api.MakeRoomResponse) -> list[str]:
    lines = bullets(reason.message for reason in plan.reasons) + bullets(plan.notes, "  ")
    return lines + section("To carry it out:", [f"  {plain(each)}" for each in plan.commands])


def _cards(count: float) -> str:
    return f"{count:,.2f}".rstrip("0").rstrip(".")
