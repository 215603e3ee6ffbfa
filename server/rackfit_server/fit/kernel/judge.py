"""The kernel's way in: judge one cluster or a whole fleet, cheapest stage first."""

import numpy as np

from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.bounds import short_in_total, shortlist
from rackfit_server.fit.kernel.diagnosis import CENSUS_ROWS, CENSUS_WIDTH, diagnose, first_short
from rackfit_server.fit.kernel.greedy import TALLY_WIDTH, place_in_turn
from rackfit_server.fit.kernel.jit import entry, inline, leaf
from rackfit_server.fit.kernel.layout import Ints, Table
from rackfit_server.fit.kernel.search import search

_GREEDY_ORDERS = 4
# One hard cluster may use only this share of a fleet's steps.
_SHARE = 16


@entry
def judge(
    columns: Ints, spans: Ints, table: Table, fields: Ints, size: int, patience: int, steps: int
) -> Ints:
    """Judge each span of nodes. The columns are left as they were found.

    `fields` is the flat form of `[variant, unit, field]`. With a `patience` of 0 or more, there
    must be one span, and the result is its outcome, its stage, and then the rows of its placement.
    With -1 the result is each span's outcome, with refusals told apart.
    """
    variants = fields.reshape((len(fields) // (size * at.UNIT_WIDTH), size, at.UNIT_WIDTH))
    widest, replicas, fleet = 0, 0, patience < 0
    for span in range(len(spans)):
        widest = max(widest, spans[span, at.END] - spans[span, at.START])
    for unit in range(size):
        replicas += min(variants[0, unit, at.COUNT], widest)
    slots = (columns.shape[0] - at.FIRST_SLOT) // at.SLOT_WIDTH
    tally = np.zeros((table.shape[1], TALLY_WIDTH), np.int64)
    found = np.empty((widest * slots, at.CANDIDATE_WIDTH), np.int64)
    result = np.empty(len(spans) if fleet else 2 + 4 * replicas, np.int64)
    placed = np.empty((replicas, 4), np.int64)
    seen = np.empty(table.shape[1] if fleet else 0, np.int64)
    census = np.empty((CENSUS_ROWS if fleet else 0, CENSUS_WIDTH), np.int64)
    if fleet:
        _sweep(columns, spans, table, variants, tally, found, placed, seen, census, result)
    for span in range(len(spans)):
        if fleet and result[span] != at.OPEN:
            continue
        start, end = spans[span, at.START], spans[span, at.END]
        units, outcome, stage, rows = variants[spans[span, at.VARIANT]], at.OPEN, at.SEARCH, 0
        if not fleet:
            outcome, stage, rows = _try_orders(
                columns, start, end, table, units, patience, tally, found, placed
            )
        if outcome == at.OPEN:
            candidates = shortlist(columns, start, end, table, units, tally)
            outcome, stage = at.FRAGMENTED, at.SEARCH
            if len(candidates):
                share = steps // _SHARE if fleet else steps
                outcome, rows, left = search(columns, start, end, units, candidates, share, placed)
                steps -= share - left
        if not fleet:
            rows = rows if outcome == at.FITS else 0
            result[0], result[1] = outcome, stage
            for index in range(4 * rows):
                result[2 + index] = placed[index >> 2, index & 3]
            return result[: 2 + 4 * rows]
        if outcome > at.OPEN:
            outcome = _refusal(columns, start, end, table, units, tally, seen, census)
        result[span] = outcome
    return result


@leaf
def _sweep(
    columns: Ints,
    spans: Ints,
    table: Table,
    variants: Ints,
    tally: Ints,
    found: Ints,
    placed: Ints,
    seen: Ints,
    census: Ints,
    outcomes: Ints,
) -> None:
    """Every stage short of a search, over a whole fleet."""
    for span in range(len(spans)):
        start, end = spans[span, at.START], spans[span, at.END]
        units, outcome = variants[spans[span, at.VARIANT]], at.WRONG_HARDWARE
        if not _lacks_traits(columns, start, end, table, units):
            outcome = _try_orders(columns, start, end, table, units, at.ZERO, tally, found, placed)[
                0
            ]
            if outcome > at.OPEN:
                outcome = _refusal(columns, start, end, table, units, tally, seen, census)
        outcomes[span] = outcome


@inline
def _lacks_traits(columns: Ints, start: int, end: int, table: Table, units: Ints) -> bool:
    """Whether some unit suits none of the nodes, open or closed. Most of a fleet ends here."""
    for unit in range(len(units)):
        suited = start == end
        for node in range(max(start, 0), end):
            cause = table[units[unit, at.SELECTOR], columns[at.HOST, node]]
            if cause == 0 or cause >= code.REASON_CODE_OUT_OF_SERVICE:
                suited = True
                break
        if not suited:
            return True
    return False


@inline
def _try_orders(
    columns: Ints,
    start: int,
    end: int,
    table: Table,
    units: Ints,
    patience: int,
    tally: Ints,
    found: Ints,
    placed: Ints,
) -> tuple[int, int, int]:
    """Each order starts with the unit that failed the last. If it fails again, that is a proof."""
    first = at.ZERO
    for _ in range(_GREEDY_ORDERS):
        failed, rows = place_in_turn(
            columns, start, end, table, units, first, patience, tally, found, placed
        )
        if failed < 0:
            return at.FITS, at.GREEDY, rows
        if failed == first:
            return at.FRAGMENTED, at.GREEDY, 0
        first = failed
        if first == 0:
            break
    return at.FULL if short_in_total(columns, start, end, table, units) else at.OPEN, at.BOUNDS, 0


@inline
def _refusal(
    columns: Ints,
    start: int,
    end: int,
    table: Table,
    units: Ints,
    tally: Ints,
    seen: Ints,
    census: Ints,
) -> int:
    """The gravest of the units' own causes."""
    worst = at.FRAGMENTED
    for unit in range(len(units)):
        cause = diagnose(columns, start, end, table, units, unit, tally, seen, census, False)
        if cause == 0:
            continue
        if cause in (code.REASON_CODE_GPUS_FILTERED, code.REASON_CODE_TOO_FEW_GPUS):
            return at.WRONG_HARDWARE
        if cause < code.REASON_CODE_FRAGMENTED or first_short(units, unit, census) >= 0:
            worst = at.FULL
    if (
        worst == at.FRAGMENTED
        and len(units) > 1
        and short_in_total(columns, start, end, table, units)
    ):
        return at.FULL
    return worst
