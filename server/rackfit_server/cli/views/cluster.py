"""A cluster: its source, its totals, its nodes and its storage."""

from collections import Counter

from rackfit import UNLIMITED, Snapshot, usage
from rackfit_common.free.amounts import held_ips
from rackfit_server.cli.views import words
from rackfit_server.cli.views.meter import NOT_REPORTED, marks, meter
from rackfit_server.cli.views.nodes import Row, rows_of, table_of
from rackfit_server.cli.views.text import Cell, bullets, joined, prose, styled, table
from rackfit_server.words import plural


def cluster_view(snapshot: Snapshot, *, wide: bool = False) -> list[str]:
    rows = rows_of(snapshot)
    lines = [*heading(snapshot), *prose(_totals(snapshot, rows))]
    if rows:
        lines += ["", *table_of(rows, snapshot if wide else None)]
    if pools := storage_table(snapshot):
        lines += ["", *pools]
    if rows or pools:
        used, reserved, free = marks()
        key = f"Figures are free/allocatable. {used} used  {reserved} reserved  {free} free"
        if any(NOT_REPORTED in row.figures for row in rows):
            key += f"  {NOT_REPORTED} not reported"
        lines += ["", key]
    return lines


def heading(snapshot: Snapshot) -> list[str]:
    header, info = snapshot.header, snapshot.info
    facts = [words.origin(info.source)]
    if header.epoch:
        facts.append(f"revision {header.revision}")
    if info.source.HasField("update_time"):
        facts.append(f"changed {words.span(words.seconds_since(info.source.update_time))} ago")
    lines = [joined(styled(header.cluster_name, bold=True), f" ({', '.join(facts)})").text]
    if trouble := words.trouble(info.source):
        lines += prose(trouble, "! ", "red" if info.source.stale else "yellow")
    if info.usage_unknown:
        lines += prose("Usage is unknown, so less may be free than is shown.", "! ", "yellow")
    return lines + bullets(info.notes, "Note: ")


def storage_table(snapshot: Snapshot) -> list[str]:
    unreserved = snapshot.pool_usage(reservations=False)
    rows: list[list[Cell]] = [
        [name, meter(pool, unreserved[name], words.size, 10), _over(pool.over_allocated)]
        for name, pool in snapshot.pool_usage().items()
    ]
    if snapshot.info.terms.HasField("leased_ip"):
        source = usage(snapshot.info.terms.leased_ip)
        held = sum(map(held_ips, snapshot.reservations.values()))
        ips = source._replace(free=max(source.free - held, 0))
        if source.allocatable:
            rows.append(
                ["leased IPs", meter(ips, source, words.units, 10), _over(source.over_allocated)]
            )
    return table(["POOL", "FREE", ""], rows)


def _over(over_allocated: bool) -> Cell:
    return styled("over-allocated", "yellow") if over_allocated else ""


def _totals(snapshot: Snapshot, rows: list[Row]) -> str:
    serving = [row for row in rows if row.in_service]
    parts = [plural(len(rows), "node")]
    if len(serving) < len(rows):
        parts.append(f"{len(rows) - len(serving):,} out of service")
    if snapshot.reservations:
        parts.append(plural(len(snapshot.reservations), "reservation"))
    # Snapshot.free would read every node again.
    cpu, memory, disk, gpus = (
        min(sum(row.amounts[index].free for row in serving), UNLIMITED) for index in range(4)
    )
    return (
        f"{', '.join(parts)}. Free: {words.cores(cpu)} CPU, "
        f"{words.size(memory)} memory, {words.size(disk)} disk, "
        f"{words.units(gpus)} GPU{_how_shared(serving)}{_by_name(serving)}."
    )


def _how_shared(rows: list[Row]) -> str:
    ways = {each.sharing for row in rows for each in row.shared if not each.only_by_name}
    said = ["cards that HAMi shares count only while unused"] * ("HAMi" in ways)
    said += [f"each {way} share counts as one" for way in sorted(ways - {"HAMi"})]
    return f" ({'; '.join(said)})" if said else ""


def _by_name(rows: list[Row]) -> str:
    free = Counter[str]()
    for row in (each for each in rows if each.accelerators or each.shared):
        free.update({name: figures[0] for name, figures in row.accelerators.items()})
        for each in row.shared:
            if each.only_by_name:
                name = each.resource_name or words.gpu_kind(each.sku)
                # Under MIG's single strategy, slices go by the name of whole cards.
                free[f"MIG slices as {name}" if name.endswith("/gpu") else name] += each.free
    return "".join(f", {number:,} {name}" for name, number in sorted(free.items()))
